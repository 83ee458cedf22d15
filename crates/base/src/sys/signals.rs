//! The signals that ask a program to end.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::limits::SIGNAL_ECHO;

/// Receives SIGINT and SIGTERM. Once this has been made, they no longer end the process.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    /// Installs the handlers. It must be called inside a tokio runtime.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    /// Waits for either signal, and returns its number.
    pub async fn next(&mut self) -> u8 {
        tokio::select! {
            _ = self.interrupt.recv() => libc::SIGINT as u8,
            _ = self.terminate.recv() => libc::SIGTERM as u8,
        }
    }

    /// Waits for a second signal after one that has just come, and returns its number.
    ///
    /// timeout(1) and its like send their signal twice, so one that follows at once does not count.
    pub async fn next_anew(&mut self) -> u8 {
        let discard_repeats = async {
            loop {
                self.next().await;
            }
        };
        let _ = tokio::time::timeout(SIGNAL_ECHO, discard_repeats).await;
        self.next().await
    }
}
