//! What wakes the gpu thread: other threads, and the guest's kicks.
//!
//! Each is an eventfd in one epoll set. The set reports every write to them and not their counts,
//! so none is ever read, and no descriptor from a VMM can block the thread or keep it spinning.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};

/// The number of eventfds in the set: our own, and one for each of the two queues.
const SOURCES: usize = 3;

/// A descriptor that becomes readable when the gpu thread should wake up.
pub struct Wakeup {
    set: OwnedFd,
    own: OwnedFd,
}

/// A queue's kicks wake the gpu thread for as long as this lives.
pub struct Kicks {
    wakeup: Arc<Wakeup>,
    eventfd: OwnedFd,
}

pub fn new_eventfd() -> io::Result<OwnedFd> {
    Ok(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)
}

impl Wakeup {
    pub fn new() -> io::Result<Arc<Self>> {
        let wakeup = Self { set: epoll::create(epoll::CreateFlags::CLOEXEC)?, own: new_eventfd()? };
        wakeup.add(&wakeup.own)?;
        Ok(Arc::new(wakeup))
    }

    fn add(&self, eventfd: &OwnedFd) -> io::Result<()> {
        let on_each_write = epoll::EventFlags::IN | epoll::EventFlags::ET;
        Ok(epoll::add(&self.set, eventfd, epoll::EventData::new_u64(0), on_each_write)?)
    }

    /// Wakes the thread at each write to `eventfd`, until the result is dropped.
    pub fn watch(self: &Arc<Self>, eventfd: OwnedFd) -> io::Result<Kicks> {
        self.add(&eventfd)?;
        Ok(Kicks { wakeup: self.clone(), eventfd })
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.own, &1u64.to_ne_bytes());
    }

    /// Makes the descriptor unreadable until the next wake-up.
    pub fn clear(&self) -> io::Result<()> {
        let mut events = [MaybeUninit::uninit(); SOURCES];
        epoll::wait(&self.set, &mut events, Some(&Timespec::default()))?;
        Ok(())
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }
}

/// Closing the descriptor would not take it out of the set, since the VMM still has the file open.
impl Drop for Kicks {
    fn drop(&mut self) {
        let _ = epoll::delete(&self.wakeup.set, &self.eventfd);
    }
}
