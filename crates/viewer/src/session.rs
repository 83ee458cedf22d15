//! A page's session: the WebSocket that carries its input one way, and news of the machine the other.
//!
//! It carries little, so its silence means a dead link even where a picture takes long. TCP would
//! deliver what was typed into such a link whenever that came back. So the server pings, and takes
//! input only while the page's answers, which travel in order with it, are fresh.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::extract::ws::{Message, WebSocket};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use log::debug;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout_at};

use super::{Event, Request};
use crate::limits::{PAGE_BEAT, PAGE_SILENCE};

/// Gives each of the page's requests to `handle`, and sends the page `events`, until it leaves.
///
/// Fails if the page breaks the protocol or falls silent, or if `handle` fails.
pub async fn run_session(
    socket: WebSocket,
    events: mpsc::Receiver<Event>,
    handle: impl FnMut(Request) -> Result<()>,
) -> Result<()> {
    let heartbeat = Heartbeat { start: Instant::now(), round_trip: watch::Sender::default() };
    let (sink, messages) = socket.split();
    tokio::select! {
        outcome = read(messages, &heartbeat, handle) => outcome?,
        Err(error) = write(sink, &heartbeat, events) => debug!("a page has hung up: {error}"),
    }
    Ok(())
}

/// The clock of one session's pings.
struct Heartbeat {
    /// The payload of a ping is the number of milliseconds since this.
    start: Instant,
    /// How long the last answered ping took.
    round_trip: watch::Sender<Option<Duration>>,
}

impl Heartbeat {
    fn ping(&self) -> Message {
        let milliseconds = self.start.elapsed().as_millis() as u64;
        Message::Ping(milliseconds.to_be_bytes().to_vec().into())
    }

    /// Notes the round trip, and returns when the ping with this payload was sent.
    ///
    /// Returns `None` if it cannot be one of our pings. A client may send pongs of its own.
    fn note_pong(&self, payload: &[u8]) -> Option<Instant> {
        let sent = Duration::from_millis(u64::from_be_bytes(payload.try_into().ok()?));
        let round_trip = self.start.elapsed().checked_sub(sent)?;
        self.round_trip.send_replace(Some(round_trip));
        Some(self.start + sent)
    }

    /// The event that goes with each ping, since scripts in a browser cannot see pings.
    fn beat(&self) -> Event {
        let round_trip = *self.round_trip.borrow();
        Event::Beat { milliseconds: round_trip.map(|time| time.as_millis() as u64) }
    }
}

async fn read(
    mut messages: SplitStream<WebSocket>,
    heartbeat: &Heartbeat,
    mut handle: impl FnMut(Request) -> Result<()>,
) -> Result<()> {
    // Input counts until this time, which each answered ping moves on.
    let mut deadline = heartbeat.start + PAGE_SILENCE;
    loop {
        let message = match timeout_at(deadline, messages.next()).await {
            // The clock is read again, because a message that is already waiting wins against the
            // timeout. That happens after this process has been stopped.
            Ok(message) if Instant::now() < deadline => message,
            _ => bail!("its link has been silent for {PAGE_SILENCE:?}"),
        };
        match message.transpose()? {
            None | Some(Message::Close(_)) => return Ok(()),
            Some(Message::Text(text)) => {
                handle(serde_json::from_str(&text).context("its message is malformed")?)?;
            }
            Some(Message::Binary(_)) => bail!("it sent bytes, not JSON"),
            Some(Message::Pong(payload)) => {
                if let Some(sent) = heartbeat.note_pong(&payload) {
                    deadline = sent + PAGE_SILENCE;
                }
            }
            Some(Message::Ping(_)) => {}
        }
        // A page that never stops sending must not keep the others waiting.
        tokio::task::yield_now().await;
    }
}

async fn write(
    mut sink: SplitSink<WebSocket, Message>,
    heartbeat: &Heartbeat,
    mut events: mpsc::Receiver<Event>,
) -> Result<()> {
    let mut beats = interval(PAGE_BEAT);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let (event, ping) = tokio::select! {
            Some(event) = events.recv() => (event, None),
            _ = beats.tick() => (heartbeat.beat(), Some(heartbeat.ping())),
        };
        sink.feed(Message::text(serde_json::to_string(&event)?)).await?;
        if let Some(ping) = ping {
            sink.feed(ping).await?;
        }
        sink.flush().await?;
    }
}
