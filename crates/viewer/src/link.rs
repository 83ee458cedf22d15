//! A page's WebSocket for all but pictures and sound: input one way, and news of the machine the other.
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

pub struct Link {
    /// A ping holds the milliseconds since this.
    start: Instant,
    round_trip: watch::Sender<Option<Duration>>,
}

impl Link {
    /// Gives the page's requests to `handle`, and sends it `events`, until it leaves or is at fault.
    pub async fn run(
        socket: WebSocket,
        events: mpsc::Receiver<Event>,
        handle: impl FnMut(Request) -> Result<()>,
    ) -> Result<()> {
        let link = Self { start: Instant::now(), round_trip: watch::Sender::default() };
        let (sink, messages) = socket.split();
        tokio::select! {
            outcome = link.read(messages, handle) => outcome?,
            Err(error) = link.write(sink, events) => debug!("a page has hung up: {error}"),
        }
        Ok(())
    }

    async fn read(
        &self,
        mut messages: SplitStream<WebSocket>,
        mut handle: impl FnMut(Request) -> Result<()>,
    ) -> Result<()> {
        let mut answered = self.start;
        loop {
            let message = timeout_at(answered + PAGE_SILENCE, messages.next()).await;
            // A message that has waited, as it does while this process is stopped, wins against a timeout.
            match message.ok().filter(|_| answered.elapsed() < PAGE_SILENCE) {
                None => bail!("its link has been silent for {PAGE_SILENCE:?}"),
                Some(None | Some(Ok(Message::Close(_)))) => return Ok(()),
                Some(Some(message)) => match message? {
                    Message::Text(text) => {
                        handle(serde_json::from_str(&text).context("its message is malformed")?)?
                    }
                    Message::Binary(_) => bail!("it sent bytes, not JSON"),
                    Message::Pong(ping) => answered = self.time_of(&ping).unwrap_or(answered),
                    _ => {}
                },
            }
            // A page that never stops sending must not keep the others waiting.
            tokio::task::yield_now().await;
        }
    }

    /// When the ping with these bytes was sent. A client may also send pongs of its own.
    fn time_of(&self, ping: &[u8]) -> Option<Instant> {
        let sent = Duration::from_millis(u64::from_be_bytes(ping.try_into().ok()?));
        self.round_trip.send_replace(Some(self.start.elapsed().checked_sub(sent)?));
        Some(self.start + sent)
    }

    async fn write(
        &self,
        mut sink: SplitSink<WebSocket, Message>,
        mut events: mpsc::Receiver<Event>,
    ) -> Result<()> {
        let mut beats = interval(PAGE_BEAT);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let (event, ping) = tokio::select! {
                Some(event) = events.recv() => (event, None),
                _ = beats.tick() => {
                    // Scripts in a browser see no pings, so each has a message beside it.
                    let milliseconds = self.round_trip.borrow().map(|it| it.as_millis() as u64);
                    (Event::Beat { milliseconds }, Some(self.start.elapsed().as_millis() as u64))
                }
            };
            sink.feed(Message::text(serde_json::to_string(&event)?)).await?;
            if let Some(time) = ping {
                sink.feed(Message::Ping(time.to_be_bytes().to_vec().into())).await?;
            }
            sink.flush().await?;
        }
    }
}
