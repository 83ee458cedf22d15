//! The VNC server (RFB 3.3 to 3.8, RFC 6143 and the community's extensions).
//!
//! After the handshake (`security`), each viewer has two halves. `controls` reads its messages and
//! works the input devices; `viewer` writes its updates. `damage` decides what an update holds,
//! `encode` how it is coded, and `pacing` when it may go.

mod controls;
mod damage;
mod encode;
mod message;
mod no_signal;
mod pacing;
mod pixel;
mod roster;
mod scroll;
mod security;
mod viewer;
mod wire;

use std::io::{self, ErrorKind};
use std::sync::Arc;

use log::{debug, info, warn};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

pub use self::controls::Paste;
pub use self::roster::{Roster, ViewerStatus};
pub use self::security::{Password, Security};
use self::viewer::Viewer;
use crate::display::{Hub, Monitors, Resize};
use crate::input::Input;
use crate::limits::{LOGIN_DEADLINE, MAX_QUEUED_MESSAGES};
use crate::net::{Gate, Listener, Peer, Stream};

pub struct Server {
    pub hub: Arc<Hub>,
    pub monitors: Arc<Monitors>,
    pub resize: Arc<dyn Resize>,
    pub input: Arc<Input>,
    pub gate: Arc<Gate>,
    pub roster: Arc<Roster>,
    /// The title of viewers' windows.
    pub name: String,
    pub view_only: bool,
    pub paste: Paste,
    /// One permit for each core, so that many viewers do not crowd out the guest.
    pub encoders: Semaphore,
    pub jpegs: Arc<encode::SharedJpegs>,
}

impl Server {
    pub async fn listen(
        self: Arc<Self>,
        listener: Listener,
        head: usize,
        security: Arc<Security>,
    ) -> io::Result<()> {
        loop {
            let (stream, peer) = listener.accept().await;
            if let Some(pass) = self.gate.admit(peer) {
                let (server, security) = (self.clone(), security.clone());
                tokio::spawn(
                    async move { server.serve(stream, peer, head, &security, pass).await },
                );
            }
        }
    }

    /// Serves one viewer to the end. `pass` is dropped once it has logged in.
    pub async fn serve(
        &self,
        stream: Stream,
        peer: Peer,
        head: usize,
        security: &Security,
        pass: impl Send,
    ) {
        let login =
            timeout(LOGIN_DEADLINE, security::handshake(stream, peer, security, self)).await;
        drop(pass);
        let outcome = async {
            let (stream, entry) =
                login.map_err(|_| io::Error::other("it took too long to log in"))??;
            info!("viewer {} has connected to head {head}, from {peer}", entry.id());
            entry.update(|status| status.head = head);
            let (reader, writer) = tokio::io::split(stream);
            let (requests, inbox) = mpsc::channel(MAX_QUEUED_MESSAGES);
            let outcome = tokio::select! {
                outcome = controls::run(self, head, reader, requests) => outcome,
                outcome = Viewer::run(self, head, writer, inbox, &entry) => outcome,
            };
            info!("viewer {} has left", entry.id());
            if self.roster.len() == 1 {
                crate::sys::trim_heap();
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

/// A viewer has broken the protocol.
fn malformed(what: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.into())
}
