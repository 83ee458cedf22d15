//! A page's session with a VNC server. It logs in, and hands the connection to the page's other
//! WebSocket, to which it then sends the page's input.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Result, bail};
use axum::extract::ws::WebSocket;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TrySendError;
use tokio::time::sleep;
use virtgpud_base::sync::lock;
use virtgpud_net::limits::LOGIN_DEADLINE;
use virtgpud_viewer::limits::MAX_QUEUED_MESSAGES;
use virtgpud_viewer::{About, Event, Progress, Request, Typist, run_session};

use super::handshake::Connection;
use super::input::{Input, us_characters};
use super::login::{Client, FailureKind};
use super::pictures;
use crate::access::Visit;
use crate::limits::VNC_TYPE_DELAY;
use crate::store::Right;

/// Identifies a page: its visitor, its machine, and the number that it has chosen.
type Key = (String, String, u32);
/// A connection, and the input for it from its page's session. A watcher's session sends none.
type Handover = (Connection, mpsc::Receiver<Input>);
/// A handover until it is taken. The session owns this, so a connection that is never taken ends
/// with the session.
type Offer = Mutex<Option<Handover>>;

/// The connections that wait for their page's other WebSocket.
#[derive(Default)]
pub struct Pages(Mutex<HashMap<Key, Weak<Offer>>>);

fn key(visit: &Visit, page: u32) -> Key {
    (visit.visitor.name.clone(), visit.machine.clone(), page)
}

impl Pages {
    /// Takes the connection that this page's session has made. That works only once.
    pub fn take(&self, visit: &Visit, page: u32) -> Option<Handover> {
        let offer = lock(&self.0).remove(&key(visit, page))?.upgrade()?;
        lock(&offer).take()
    }

    /// Makes a connection available to [`Self::take`], for as long as the result is kept.
    fn offer(&self, visit: &Visit, page: u32, handover: Handover) -> Arc<Offer> {
        let offer = Arc::new(Mutex::new(Some(handover)));
        let mut pages = lock(&self.0);
        pages.retain(|_, offer| offer.strong_count() > 0);
        pages.insert(key(visit, page), Arc::downgrade(&offer));
        offer
    }
}

/// Serves the session of the page that has chosen the number `page`, until it leaves.
pub async fn run(socket: WebSocket, client: &Client, visit: Visit, page: u32) -> Result<()> {
    let (event_sender, events) = mpsc::channel(1);
    // Half of the queue is for a paste, and half is kept free of it.
    let (input_sender, input) = mpsc::channel(2 * MAX_QUEUED_MESSAGES);
    // Each session has a connection of its own, so there is no earlier paste to recall.
    let typist = Typist::new(Arc::default(), event_sender.clone());
    let mut controls = Controls { server: input_sender, typist };
    let handle = |request| match visit.right {
        Right::Control => controls.handle(request),
        Right::Watch => Ok(()),
    };
    let connect = async {
        let _offer = connect(client, &visit, page, input, &event_sender).await?;
        // It is for the page to hang up, even after a failure, which it must first read.
        std::future::pending().await
    };
    tokio::select! {
        outcome = run_session(socket, events, handle) => outcome,
        outcome = connect => outcome,
    }
}

/// Logs in, offers the connection to the page's other WebSocket, and tells the page how that went.
async fn connect(
    client: &Client,
    visit: &Visit,
    page: u32,
    input: mpsc::Receiver<Input>,
    events: &mpsc::Sender<Event>,
) -> Result<Option<Arc<Offer>>> {
    let connection = match client.log_in(&pictures::encodings(visit.right), LOGIN_DEADLINE).await {
        Ok(connection) => connection,
        Err(failure) => {
            let problem = format!("cannot reach the machine: {}", failure.reason);
            let is_final = failure.kind != FailureKind::Unreachable;
            events.send(Event::Failed { problem, is_final }).await?;
            return Ok(None);
        }
    };
    let is_qemu = connection.is_qemu;
    let offer = visit.gateway.pages.offer(visit, page, (connection, input));
    let layout = if is_qemu {
        Event::Layout { name: "us".into(), characters: Some(us_characters()) }
    } else {
        Event::Layout { name: "any".into(), characters: None }
    };
    events.send(layout).await?;
    events.send(Event::About(about(visit, is_qemu))).await?;
    Ok(Some(offer))
}

/// What the page is told of a VNC server.
pub fn about(visit: &Visit, is_qemu: bool) -> About {
    About {
        name: visit.machine.clone(),
        renderer: "VNC".into(),
        heads: 1,
        places: vec![Some((0, 0))],
        view_only: visit.right == Right::Watch,
        has_keyboard: true,
        to_guest: true,
        takes_characters: !is_qemu,
        takes_repeats: true,
        ..About::default()
    }
}

/// Carries out the requests of a page that has control.
struct Controls {
    server: mpsc::Sender<Input>,
    typist: Typist,
}

impl Controls {
    fn handle(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Key { scancode, down, character } => {
                self.send(Input::Key { scancode, down, character })?;
            }
            Request::Text { text } => self.send(Input::Text(text))?,
            // RFB's message has no bit for the Forward button.
            Request::Point { x, y, buttons, .. } => {
                self.send(Input::Pointer { x, y, buttons: buttons as u8 })?;
            }
            Request::Type { id, text } => {
                let server = self.server.clone();
                self.typist.start(id, |progress| type_text(server, text, progress));
            }
            Request::StopTyping => self.typist.stop(),
            Request::Recall { id } => self.typist.report(id),
            Request::Slide { .. }
            | Request::Pen { .. }
            | Request::Touch { .. }
            | Request::Gamepad { .. }
            | Request::Power { .. } => {}
        }
        Ok(())
    }

    /// Fails if the server has stopped reading. Input for a connection that has ended is dropped.
    fn send(&self, input: Input) -> Result<()> {
        if let Err(TrySendError::Full(_)) = self.server.try_send(input) {
            bail!("the server takes no input");
        }
        Ok(())
    }
}

async fn type_text(
    server: mpsc::Sender<Input>,
    text: String,
    progress: Progress,
) -> Result<(), String> {
    const GONE: &str = "the VNC server has gone";
    for character in text.chars() {
        // Waiting for this much room leaves some for the keys and the pointer.
        drop(server.reserve_many(MAX_QUEUED_MESSAGES).await.map_err(|_| GONE)?);
        server.send(Input::Text(character.into())).await.map_err(|_| GONE)?;
        progress.count_character();
        sleep(VNC_TYPE_DELAY).await;
    }
    Ok(())
}
