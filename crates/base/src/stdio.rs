//! Blocking I/O on inherited streams, such as stdin and stdout, which may be non-blocking.
//!
//! Node.js and some CI runners hand their children non-blocking pipes. We must not clear
//! `O_NONBLOCK`, since the parent shares that flag with us.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, poll};

/// A stream that blocks: it waits where the stream inside it would fail with `WouldBlock`.
pub struct Blocking<T>(pub T);

impl<T: AsFd> Blocking<T> {
    /// Repeats `attempt` while it fails with `WouldBlock`, and polls for `readiness` in between.
    fn when_ready<R>(
        &mut self,
        readiness: PollFlags,
        mut attempt: impl FnMut(&mut T) -> io::Result<R>,
    ) -> io::Result<R> {
        loop {
            match attempt(&mut self.0) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.0, readiness)], None))?;
        }
    }
}

impl<T: Read + AsFd> Read for Blocking<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::IN, |stream| stream.read(buffer))
    }
}

impl<T: Write + AsFd> Write for Blocking<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::OUT, |stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.when_ready(PollFlags::OUT, Write::flush)
    }
}
