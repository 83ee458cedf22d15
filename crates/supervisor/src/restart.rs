//! When to replace a child that has gone silent, and how soon to start the next.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use log::error;
use tokio::time::sleep;
use virtgpud_control::ProcessStatus;
use virtgpud_ipc::Role;

use crate::child::Child;
use crate::limits::{MAX_SILENT_INTERVALS, PING_INTERVAL, STEADY_UPTIME};

/// Waits for as long as a child may leave a ping unanswered, and returns the error that says so. The
/// time is counted in steps, so that a stop or a sleep of the whole host is not held against the child.
pub async fn ping_timeout() -> io::Error {
    for _ in 0..MAX_SILENT_INTERVALS {
        sleep(PING_INTERVAL).await;
    }
    io::Error::other(format!("it has not answered for {:?}", MAX_SILENT_INTERVALS * PING_INTERVAL))
}

/// The pause before a child is started again, which grows while it keeps failing.
pub struct Backoff {
    role: Role,
    range: RangeInclusive<Duration>,
    next: Duration,
}

impl Backoff {
    pub fn new(role: Role, range: RangeInclusive<Duration>) -> Self {
        Self { role, range, next: Duration::ZERO }
    }

    /// Logs a failure, records it in `status`, and returns the pause before the next start.
    /// `child` is `None` if it did not start.
    pub fn record_failure(
        &mut self,
        child: Option<&Child>,
        cause: String,
        status: &mut ProcessStatus,
    ) -> Duration {
        if child.is_some_and(|child| child.uptime() >= STEADY_UPTIME) {
            self.next = Duration::ZERO;
        }
        let pause = self.next;
        self.next = (2 * pause).clamp(*self.range.start(), *self.range.end());
        let when = if pause.is_zero() { "now".into() } else { format!("in {pause:?}") };
        error!("the {} {cause}; a new one starts {when}", self.role.name());
        *status =
            ProcessStatus { pid: None, failures: status.failures + 1, last_failure: Some(cause) };
        pause
    }
}
