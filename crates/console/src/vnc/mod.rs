//! The VNC server (RFB 3.3 to 3.8, RFC 6143 and the community's extensions).
//!
//! After the handshake (`security`), each viewer has two halves. `controls` reads its messages and
//! works the input devices; `viewer` writes its updates. `plan` decides what an update holds,
//! `encode` how it is coded, `pacing` when it may go, and `quality` how much it may lose. `clipboard`
//! and `sound` make messages of their own, which go between updates.

mod clipboard;
mod controls;
mod damage;
mod encode;
mod message;
mod no_signal;
mod pacing;
mod plan;
mod quality;
mod roster;
mod scroll;
mod security;
mod sound;
mod viewer;
mod wire;
mod workers;

use std::io::{self, ErrorKind};
use std::sync::Arc;

use log::{debug, info, warn};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use virtgpud_control::ViewerStatus;
use virtgpud_ipc::console::{Options, Paste};
use virtgpud_net::limits::LOGIN_DEADLINE;
use virtgpud_net::{Limiter, Listener, Peer, Permit, Stream};
use virtgpud_viewer::limits::MAX_QUEUED_MESSAGES;

use self::controls::Subscriptions;
use self::roster::Roster;
pub use self::security::{Password, Security};
use self::viewer::Viewer;
use self::workers::Workers;
use super::credentials::Credentials;
use super::gate::Gate;
use super::guest::Guest;
use crate::limits::{MAX_HANDSHAKES, MAX_HANDSHAKES_PER_HOST};

/// What one viewer has come for.
#[derive(Clone, Copy, Default)]
pub struct Seat {
    pub head: usize,
    pub view_only: bool,
}

pub struct Server {
    guest: Guest,
    gate: Gate,
    handshakes: Arc<Limiter>,
    roster: Arc<Roster>,
    /// The title of viewers' windows.
    name: String,
    view_only: bool,
    paste: Paste,
    workers: Workers,
    jpegs: Arc<encode::SharedJpegs>,
    scrolls: Arc<plan::SharedScrolls>,
}

impl Server {
    pub fn new(guest: Guest, options: &Options, cores: usize) -> io::Result<Self> {
        Ok(Self {
            guest,
            gate: Gate::default(),
            handshakes: Limiter::new(MAX_HANDSHAKES, MAX_HANDSHAKES_PER_HOST),
            roster: Arc::default(),
            name: options.title().into(),
            view_only: options.view_only,
            paste: options.paste,
            workers: Workers::new(cores)?,
            jpegs: Arc::default(),
            scrolls: Arc::default(),
        })
    }

    pub fn viewers(&self) -> Vec<ViewerStatus> {
        self.roster.list()
    }

    /// A place for a connection that has not logged in yet, if there is one.
    pub fn admit(&self, peer: Peer, has_descriptors: bool) -> Option<Permit> {
        self.handshakes.admit(peer, has_descriptors)
    }

    pub async fn listen(
        self: Arc<Self>,
        listener: Listener,
        head: usize,
        credentials: Arc<Credentials>,
    ) -> io::Result<()> {
        loop {
            let (stream, peer) = listener.accept().await;
            if let Some(pass) = self.admit(peer, listener.has_room()) {
                let (server, security) = (self.clone(), credentials.security());
                let seat = Seat { head, view_only: self.view_only };
                tokio::spawn(
                    async move { server.serve(stream, peer, seat, &security, pass).await },
                );
            }
        }
    }

    /// Serves one viewer to the end. `pass` is given up once it has logged in.
    pub async fn serve(
        &self,
        stream: Stream,
        peer: Peer,
        seat @ Seat { head, view_only }: Seat,
        security: &Security,
        pass: Permit,
    ) {
        let login = timeout(LOGIN_DEADLINE, security::handshake(stream, peer, security, self));
        let Some(login) = pass.hold_during(login).await else { return };
        let outcome = async {
            let (stream, entry) =
                login.map_err(|_| io::Error::other("it took too long to log in"))??;
            info!("viewer {} has connected to head {head}, from {peer}", entry.id());
            entry.update(|status| status.head = head);
            let (reader, writer) = tokio::io::split(stream);
            let (requests, inbox) = mpsc::channel(MAX_QUEUED_MESSAGES);
            let ((publisher, subscriptions), (extras, outbox)) =
                (watch::channel(Subscriptions::default()), mpsc::channel(1));
            let outcome = tokio::select! {
                outcome = controls::run(self, entry.id(), seat, reader, requests, publisher) => outcome,
                outcome = Viewer::run(self, seat, writer, inbox, outbox, &entry) => outcome,
                Err(error) = clipboard::run(self, subscriptions.clone(), &extras), if !view_only => Err(error),
                Err(error) = sound::run(self, subscriptions, &extras) => Err(error),
            };
            info!("viewer {} has left", entry.id());
            if self.roster.len() == 1 {
                virtgpud_base::sys::trim_heap();
            }
            outcome
        };
        match outcome.await {
            Ok(()) => {}
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
                ) =>
            {
                debug!("{peer} has hung up: {error}");
            }
            Err(error) => warn!("closed the connection from {peer}: {error}"),
        }
    }
}

/// Queues a message that is no part of the picture.
async fn send(out: &mpsc::Sender<Vec<u8>>, message: Vec<u8>) -> io::Result<()> {
    out.send(message).await.map_err(|_| ErrorKind::BrokenPipe.into())
}

/// A viewer has broken the protocol.
fn malformed(what: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.into())
}
