//! Serving the console process: its requests about the screen, and the pictures that it watches.
//!
//! The console is a consumer of the hub like QEMU's window, but it is not trusted.

mod loans;

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;

use virtgpud_control::{CursorStatus, HeadStatus};
use virtgpud_ipc::limits::{MAX_RECORDINGS, UPDATE_CREDIT};
use virtgpud_ipc::screens::{Answer, DeviceStatus, Event, Layout, Request};
use virtgpud_ipc::{AsyncSender, Endpoint, malformed};
use virtgpud_screen::limits::MAX_HEADS;
use virtgpud_screen::{Cursor, ResizeError, Size, trim_tiles};

use self::loans::Loans;
use crate::display::{Subscription, Tap, TapState};
use crate::gpu::Gpu;
use crate::transport::GpuTransport;

/// What we keep for one console.
struct Session<'a> {
    gpu: &'a Gpu,
    transport: &'a dyn GpuTransport,
    console: AsyncSender<Event>,
    heads: [Head; MAX_HEADS],
    /// The console's taps, by the ids that it gave them.
    taps: HashMap<u64, OpenTap>,
    loans: Loans,
}

/// What the console wants of one head, and what it has been sent.
#[derive(Default)]
struct Head {
    /// Present while the console watches the head.
    watch: Option<Subscription>,
    /// The weight of the updates that the console has not taken yet.
    untaken_weight: usize,
    /// The serial number of the frame in the last update.
    sent_serial: u64,
    sent_cursor: Option<Cursor>,
    /// How many captures the console has asked for.
    captures_asked: u64,
    /// How many of those it has been sent.
    captures_answered: u64,
    /// The hub's number for the last capture that the console has asked for.
    last_capture: u64,
    /// The console has unplugged the monitor only to plug it in again.
    is_briefly_unplugged: bool,
}

impl Head {
    /// Whether the console watches the head, and keeps up with its updates.
    fn wants_updates(&self) -> bool {
        self.watch.is_some() && self.untaken_weight < UPDATE_CREDIT
    }

    fn awaits_capture(&self) -> bool {
        self.captures_asked > self.captures_answered
    }
}

struct OpenTap {
    tap: Tap,
    head: usize,
    /// The console has yet to take the last flush that it was sent.
    is_busy: bool,
}

/// Serves a console until it has gone or has broken the protocol, and returns the cause.
pub async fn serve(
    console: Endpoint<Event, Request>,
    gpu: &Gpu,
    transport: &dyn GpuTransport,
) -> io::Error {
    let Err(error) = run_session(console, gpu, transport).await;
    error
}

async fn run_session(
    console: Endpoint<Event, Request>,
    gpu: &Gpu,
    transport: &dyn GpuTransport,
) -> io::Result<Infallible> {
    let (console, mut requests) = console.split_async()?;
    let mut session = Session {
        gpu,
        transport,
        console,
        heads: Default::default(),
        taps: HashMap::new(),
        loans: Loans::default(),
    };
    let mut desktop = gpu.hub().desktop();
    let mut modes = gpu.monitors().subscribe();
    let mut has_vmm = gpu.hub().has_vmm();
    // With no heads, the subscription reports every change but asks for no captures.
    let mut screens = gpu.hub().subscribe(0..0, false);
    let mut sent_layout = Layout::default();
    loop {
        let request = tokio::select! {
            request = requests.receive() => Some(request?),
            () = screens.changed(), if session.awaits_pictures() => None,
            _ = desktop.changed() => None,
            _ = modes.changed() => None,
            _ = has_vmm.changed() => None,
            // The first round does not wait, since a new console needs the layout.
            () = std::future::ready(()), if sent_layout.modes.is_empty() => None,
        };
        // The layout goes first, so that the console has it when an answer or a picture comes.
        let layout = Layout {
            modes: modes.borrow().clone(),
            desktop: *desktop.borrow(),
            has_vmm: *has_vmm.borrow(),
            is_firmware: gpu.is_driven_by_firmware(),
        };
        if layout != sent_layout {
            session.console.post(&Event::Layout(layout.clone().into()));
            sent_layout = layout;
        }
        if let Some(request) = request {
            session.handle(request)?;
        }
        session.send_screens()?;
        session.send_flushes()?;
        session.console.flushed().await?;
    }
}

/// Undoes what a dead console would leave behind: taps that keep the guest waiting, its videos, and monitors
/// that it meant to plug in again.
impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.taps.clear();
        (0..MAX_HEADS).for_each(|head| self.gpu.hub().set_video(head, None));
        for (head, mode) in self.gpu.monitors().modes().into_iter().enumerate() {
            if mode.is_none() && self.heads[head].is_briefly_unplugged {
                let _ = self.resize(head, self.gpu.monitors().last_mode(head), true);
            }
        }
    }
}

impl Session<'_> {
    /// Whether a change in the hub could give us something to send.
    fn awaits_pictures(&self) -> bool {
        let awaits_picture = |head: &Head| head.wants_updates() || head.awaits_capture();
        self.heads.iter().any(awaits_picture) || !self.taps.is_empty()
    }

    /// Carries out a request. Fails if it breaks the protocol.
    fn handle(&mut self, request: Request) -> io::Result<()> {
        if request.head().is_some_and(|head| head >= self.gpu.monitors().count()) {
            return Err(malformed("it has named a head that does not exist"));
        }
        let hub = self.gpu.hub();
        match request {
            Request::Watch { head, is_watched } => {
                self.heads[head].watch = is_watched.then(|| hub.subscribe(head..head + 1, false));
                if self.heads.iter().all(|head| head.watch.is_none()) {
                    trim_tiles();
                }
            }
            Request::Video { head, area } => hub.set_video(head, area),
            Request::Capture { head } => {
                let state = &mut self.heads[head];
                state.captures_asked += 1;
                state.last_capture = hub.ask_capture(head);
            }
            Request::Taken { head, weight } => {
                let untaken = &mut self.heads[head].untaken_weight;
                *untaken = untaken.saturating_sub(weight);
            }
            Request::Return { tiles } => {
                for slot in tiles {
                    self.loans.take_back(slot)?;
                }
            }
            Request::OpenTap { .. } if self.taps.len() >= 2 * MAX_RECORDINGS => {
                return Err(malformed("it has opened too many taps"));
            }
            Request::OpenTap { tap: id, head } => {
                let tap = hub.taps().open(head);
                self.taps.insert(id, OpenTap { tap, head, is_busy: false });
                self.answer(Answer::TapOpened);
            }
            Request::TakenFromTap { tap } => {
                if let Some(open) = self.taps.get_mut(&tap) {
                    open.is_busy = false;
                }
            }
            Request::CloseTap { tap } => {
                if let Some(open) = self.taps.get(&tap) {
                    hub.taps().close(&open.tap);
                }
                hub.wake_device();
            }
            Request::DropTap { tap } => {
                self.taps.remove(&tap);
                hub.wake_device();
            }
            Request::Resize { head, size, is_kept } => {
                self.answer(Answer::Resized(self.resize(head, size, is_kept)));
            }
            Request::Plug { head, size } => {
                let size = size.unwrap_or_else(|| self.gpu.monitors().last_mode(head));
                self.answer(Answer::Resized(self.transport.resize(head, Some(size))));
            }
            Request::Unplug { head, is_brief } => {
                self.heads[head].is_briefly_unplugged = is_brief;
                self.answer(Answer::Resized(self.transport.resize(head, None)));
            }
            Request::Status => self.answer(Answer::Status(Box::new(self.status()))),
            Request::MachineReset => self.gpu.note_machine_reset(),
        }
        Ok(())
    }

    /// Changes a head's mode. With `is_kept`, the monitor takes the size even if the VMM cannot tell the guest.
    fn resize(&self, head: usize, size: Size, is_kept: bool) -> Result<(), ResizeError> {
        match self.transport.resize(head, Some(size)) {
            Err(_) if is_kept => self.gpu.set_mode(head, Some(size)).map(drop),
            outcome => outcome,
        }
    }

    fn answer(&self, answer: Answer) {
        self.console.post(&Event::Answer(answer));
    }

    /// Sends an update for each watched head that has changed, and for each finished capture.
    fn send_screens(&mut self) -> io::Result<()> {
        let hub = self.gpu.hub();
        for (index, head) in self.heads.iter_mut().enumerate() {
            if head.watch.is_none() && !head.awaits_capture() {
                continue;
            }
            // Only the console asks for captures, so its numbers and the hub's rise together.
            let unanswered = head.last_capture.saturating_sub(hub.answered_capture(index));
            let captures = head.captures_asked.saturating_sub(unanswered);
            // The screen is read second, so that it has all the captures that were counted.
            let screen = hub.screen(index);
            let has_changed =
                screen.serial != head.sent_serial || screen.cursor != head.sent_cursor;
            if (head.wants_updates() && has_changed) || captures > head.captures_answered {
                head.sent_serial = screen.serial;
                head.sent_cursor = screen.cursor.clone();
                head.captures_answered = captures;
                let update = self.loans.update(index, screen)?;
                head.untaken_weight = head.untaken_weight.saturating_add(update.weight());
                self.console.post(&Event::Screen { update, captures });
            }
        }
        Ok(())
    }

    /// Sends the next flush, or the end, of each tap whose last flush the console has taken.
    fn send_flushes(&mut self) -> io::Result<()> {
        let mut ended = Vec::new();
        for (&tap, open) in self.taps.iter_mut().filter(|(_, open)| !open.is_busy) {
            match open.tap.next() {
                TapState::Flush(screen) => {
                    self.gpu.hub().wake_device();
                    open.is_busy = true;
                    let update = self.loans.update(open.head, screen)?;
                    self.console.post(&Event::Flush { tap, update });
                }
                TapState::Waiting => {}
                TapState::Ended { missed } => ended.push((tap, missed)),
            }
        }
        for (tap, missed) in ended {
            self.taps.remove(&tap);
            self.console.post(&Event::TapEnded { tap, missed });
        }
        Ok(())
    }

    fn status(&self) -> DeviceStatus {
        let gpu = self.gpu;
        let pictures = gpu.pictures();
        let heads = gpu.monitors().modes().into_iter().enumerate().map(|(head, mode)| {
            let screen = gpu.hub().screen(head);
            let cursor = screen.cursor.map(|Cursor { shape, x, y }| CursorStatus {
                x,
                y,
                hot_x: shape.hot_x,
                hot_y: shape.hot_y,
            });
            HeadStatus {
                mode,
                picture: pictures[head],
                frames: screen.serial,
                cursor,
                vnc: None,
                signal: None,
            }
        });
        DeviceStatus {
            renderer: gpu.renderer(),
            vmm: self.transport.status(),
            heads: heads.collect(),
            max_memory_bytes: gpu.max_memory(),
            stats: gpu.stats(),
        }
    }
}
