//! A page's WebSocket for all but pictures and sound: input one way, and news of the VM the other.
//!
//! It carries little, so its silence means a dead link even where a picture takes long. TCP would
//! deliver what was typed into such a link whenever that came back. So the server pings, and takes
//! input only while the page's answers, which travel in order with it, are fresh.

mod controls;
mod message;
mod pastes;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Extension;
use axum::extract::ws::{Message, WebSocket};
use axum::extract::{State, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use log::{debug, warn};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout_at};

use self::controls::Controls;
use self::message::Event;
pub use self::pastes::Pastes;
use super::{Server, socket};
use crate::limits::{CLIPBOARD_GAP, MAX_TEXT_BYTES, PAGE_BEAT, PAGE_SILENCE};
use crate::net::Peer;

pub async fn serve(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    upgrade: WebSocketUpgrade,
) -> Result<Response, (StatusCode, &'static str)> {
    let place = server.sessions.clone().try_acquire_owned();
    let place = place.map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "too many pages are open"))?;
    let upgrade = socket::limit(upgrade, MAX_TEXT_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        let (session, (sink, messages)) = (Session::new(server), socket.split());
        let (page, events) = mpsc::channel(1);
        tokio::select! {
            outcome = session.read(messages, page.clone()) => if let Err(error) = outcome {
                warn!("closed the page of {peer}: {error:#}");
            },
            Err(error) = session.write(sink, events) => debug!("{peer} has hung up: {error}"),
            Err(error) = session.describe(&page) => warn!("closed the page of {peer}: {error}"),
            Err(_) = session.announce_copies(&page) => {}
        }
        drop(place);
    }))
}

struct Session {
    server: Arc<Server>,
    /// A ping holds the milliseconds since this.
    start: Instant,
    round_trip: watch::Sender<Option<Duration>>,
}

impl Session {
    fn new(server: Arc<Server>) -> Self {
        Self { server, start: Instant::now(), round_trip: watch::Sender::default() }
    }

    async fn read(
        &self,
        mut messages: SplitStream<WebSocket>,
        page: mpsc::Sender<Event>,
    ) -> Result<()> {
        let (mut controls, mut answered) = (Controls::new(self.server.clone(), page), self.start);
        loop {
            let message = timeout_at(answered + PAGE_SILENCE, messages.next()).await;
            // A message that has waited, as it does while this process is stopped, wins against a timeout.
            match message.ok().filter(|_| answered.elapsed() < PAGE_SILENCE) {
                None => bail!("its link has been silent for {PAGE_SILENCE:?}"),
                Some(None | Some(Ok(Message::Close(_)))) => return Ok(()),
                Some(Some(message)) => match message? {
                    Message::Text(text) => controls
                        .handle(serde_json::from_str(&text).context("its message is malformed")?),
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

    async fn describe(&self, page: &mpsc::Sender<Event>) -> Result<()> {
        let (input, mut known) = (&self.server.guest.input, None);
        let (name, characters) = (input.layout_name().to_string(), input.characters());
        page.send(Event::Layout { name, characters }).await?;
        loop {
            let about = self.server.about().await?;
            if known.replace(about.clone()).as_ref() != Some(&about) {
                page.send(Event::About(about)).await?;
            }
            sleep(PAGE_BEAT).await;
        }
    }

    /// Returns at once for a page that is told of none.
    async fn announce_copies(&self, page: &mpsc::Sender<Event>) -> Result<()> {
        if self.server.options.view_only {
            return Ok(());
        }
        let mut copies = self.server.guest.agent.guest_copies();
        loop {
            page.send(Event::Copied { types: copies.next().await }).await?;
            sleep(CLIPBOARD_GAP).await;
        }
    }
}
