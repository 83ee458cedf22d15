//! A page's session with a VNC server. Its input goes to the page's other WebSocket, which has the connection.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use anyhow::{Result, anyhow};
use axum::extract::ws::WebSocket;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::input::Input;
use crate::gateway::access::Visit;
use crate::gateway::store::Right;
use crate::limits::{MAX_QUEUED_MESSAGES, TYPING_REPORT_GAP, VNC_TYPE_DELAY};
use crate::sync::lock;
use crate::viewer::{Event, Link, Request};

/// The visitor, the machine, and the number that the page has chosen.
type Key = (String, String, u32);

/// The sessions that are open, each with the way to tell it of a new connection.
#[derive(Default)]
pub struct Pages(Mutex<HashMap<Key, mpsc::Sender<mpsc::Sender<Input>>>>);

fn key(visit: &Visit, page: u32) -> Key {
    (visit.visitor.name.clone(), visit.machine.clone(), page)
}

impl Pages {
    /// From now on, the session's input comes out of this. A watcher's has none.
    pub fn take_input(&self, visit: &Visit, page: u32) -> Option<mpsc::Receiver<Input>> {
        let (sender, input) = mpsc::channel(MAX_QUEUED_MESSAGES);
        lock(&self.0).get(&key(visit, page))?.try_send(sender).ok().map(|()| input)
    }

    fn open(&self, visit: &Visit, page: u32) -> mpsc::Receiver<mpsc::Sender<Input>> {
        let ((sender, connections), mut pages) = (mpsc::channel(1), lock(&self.0));
        pages.retain(|_, session| !session.is_closed());
        pages.insert(key(visit, page), sender);
        connections
    }
}

pub async fn run(socket: WebSocket, visit: Visit, page: u32) -> Result<()> {
    let ((events, events_out), (requests, requests_out)) =
        (mpsc::channel(1), mpsc::channel(MAX_QUEUED_MESSAGES));
    let connections = visit.gateway.pages.open(&visit, page);
    let handle = |request| match visit.right {
        Right::Control => {
            requests.try_send(request).map_err(|_| anyhow!("the server takes no input"))
        }
        Right::Watch => Ok(()),
    };
    let serve = async {
        events.send(Event::Layout { name: "any".into(), characters: None }).await?;
        events.send(Event::About(super::about(&visit))).await?;
        Session { events, server: None, paste: None }.run(requests_out, connections).await
    };
    tokio::select! {
        outcome = Link::run(socket, events_out, handle) => outcome,
        outcome = serve => outcome,
    }
}

struct Session {
    events: mpsc::Sender<Event>,
    server: Option<mpsc::Sender<Input>>,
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
    async fn run(
        mut self,
        mut requests: mpsc::Receiver<Request>,
        mut connections: mpsc::Receiver<mpsc::Sender<Input>>,
    ) -> Result<()> {
        loop {
            let due = self.paste.as_ref().map(|paste| paste.next);
            tokio::select! {
                biased;
                server = connections.recv() => match server {
                    Some(server) => self.server = Some(server),
                    // The page has opened another session.
                    None => return Ok(()),
                },
                Some(request) = requests.recv() => self.handle(request).await?,
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => self.type_next().await?,
            }
        }
    }

    async fn handle(&mut self, request: Request) -> Result<()> {
        let input = match request {
            Request::Key { scancode, down, character } => Input::Key { scancode, down, character },
            Request::Text { text } => Input::Text(text),
            Request::Point { x, y, buttons, .. } => Input::Pointer { x, y, buttons },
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
        let Some(server) = &self.server else { return false };
        server.send(input).await.is_ok()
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
