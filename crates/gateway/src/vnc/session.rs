//! A page's session with a VNC server. It logs in, and hands the connection to the page's other
//! WebSocket, to which it then sends the page's input.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Result, anyhow};
use axum::extract::ws::WebSocket;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use virtgpud_base::sync::lock;
use virtgpud_net::limits::LOGIN_DEADLINE;
use virtgpud_viewer::limits::{MAX_QUEUED_MESSAGES, TYPING_REPORT_GAP};
use virtgpud_viewer::{Event, Link, Request};

use super::handshake::Connection;
use super::input::{Input, us_characters};
use super::{FailureKind, Workstation, pictures};
use crate::access::Visit;
use crate::limits::VNC_TYPE_DELAY;
use crate::store::Right;

/// The visitor, the machine, and the number that the page has chosen.
type Key = (String, String, u32);
/// A connection, and its session's input. A watcher's has none.
type Handover = (Connection, mpsc::Receiver<Input>);
/// The session holds this, so a connection that is never taken ends with it.
type Offer = Mutex<Option<Handover>>;

/// The connections that wait for their page's other WebSocket.
#[derive(Default)]
pub struct Pages(Mutex<HashMap<Key, Weak<Offer>>>);

fn key(visit: &Visit, page: u32) -> Key {
    (visit.visitor.name.clone(), visit.machine.clone(), page)
}

impl Pages {
    pub fn take(&self, visit: &Visit, page: u32) -> Option<Handover> {
        let offer = lock(&self.0).remove(&key(visit, page))?.upgrade()?;
        lock(&offer).take()
    }

    fn offer(&self, visit: &Visit, page: u32, handover: Handover) -> Arc<Offer> {
        let offer = Arc::new(Mutex::new(Some(handover)));
        let mut pages = lock(&self.0);
        pages.retain(|_, offer| offer.strong_count() > 0);
        pages.insert(key(visit, page), Arc::downgrade(&offer));
        offer
    }
}

pub async fn run(
    socket: WebSocket,
    workstation: Arc<Workstation>,
    visit: Visit,
    page: u32,
) -> Result<()> {
    let (events, events_out) = mpsc::channel(1);
    let (requests, requests_out) = mpsc::channel(MAX_QUEUED_MESSAGES);
    let handle = |request| match visit.right {
        Right::Control => {
            requests.try_send(request).map_err(|_| anyhow!("the server takes no input"))
        }
        Right::Watch => Ok(()),
    };
    let serve = async {
        let connection =
            match workstation.log_in(&pictures::encodings(visit.right), LOGIN_DEADLINE).await {
                Ok(connection) => connection,
                Err(failure) => {
                    let problem = format!("cannot reach the machine: {}", failure.reason);
                    let is_final = failure.kind != FailureKind::Unreachable;
                    events.send(Event::Failed { problem, is_final }).await?;
                    // The page hangs up once it has read that.
                    return std::future::pending().await;
                }
            };
        let is_qemu = connection.is_qemu;
        let (server, input) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let _offer = visit.gateway.pages.offer(&visit, page, (connection, input));
        let layout = match is_qemu {
            true => Event::Layout { name: "us".into(), characters: Some(us_characters()) },
            false => Event::Layout { name: "any".into(), characters: None },
        };
        events.send(layout).await?;
        events.send(Event::About(super::about(&visit, is_qemu))).await?;
        Session { events, server, paste: None }.run(requests_out).await
    };
    tokio::select! {
        outcome = Link::run(socket, events_out, handle) => outcome,
        outcome = serve => outcome,
    }
}

struct Session {
    events: mpsc::Sender<Event>,
    server: mpsc::Sender<Input>,
    paste: Option<Paste>,
}

/// A text that is being typed.
struct Paste {
    rest: VecDeque<char>,
    count: usize,
    next: Instant,
    reported: Instant,
}

impl Session {
    async fn run(mut self, mut requests: mpsc::Receiver<Request>) -> Result<()> {
        loop {
            let due = self.paste.as_ref().map(|paste| paste.next);
            tokio::select! {
                biased;
                request = requests.recv() => match request {
                    Some(request) => self.handle(request).await?,
                    None => return Ok(()),
                },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => self.type_next().await?,
            }
        }
    }

    async fn handle(&mut self, request: Request) -> Result<()> {
        let input = match request {
            Request::Key { scancode, down, character } => Input::Key { scancode, down, character },
            Request::Text { text } => Input::Text(text),
            // RFB's message has no bit for the Forward button.
            Request::Point { x, y, buttons, .. } => Input::Pointer { x, y, buttons: buttons as u8 },
            Request::Type { text, .. } => {
                let (rest, now) = (text.chars().collect(), Instant::now());
                self.paste = Some(Paste { rest, count: 0, next: now, reported: now });
                return Ok(());
            }
            Request::StopTyping | Request::Recall { .. } => return self.end_paste(None).await,
            Request::Slide { .. } | Request::Power { .. } => return Ok(()),
        };
        self.send(input).await;
        Ok(())
    }

    /// Returns whether there is a connection.
    async fn send(&self, input: Input) -> bool {
        self.server.send(input).await.is_ok()
    }

    async fn type_next(&mut self) -> Result<()> {
        let Some(character) = self.paste.as_mut().and_then(|paste| paste.rest.pop_front()) else {
            return self.end_paste(None).await;
        };
        if !self.send(Input::Text(character.into())).await {
            return self.end_paste(Some("the VNC server has gone".into())).await;
        }
        let Some(paste) = &mut self.paste else { return Ok(()) };
        (paste.count, paste.next) = (paste.count + 1, Instant::now() + VNC_TYPE_DELAY);
        if paste.reported.elapsed() > TYPING_REPORT_GAP {
            paste.reported = Instant::now();
            self.events.send(Event::Typing { count: paste.count }).await?;
        }
        Ok(())
    }

    async fn end_paste(&mut self, problem: Option<String>) -> Result<()> {
        let count = self.paste.take().map(|paste| paste.count);
        Ok(self.events.send(Event::Typed { count, problem }).await?)
    }
}
