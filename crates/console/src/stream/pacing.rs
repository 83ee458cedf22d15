//! What a viewer's link carries, and when it has room for the next update.
//!
//! A viewer acknowledges an update once it has drawn it: by echoing the fence behind it, or by asking
//! for the next. The spacing of those answers gives the link's rate. With continuous updates, the next
//! one goes when the link is about to run dry. So a long link stays full, and a slow one has no queue
//! for a typed letter to wait in.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::limits::{MAX_UPDATES_IN_FLIGHT, QUEUE_ALLOWANCE};

/// The time that a smaller update takes says nothing about the rate.
const TELLING_BYTES: u64 = 4 << 10;
/// What is left of the earlier updates' weight in the rate, after each that tells.
const MEMORY: f64 = 0.75;
/// A viewer that answers this much later than even a far slower link would explain has only paused.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Pacer {
    in_flight: VecDeque<Flight>,
    acknowledged_at: Option<Instant>,
    shortest_trip: Option<Duration>,
    /// The bytes of recent updates, and the seconds that the link took for them.
    carried: Option<(f64, f64)>,
    /// How long the last update took to encode.
    lead: Duration,
}

/// An update on its way.
#[derive(Clone, Copy)]
pub struct Flight {
    pub started: Instant,
    /// The part of its time that was ours and not the link's.
    pub encode_time: Duration,
    pub bytes: u64,
    /// By how many levels its quality was lowered. `None` if it has no moving picture.
    pub reduction: Option<u8>,
}

/// An update that has been acknowledged.
pub struct Delivery {
    pub flight: Flight,
    /// How long the link and the viewer were busy with it alone.
    pub busy: Duration,
    /// How long they had nothing to do before it.
    pub idle: Duration,
}

/// When the next update may start.
#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    Now,
    At(Instant),
    AfterAcknowledgement,
}

impl Flight {
    /// A fence alone, which times the round trip.
    pub fn empty(started: Instant) -> Self {
        Self { started, encode_time: Duration::ZERO, bytes: 0, reduction: None }
    }

    fn sent(&self) -> Instant {
        self.started + self.encode_time
    }
}

impl Pacer {
    /// The bytes that the link carries in `time`. Without a limit until it has been measured.
    pub fn capacity(&self, time: Duration) -> f64 {
        self.carried.map_or(f64::INFINITY, |(bytes, seconds)| bytes / seconds * time.as_secs_f64())
    }

    pub fn round_trip(&self) -> Duration {
        self.shortest_trip.unwrap_or_default()
    }

    pub fn is_full(&self) -> bool {
        self.in_flight.len() >= MAX_UPDATES_IN_FLIGHT
    }

    pub fn opening(&self, now: Instant) -> Opening {
        let is_telling = |flight: &Flight| flight.bytes >= TELLING_BYTES;
        if self.is_full() || (self.carried.is_none() && self.in_flight.iter().any(is_telling)) {
            return Opening::AfterAcknowledgement;
        }
        let (rate, trip) = (self.capacity(Duration::from_secs(1)), self.round_trip());
        // When each update's acknowledgement is due.
        let (mut due, mut is_overdue) = (self.acknowledged_at, false);
        for flight in &self.in_flight {
            let begins = due.unwrap_or(flight.started).max(flight.sent() + trip);
            let ends = begins + Duration::from_secs_f64(flight.bytes as f64 / rate);
            is_overdue |= ends <= now;
            due = Some(ends.max(now));
        }
        let wait = due.map_or(Duration::ZERO, |due| due.saturating_duration_since(now));
        match wait.saturating_sub(trip + QUEUE_ALLOWANCE + self.lead) {
            Duration::ZERO => Opening::Now,
            _ if is_overdue => Opening::AfterAcknowledgement,
            wait => Opening::At(now + wait),
        }
    }

    /// A fence follows it.
    pub fn sent(&mut self, flight: Flight) {
        self.lead = flight.encode_time;
        self.in_flight.push_back(flight);
    }

    /// `None` if no fence was on its way.
    pub fn echoed(&mut self, now: Instant) -> Option<Delivery> {
        let flight = self.in_flight.pop_front()?;
        Some(self.measure(flight, now, true))
    }

    /// For a viewer that waits for each update before it asks for the next. Its link's round trip is
    /// no idle time, since nothing that we do could fill it.
    pub fn asked_again(&mut self, flight: Flight, now: Instant) -> Delivery {
        self.measure(flight, now, false)
    }

    fn measure(&mut self, flight: Flight, now: Instant, is_continuous: bool) -> Delivery {
        let trip = now.saturating_duration_since(flight.sent());
        let shortest = *self.shortest_trip.insert(self.shortest_trip.unwrap_or(trip).min(trip));
        let earliest = flight.sent() + shortest;
        let free = self.acknowledged_at.replace(now).unwrap_or(earliest);
        let busy = now.saturating_duration_since(earliest.max(free)).max(Duration::from_micros(1));
        let idle =
            if is_continuous { earliest } else { flight.sent() }.saturating_duration_since(free);
        if flight.bytes >= TELLING_BYTES {
            let expected = flight.bytes as f64 / self.capacity(Duration::from_secs(1));
            let most = self.carried.map_or(f64::INFINITY, |_| 4.0 * expected + PAUSE.as_secs_f64());
            let (bytes, seconds) = self.carried.unwrap_or_default();
            self.carried = Some((
                bytes * MEMORY + flight.bytes as f64,
                seconds * MEMORY + busy.as_secs_f64().min(most),
            ));
        }
        Delivery { flight, busy, idle }
    }
}
