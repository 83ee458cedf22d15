//! Lowering the quality of moving pictures, for a link that cannot carry them.
//!
//! A slow viewer looks like a slow link, but lower quality does not help it. The two are told apart by
//! the rate in bytes: a link keeps its rate when pictures shrink, while a viewer takes as long for
//! smaller pictures, and so its rate falls with their size.

use std::time::{Duration, Instant};

use super::pacing::Delivery;
use crate::limits::{FRAME_ON_LINK, KEY_FRAME_REST};

/// Each decision rests on this many updates, or on as many as keep the link busy for this long.
const WINDOW_UPDATES: u32 = 4;
const WINDOW_TIME: Duration = Duration::from_millis(250);
/// If frames take this many times too long, the quality goes down two levels at once.
const FAR_TOO_SLOW: f64 = 4.0;
/// One level more makes pictures about this many times larger.
const LEVEL_GROWTH: f64 = 1.5;
/// The share of its time for which a full link is busy.
const FULL_BUSY_SHARE: f64 = 0.8;
/// Below this share of the rate at full quality, the quality is lowered no further.
const HELPFUL_RATE_SHARE: f64 = 0.8;
/// Below this share of that rate, the quality is raised again. If frames are late too, the link may have
/// become slower instead, and going back to full quality tells which it is.
const USELESS_RATE_SHARE: f64 = 0.6;
/// A window also lasts this many times as long as a lost packet can hold an update up, which would else decide alone.
const WINDOW_RETRANSMISSIONS: u32 = 5;

/// Decides by how many levels one viewer's quality is lowered.
#[derive(Default)]
pub struct Quality {
    reduction: u8,
    /// The rate when the quality was last the viewer's own, in bytes a second.
    full_rate: f64,
    window: Window,
    /// The reduction of the last moving picture that was acknowledged.
    last_reduction: u8,
    /// When a change of the quality has last taken a key frame.
    last_key_frame: Option<Instant>,
}

/// The totals of the updates since the last decision.
#[derive(Default)]
struct Window {
    updates: u32,
    bytes: u64,
    busy: Duration,
    idle: Duration,
}

impl Quality {
    /// The number of levels by which the quality is lowered now.
    pub fn reduction(&self) -> u8 {
        self.reduction
    }

    /// Takes an acknowledged update into account, if it was a moving picture at the current quality, and no key frame.
    /// The reduction is never raised above `max_reduction`, which is the viewer's own level.
    pub fn learn(&mut self, delivery: &Delivery, max_reduction: u8) {
        let flight = &delivery.flight;
        let Some(reduction) = flight.reduction else { return };
        let is_new_level = std::mem::replace(&mut self.last_reduction, reduction) != reduction;
        if is_new_level && flight.has_key_frame {
            self.last_key_frame = Some(flight.started);
        }
        if flight.has_key_frame || reduction != self.reduction {
            return;
        }
        let window = &mut self.window;
        window.updates += 1;
        window.bytes += flight.bytes;
        window.busy += delivery.busy;
        window.idle += delivery.idle;
        let is_full = window.updates >= WINDOW_UPDATES || window.busy >= WINDOW_TIME;
        let is_long =
            window.busy + window.idle >= WINDOW_RETRANSMISSIONS * delivery.retransmission_delay;
        if is_full && is_long {
            let may_raise =
                self.last_key_frame.is_none_or(|key| flight.started >= key + KEY_FRAME_REST);
            self.decide(max_reduction, may_raise);
        }
    }

    fn decide(&mut self, max_reduction: u8, may_raise: bool) {
        let Window { updates, bytes, busy, idle } = std::mem::take(&mut self.window);
        let rate = bytes as f64 / busy.as_secs_f64();
        if self.reduction == 0 {
            self.full_rate = rate;
        }
        // Above 1, an update keeps the link busy for longer than a frame may.
        let slowness = (busy / updates).div_duration_f64(FRAME_ON_LINK);
        let busy_share = busy.div_duration_f64(busy + idle);
        let rate_share = rate / self.full_rate;

        let is_overloaded = slowness > 1.0 && busy_share > FULL_BUSY_SHARE;
        let has_room = slowness * LEVEL_GROWTH < 1.0 || busy_share * LEVEL_GROWTH < FULL_BUSY_SHARE;
        let is_useless = rate_share < USELESS_RATE_SHARE;
        if may_raise && is_useless && slowness > LEVEL_GROWTH {
            self.reduction = 0;
        } else if is_overloaded && rate_share >= HELPFUL_RATE_SHARE {
            let levels = if slowness > FAR_TOO_SLOW { 2 } else { 1 };
            self.reduction = (self.reduction + levels).min(max_reduction);
        } else if may_raise && (has_room || is_useless) {
            self.reduction = self.reduction.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::super::pacing::{Flight, Opening, Pacer};
    use super::*;

    const TICK: Duration = Duration::from_millis(1);

    /// A video of 30 frames a second, of 100 kB each at full quality, and a link with a viewer.
    struct Simulation {
        pacer: Pacer,
        quality: Quality,
        round_trip: Duration,
        now: Instant,
        link_free: Instant,
        echoes: VecDeque<Instant>,
        /// The link loses one packet in so many.
        loses_one_in: Option<u32>,
        packets: u32,
        /// The reduction of the last frame, if each change of it takes a key frame.
        keyed_reduction: Option<u8>,
    }

    #[derive(Debug)]
    struct Outcome {
        frames_a_second: u32,
        /// The longest that a frame has waited for the link.
        queue: Duration,
        reduction: u8,
    }

    impl Simulation {
        fn new(round_trip: u32) -> Self {
            let round_trip = TICK * round_trip;
            let now = Instant::now();
            let mut pacer = Pacer::default();
            pacer.sent(Flight::empty(now));
            let echoes = [now + round_trip].into();
            Self {
                pacer,
                quality: Quality::default(),
                round_trip,
                now,
                link_free: now,
                echoes,
                loses_one_in: None,
                packets: 0,
                keyed_reduction: None,
            }
        }

        /// How much later a frame of so many bytes arrives, because TCP must send one of its packets again.
        fn delay_by_loss(&mut self, bytes: u32) -> Duration {
            let first = self.packets;
            self.packets += bytes.div_ceil(1400);
            let scramble = |packet: u32| {
                packet.wrapping_mul(0x9e37_79b1).rotate_left(13).wrapping_mul(0x85eb_ca6b) >> 8
            };
            let is_lost =
                |packet| self.loses_one_in.is_some_and(|count| scramble(packet) % count == 0);
            if (first..self.packets).any(is_lost) {
                self.round_trip * 5 / 4
            } else {
                Duration::ZERO
            }
        }

        /// Plays ten seconds, and returns the outcome of the last five. `time_of` gives the time for
        /// which a frame of so many bytes keeps the link or the viewer busy.
        fn play(&mut self, time_of: impl Fn(u32) -> Duration) -> Outcome {
            let mut frames = 0;
            let mut queue = Duration::ZERO;
            let mut is_new = false;
            for tick in 0..10_000 {
                self.now += TICK;
                is_new |= tick % 33 == 0;
                while self.echoes.front().is_some_and(|&echo| echo <= self.now) {
                    self.echoes.pop_front();
                    self.quality.learn(&self.pacer.echoed(self.now).unwrap(), 8);
                }
                if is_new && self.pacer.opening(self.now) == Opening::Now {
                    let reduction = self.quality.reduction();
                    let has_key_frame = self.keyed_reduction.is_some_and(|last| last != reduction);
                    self.keyed_reduction = self.keyed_reduction.and(Some(reduction));
                    let growth = if has_key_frame { 3.0 } else { 1.0 };
                    let bytes = (1e5 * growth * 0.75f64.powi(reduction.into())) as u32;
                    let flight = Flight::empty(self.now);
                    self.pacer.sent(Flight {
                        bytes: bytes.into(),
                        reduction: Some(reduction),
                        has_key_frame,
                        ..flight
                    });
                    if tick >= 5000 {
                        frames += 1;
                        queue = queue.max(self.link_free - self.now);
                    }
                    self.link_free = self.link_free.max(self.now) + time_of(bytes);
                    let delay = self.delay_by_loss(bytes);
                    self.echoes.push_back(self.link_free + self.round_trip + delay);
                    is_new = false;
                }
            }
            Outcome { frames_a_second: frames / 5, queue, reduction: self.quality.reduction() }
        }
    }

    fn link(megabits: u32) -> impl Fn(u32) -> Duration {
        move |bytes| Duration::from_micros(8) * bytes / megabits
    }

    #[test]
    fn the_quality_follows_a_link_down_and_up_and_no_queue_builds() {
        let mut simulation = Simulation::new(80);
        for (megabits, reduction) in
            [(1000, 0..=0), (10, 3..=4), (3, 8..=8), (10, 3..=4), (100, 0..=0)]
        {
            let outcome = simulation.play(link(megabits));
            let is_fluent = outcome.frames_a_second >= 29 && outcome.queue < 15 * TICK;
            assert!(is_fluent && reduction.contains(&outcome.reduction), "{megabits}: {outcome:?}");
        }
    }

    #[test]
    fn lost_packets_cost_few_frames_and_little_quality() {
        for keyed_reduction in [None, Some(0)] {
            for (megabits, reduction) in [(10, 3..=5), (100, 0..=1)] {
                let mut simulation =
                    Simulation { loses_one_in: Some(100), keyed_reduction, ..Simulation::new(80) };
                for _ in 0..4 {
                    let outcome = simulation.play(link(megabits));
                    let is_fluent = outcome.frames_a_second >= 28 && outcome.queue < 25 * TICK;
                    assert!(
                        is_fluent && reduction.contains(&outcome.reduction),
                        "{megabits}: {outcome:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_link_too_slow_for_any_quality_is_used_but_builds_no_queue() {
        let outcome = Simulation::new(10).play(link(1));
        assert!(outcome.frames_a_second == 12 && outcome.queue < 15 * TICK, "{outcome:?}");
    }

    #[test]
    fn a_slow_viewer_on_a_fast_link_keeps_most_of_its_quality() {
        let outcome = Simulation::new(1).play(|_| 100 * TICK);
        assert!(outcome.reduction <= 1 && outcome.frames_a_second >= 9, "{outcome:?}");
    }
}
