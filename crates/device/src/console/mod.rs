//! Serving the console: a consumer of the hub in another process, which is not trusted.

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

struct Session<'a> {
    gpu: &'a Gpu,
    transport: &'a dyn GpuTransport,
    console: AsyncSender<Event>,
    heads: [Head; MAX_HEADS],
    taps: HashMap<u64, OpenTap>,
    loans: Loans,
}

#[derive(Default)]
struct Head {
    watch: Option<Subscription>,
    /// The weight of the updates that the console has not taken yet.
    untaken: usize,
    /// The serial and the cursor of the last update.
    sent: (u64, Option<Cursor>),
    /// How many captures the console has asked for, and how many of those it has been sent.
    asked: u64,
    answered: u64,
    /// The hub's number for the last that it has asked for.
    last_request: u64,
    /// The console last unplugged it only to plug it in again.
    is_replugged: bool,
}

impl Head {
    fn wants_updates(&self) -> bool {
        self.watch.is_some() && self.untaken < UPDATE_CREDIT
    }
}

struct OpenTap {
    tap: Tap,
    head: usize,
    is_busy: bool,
}

/// Returns when the console has gone, or has broken the protocol.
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
    let (heads, taps, loans) = Default::default();
    let mut session = Session { gpu, transport, console, heads, taps, loans };
    let (mut desktop, mut modes) = (gpu.hub().desktop(), gpu.monitors().subscribe());
    let mut has_vmm = gpu.hub().has_vmm();
    // With no heads, the subscription reports every change but asks for no captures.
    let (mut screens, mut known) = (gpu.hub().subscribe(0..0, false), Layout::default());
    loop {
        let request = tokio::select! {
            request = requests.receive() => Some(request?),
            () = screens.changed(), if session.is_waiting() => None,
            _ = desktop.changed() => None,
            _ = modes.changed() => None,
            _ = has_vmm.changed() => None,
            // The first round does not wait, since a new console needs the layout.
            () = std::future::ready(()), if known.modes.is_empty() => None,
        };
        // The layout goes first, so that the console has it when an answer or a picture comes.
        let layout = Layout {
            modes: modes.borrow().clone(),
            desktop: *desktop.borrow(),
            has_vmm: *has_vmm.borrow(),
            is_firmware: gpu.is_driven_by_firmware(),
        };
        if layout != known {
            session.console.post(&Event::Layout(layout.clone().into()));
            known = layout;
        }
        request.map_or(Ok(()), |request| session.handle(request))?;
        session.send_screens()?;
        session.send_flushes()?;
        session.console.flushed().await?;
    }
}

/// No guest goes on waiting, and no monitor stays unplugged, because the console has died.
impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.taps.clear();
        self.gpu.hub().wake_device();
        for (head, mode) in self.gpu.monitors().modes().into_iter().enumerate() {
            if mode.is_none() && self.heads[head].is_replugged {
                let _ = self.resize(head, self.gpu.monitors().last_mode(head), true);
            }
        }
    }
}

impl Session<'_> {
    fn is_waiting(&self) -> bool {
        let is_waiting = |head: &Head| head.wants_updates() || head.asked > head.answered;
        self.heads.iter().any(is_waiting) || !self.taps.is_empty()
    }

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
            Request::Capture { head } => {
                let state = &mut self.heads[head];
                (state.asked, state.last_request) = (state.asked + 1, hub.ask_capture(head));
            }
            Request::Taken { head, weight } => {
                let untaken = &mut self.heads[head].untaken;
                *untaken = untaken.saturating_sub(weight);
            }
            Request::Return { tiles } => {
                tiles.into_iter().try_for_each(|slot| self.loans.take_back(slot))?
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
                self.taps.entry(tap).and_modify(|open| open.is_busy = false);
            }
            Request::CloseTap { tap } => {
                self.taps.entry(tap).and_modify(|open| hub.taps().close(&open.tap));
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
                self.heads[head].is_replugged = is_brief;
                self.answer(Answer::Resized(self.transport.resize(head, None)));
            }
            Request::Status => self.answer(Answer::Status(Box::new(self.status()))),
            Request::MachineReset => self.gpu.note_machine_reset(),
        }
        Ok(())
    }

    /// With `is_kept`, the monitor takes the size even if the VMM cannot tell the guest.
    fn resize(&self, head: usize, size: Size, is_kept: bool) -> Result<(), ResizeError> {
        match self.transport.resize(head, Some(size)) {
            Err(_) if is_kept => self.gpu.set_mode(head, Some(size)).map(drop),
            outcome => outcome,
        }
    }

    fn answer(&self, answer: Answer) {
        self.console.post(&Event::Answer(answer));
    }

    fn send_screens(&mut self) -> io::Result<()> {
        let hub = self.gpu.hub();
        for (index, head) in self.heads.iter_mut().enumerate() {
            if head.watch.is_none() && head.asked == head.answered {
                continue;
            }
            // Only the console asks for captures, so its numbers and the hub's rise together.
            let unanswered = head.last_request.saturating_sub(hub.answered_capture(index));
            let (captures, screen) = (head.asked.saturating_sub(unanswered), hub.screen(index));
            let now = (screen.serial, screen.cursor.clone());
            let is_due = head.wants_updates() && now != head.sent;
            if is_due || captures > head.answered {
                let update = self.loans.update(index, screen)?;
                head.untaken = head.untaken.saturating_add(update.weight());
                (head.sent, head.answered) = (now, captures);
                self.console.post(&Event::Screen { update, captures });
            }
        }
        Ok(())
    }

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
        let (gpu, pictures) = (self.gpu, self.gpu.pictures());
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
