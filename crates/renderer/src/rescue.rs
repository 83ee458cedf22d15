//! The rescue thread. It sleeps until the renderer crashes or the device finds it hung. Then it says who is
//! to blame, and saves the contents of resources for the next renderer.
//!
//! The process may be in any state by then, so each step can crash or block. The device has a deadline.

use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use log::warn;
use rustix::event::{PollFd, PollFlags, poll};
use virtgpud_base::sync::spawn;
use virtgpud_ipc::Receiver;
use virtgpud_ipc::renderer::{Culprit, Event, RescueOrder, SaveOrder, Stop};

use crate::alarm::{Alarm, sleep_forever};
use crate::backend::{HOST_CONTEXT, Saver};
use crate::contents_file;
use crate::events::Events;
use crate::limits::REST_DEADLINE;

/// The main thread's link to the rescue thread.
pub struct Rescuer {
    pub alarm: &'static Alarm,
    suspect: Arc<AtomicU32>,
    at_rest: mpsc::Sender<()>,
}

struct RescueThread {
    alarm: &'static Alarm,
    suspect: Arc<AtomicU32>,
    at_rest: mpsc::Receiver<()>,
    orders: Receiver<RescueOrder>,
    events: Arc<Events>,
    saver: Box<dyn Saver>,
}

impl Rescuer {
    /// Starts the thread, and catches crashes from now on.
    pub fn start(
        orders: Receiver<RescueOrder>,
        events: Arc<Events>,
        saver: Box<dyn Saver>,
    ) -> io::Result<Self> {
        let alarm = Alarm::install()?;
        let suspect = Arc::new(AtomicU32::new(HOST_CONTEXT));
        let (sender, at_rest) = mpsc::channel();
        let thread =
            RescueThread { alarm, suspect: suspect.clone(), at_rest, orders, events, saver };
        // An error means that the device has gone.
        spawn("rescue", move || thread.run())?;
        Ok(Self { alarm, suspect, at_rest: sender })
    }

    /// Says which context is to blame if the renderer fails now. [`HOST_CONTEXT`] blames the request.
    pub fn suspect(&self, context: u32) {
        self.suspect.store(context, SeqCst);
    }

    /// Says that all work has finished, and stops the calling thread for good.
    pub fn rest(&self) -> ! {
        let _ = self.at_rest.send(());
        sleep_forever()
    }
}

impl RescueThread {
    fn run(mut self) -> io::Result<()> {
        self.wait_for_trouble()?;
        self.alarm.raise();
        let culprit = self.find_culprit();
        self.events.send(&Event::Stopped(Stop { signal: self.alarm.signal(), culprit }))?;
        loop {
            if let RescueOrder::Save(order) = self.orders.receive_blocking()? {
                if let Err(cause) = self.save(order) {
                    warn!("cannot save the contents of resources: {cause}");
                }
                self.alarm.end_process_if_crashed();
                return self.events.send(&Event::SavingEnded);
            }
        }
    }

    /// Sleeps until the alarm is raised, or the device sends [`RescueOrder::Stop`].
    fn wait_for_trouble(&mut self) -> io::Result<()> {
        while !self.alarm.is_raised() && self.orders.receive()?.is_none() {
            let mut fds =
                [PollFd::new(&self.orders, PollFlags::IN), PollFd::new(self.alarm, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
        }
        Ok(())
    }

    /// Gives the main thread a moment to finish its work. Nobody is to blame if it does.
    fn find_culprit(&self) -> Option<Culprit> {
        if !self.alarm.has_main_thread_crashed() && self.at_rest.recv_timeout(REST_DEADLINE).is_ok()
        {
            return None;
        }
        Some(match self.suspect.load(SeqCst) {
            HOST_CONTEXT => Culprit::Request,
            context => Culprit::Context(context),
        })
    }

    fn save(&mut self, order: SaveOrder) -> anyhow::Result<()> {
        if !order.resources.is_empty() {
            self.saver.begin()?;
        }
        contents_file::write(order, &self.events, |resource, room| {
            self.saver.save(resource, room)
        })?;
        Ok(())
    }
}
