//! How long the renderer has owed something and made no progress.

use std::time::{Duration, Instant};

use crate::limits::STALL_TICK;

#[derive(Default)]
pub struct Watchdog {
    /// `None` while nothing is owed.
    looked_at: Option<Instant>,
    stalled: Duration,
}

impl Watchdog {
    pub fn progress(&mut self) {
        *self = Self::default();
    }

    /// It must be called every [`STALL_TICK`] while something is owed. A longer gap means that this
    /// process was stopped or frozen too, and is not held against the renderer.
    pub fn look(&mut self, is_owed: bool, now: Instant) {
        let elapsed =
            self.looked_at.map_or(Duration::ZERO, |last| (now - last).min(2 * STALL_TICK));
        self.stalled = if is_owed { self.stalled + elapsed } else { Duration::ZERO };
        self.looked_at = is_owed.then_some(now);
    }

    pub fn stalled(&self) -> Duration {
        self.stalled
    }
}
