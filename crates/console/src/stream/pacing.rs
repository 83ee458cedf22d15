//! Measuring a viewer's link, and deciding when it has room for the next update.
//!
//! A viewer acknowledges an update once it has drawn it: by echoing the fence behind it, or by asking
//! for the next. The spacing of those answers gives the link's rate. With continuous updates, the next
//! one goes when the link is about to run dry. So a long link stays full, and a slow one has no queue
//! for a typed letter to wait in.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::limits::{MAX_RETRANSMISSION_DELAY, MAX_UPDATES_IN_FLIGHT, QUEUE_ALLOWANCE};

/// The time that a smaller update takes says nothing about the rate.
const MIN_SAMPLE_BYTES: u64 = 4 << 10;
/// Each sample of the rate multiplies the weight of the earlier ones by this.
const DECAY: f64 = 0.75;
/// A viewer that takes longer than a link this many times slower would, plus [`MAX_SLACK`], has only
/// paused. The sample is cut off there.
const MAX_SLOWDOWN: f64 = 4.0;
const MAX_SLACK: Duration = Duration::from_millis(250);

/// What is known of one viewer's link.
#[derive(Default)]
pub struct Pacer {
    /// The updates whose fences have not been echoed yet, oldest first.
    in_flight: VecDeque<Flight>,
    last_acknowledgement: Option<Instant>,
    shortest_trip: Option<Duration>,
    /// `None` until an update that is large enough has been acknowledged.
    throughput: Option<Throughput>,
    /// How long the last update took to encode. The next one starts earlier by this much.
    last_encode_time: Duration,
}

/// The bytes of recent updates, and the time that the link took for them, as decaying sums.
#[derive(Clone, Copy, Default)]
struct Throughput {
    bytes: f64,
    seconds: f64,
}

/// An update on its way to the viewer.
#[derive(Clone, Copy)]
pub struct Flight {
    /// When we began to plan it.
    pub started: Instant,
    /// The part of its time that was ours and not the link's.
    pub encode_time: Duration,
    pub bytes: u64,
    /// By how many levels its quality was lowered. `None` if it has no moving picture.
    pub reduction: Option<u8>,
    pub has_key_frame: bool,
}

/// An update that has been acknowledged.
pub struct Delivery {
    pub flight: Flight,
    /// How long the link and the viewer were busy with this update alone.
    pub busy: Duration,
    /// How long they had nothing to do before it.
    pub idle: Duration,
    /// How much of `busy` a lost packet could account for.
    pub retransmission_delay: Duration,
}

/// When the next update may start.
#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    Now,
    At(Instant),
    AfterAcknowledgement,
}

impl Flight {
    /// An update with nothing in it as yet. A fence that is sent for one times the round trip.
    pub fn empty(started: Instant) -> Self {
        Self {
            started,
            encode_time: Duration::ZERO,
            bytes: 0,
            reduction: None,
            has_key_frame: false,
        }
    }

    /// When it would have been sent, if the link had taken it at once.
    fn sent(&self) -> Instant {
        self.started + self.encode_time
    }

    /// Whether it is large enough to tell the link's rate.
    fn is_sample(&self) -> bool {
        self.bytes >= MIN_SAMPLE_BYTES
    }
}

impl Pacer {
    /// The bytes that the link carries in `time`. This is infinite until the link has been measured.
    pub fn capacity(&self, time: Duration) -> f64 {
        match self.throughput {
            Some(Throughput { bytes, seconds }) => bytes / seconds * time.as_secs_f64(),
            None => f64::INFINITY,
        }
    }

    /// How many seconds the link should take for `flight`.
    fn expected_seconds(&self, flight: &Flight) -> f64 {
        flight.bytes as f64 / self.capacity(Duration::from_secs(1))
    }

    /// The shortest round trip so far, or zero before the first.
    pub fn round_trip(&self) -> Duration {
        self.shortest_trip.unwrap_or_default()
    }

    /// About the longest that TCP takes to notice a lost packet and to bring it again.
    fn retransmission_delay(&self) -> Duration {
        (self.round_trip() * 3 / 2).min(MAX_RETRANSMISSION_DELAY)
    }

    /// Whether no further update may be in flight.
    pub fn is_full(&self) -> bool {
        self.in_flight.len() >= MAX_UPDATES_IN_FLIGHT
    }

    /// When the next update should start, so that it is ready just before the link runs dry.
    pub fn opening(&self, now: Instant) -> Opening {
        let awaits_first_sample =
            self.throughput.is_none() && self.in_flight.iter().any(Flight::is_sample);
        if self.is_full() || awaits_first_sample {
            return Opening::AfterAcknowledgement;
        }
        // Predict when each update's acknowledgement is due. That ends with the newest one's.
        let trip = self.round_trip();
        // A lost packet holds the acknowledgements up while the link goes on, so they may be this late.
        let excused = now.checked_sub(self.retransmission_delay()).unwrap_or(now);
        let mut due = self.last_acknowledgement;
        let mut is_overdue = false;
        for flight in &self.in_flight {
            let begins = due.unwrap_or(flight.started).max(flight.sent() + trip);
            let ends = begins + Duration::from_secs_f64(self.expected_seconds(flight));
            is_overdue |= ends <= excused;
            due = Some(ends.max(excused));
        }
        let until_due = due.map_or(Duration::ZERO, |due| due.saturating_duration_since(now));
        match until_due.saturating_sub(trip + QUEUE_ALLOWANCE + self.last_encode_time) {
            Duration::ZERO => Opening::Now,
            _ if is_overdue => Opening::AfterAcknowledgement,
            wait => Opening::At(now + wait),
        }
    }

    /// Records an update that a fence follows.
    pub fn sent(&mut self, flight: Flight) {
        self.last_encode_time = flight.encode_time;
        self.in_flight.push_back(flight);
    }

    /// Records the echo of the oldest fence. Returns `None` if no fence was on its way.
    pub fn echoed(&mut self, now: Instant) -> Option<Delivery> {
        let flight = self.in_flight.pop_front()?;
        Some(self.measure(flight, now, true))
    }

    /// Records that the viewer has acknowledged `flight` by asking for the next update. Such a viewer's
    /// round trip is no idle time, since nothing that we do could fill it.
    pub fn asked_again(&mut self, flight: Flight, now: Instant) -> Delivery {
        self.measure(flight, now, false)
    }

    fn measure(&mut self, flight: Flight, now: Instant, is_continuous: bool) -> Delivery {
        let trip = now.saturating_duration_since(flight.sent());
        let shortest_trip = self.shortest_trip.unwrap_or(trip).min(trip);
        self.shortest_trip = Some(shortest_trip);
        // When an empty update would have been acknowledged, and when the one before this was.
        let earliest = flight.sent() + shortest_trip;
        let previous = self.last_acknowledgement.replace(now).unwrap_or(earliest);
        let busy = now.saturating_duration_since(earliest.max(previous));
        // It is a divisor later on.
        let busy = busy.max(Duration::from_micros(1));
        let idle_until = if is_continuous { earliest } else { flight.sent() };
        let idle = idle_until.saturating_duration_since(previous);
        if flight.is_sample() {
            self.add_sample(&flight, busy);
        }
        Delivery { flight, busy, idle, retransmission_delay: self.retransmission_delay() }
    }

    fn add_sample(&mut self, flight: &Flight, busy: Duration) {
        let mut seconds = busy.as_secs_f64();
        if self.throughput.is_some() {
            let plausible = MAX_SLOWDOWN * self.expected_seconds(flight) + MAX_SLACK.as_secs_f64();
            seconds = seconds.min(plausible);
        }
        let throughput = self.throughput.get_or_insert_default();
        throughput.bytes = throughput.bytes * DECAY + flight.bytes as f64;
        throughput.seconds = throughput.seconds * DECAY + seconds;
    }
}
