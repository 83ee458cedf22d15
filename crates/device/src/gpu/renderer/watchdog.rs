//! How long the renderer has owed something and made no progress.

use std::time::{Duration, Instant};

use crate::limits::STALL_TICK;

/// A stopwatch that runs while something is owed, and that any progress sets back to zero.
#[derive(Default)]
pub struct Watchdog {
    /// `None` while nothing is owed.
    last_tick: Option<Instant>,
    stalled: Duration,
}

impl Watchdog {
    pub fn note_progress(&mut self) {
        *self = Self::default();
    }

    /// Counts the time since the last tick. Call it every [`STALL_TICK`] while something is owed. A longer
    /// gap means that this process was stopped or frozen too, and is not held against the renderer.
    pub fn tick(&mut self, is_owed: bool, now: Instant) {
        if !is_owed {
            *self = Self::default();
            return;
        }
        if let Some(last_tick) = self.last_tick {
            self.stalled += (now - last_tick).min(2 * STALL_TICK);
        }
        self.last_tick = Some(now);
    }

    pub fn stalled(&self) -> Duration {
        self.stalled
    }
}
