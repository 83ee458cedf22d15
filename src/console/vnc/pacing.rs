//! How much may be on its way to a viewer that takes continuous updates.
//!
//! A fence follows each update, and its echo says that the update has been drawn. The next update
//! waits while more is unacknowledged than the link carries in a round trip and a little extra.
//! So a slow link gets fewer frames, each of them fresh, and a long one stays full.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::limits::{MAX_UPDATES_IN_FLIGHT, QUEUE_ALLOWANCE};

#[derive(Default)]
pub struct Pacer {
    in_flight: VecDeque<Flight>,
    acknowledged_bytes: u64,
    shortest_trip: Option<Duration>,
    bytes_per_second: f64,
}

struct Flight {
    started: Instant,
    bytes: u64,
    /// `acknowledged_bytes` when it was sent.
    acknowledged_before: u64,
}

impl Pacer {
    pub fn is_open(&self) -> bool {
        let window = self.bytes_per_second
            * (self.shortest_trip.unwrap_or_default() + QUEUE_ALLOWANCE).as_secs_f64();
        let bytes: u64 = self.in_flight.iter().map(|flight| flight.bytes).sum();
        bytes as f64 <= window && self.in_flight.len() < MAX_UPDATES_IN_FLIGHT
    }

    pub fn sent(&mut self, started: Instant, bytes: u64) {
        self.in_flight.push_back(Flight {
            started,
            bytes,
            acknowledged_before: self.acknowledged_bytes,
        });
    }

    /// Returns how long the oldest update took, or `None` if none was on its way.
    pub fn acknowledged(&mut self, now: Instant) -> Option<Duration> {
        let flight = self.in_flight.pop_front()?;
        let trip = now.duration_since(flight.started).max(Duration::from_micros(1));
        self.acknowledged_bytes += flight.bytes;
        self.shortest_trip = Some(self.shortest_trip.map_or(trip, |shortest| shortest.min(trip)));
        self.bytes_per_second =
            (self.acknowledged_bytes - flight.acknowledged_before) as f64 / trip.as_secs_f64();
        Some(trip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers 60 frames of 100 kB a second for ten seconds. Returns the frames sent, and the last delay.
    fn simulate(bytes_per_second: u32, round_trip: Duration) -> (u32, Duration) {
        let (mut pacer, start) = (Pacer::default(), Instant::now());
        pacer.sent(start - round_trip, 0);
        let (mut echoes, mut link_free) = (VecDeque::from([start]), start);
        let (mut frames, mut delay) = (0, Duration::ZERO);
        for now in (0..600).map(|tick| start + Duration::from_secs(tick) / 60) {
            while let Some(&echo) = echoes.front().filter(|&&echo| echo <= now) {
                delay = pacer.acknowledged(echo).unwrap();
                echoes.pop_front();
            }
            if pacer.is_open() {
                pacer.sent(now, 100_000);
                link_free = link_free.max(now) + Duration::from_secs(100_000) / bytes_per_second;
                echoes.push_back(link_free + round_trip);
                frames += 1;
            }
        }
        (frames, delay)
    }

    #[test]
    fn a_slow_link_is_used_but_builds_no_queue() {
        let (frames, delay) = simulate(500_000, Duration::from_millis(10));
        assert!(
            (45..=51).contains(&frames) && delay < Duration::from_millis(250),
            "{frames} frames, {delay:?}"
        );
    }

    #[test]
    fn a_long_fast_link_gets_nearly_every_frame() {
        let (frames, _) = simulate(100_000_000, Duration::from_millis(150));
        assert!(frames > 500, "{frames} frames");
    }
}
