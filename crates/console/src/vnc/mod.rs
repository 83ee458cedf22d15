//! The VNC front end: RFB 3.3 to 3.8, as in RFC 6143 and the community's extensions.
//!
//! It only speaks the protocol. What a viewer may do comes from [`crate::session`], and its picture
//! from [`crate::stream`]. After the `handshake`, four parts serve a connection side by side:
//!
//! | Part | Job |
//! |---|---|
//! | `reader` | Parses the viewer's messages. Input goes to `controls`, and most else to the writer. |
//! | `writer` | Writes updates, and everything that goes between them |
//! | `clipboard`, `sound` | Make messages of their own, and queue them for the writer |

mod channels;
mod clipboard;
mod controls;
mod handshake;
mod message;
mod reader;
mod sound;
mod writer;

use std::io::{self, ErrorKind};
use std::sync::Arc;

use log::{debug, info, warn};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use virtgpud_net::limits::LOGIN_DEADLINE;
use virtgpud_net::{Listener, Permit, Stream};
use virtgpud_viewer::limits::MAX_QUEUED_MESSAGES;

use self::channels::{Outbox, Subscriptions};
pub use self::handshake::Applicant;
use crate::credentials::{Credentials, Security};
use crate::session::{Role, Session, Sessions};
use crate::stream::Streamer;

/// Serves RFB, on its own listeners and on any other byte stream that it is given.
pub struct Server {
    sessions: Arc<Sessions>,
    streamer: Arc<Streamer>,
}

impl Server {
    /// Makes a server that does not listen yet.
    pub fn new(sessions: Arc<Sessions>, streamer: Arc<Streamer>) -> Arc<Self> {
        Arc::new(Self { sessions, streamer })
    }

    /// Serves `head` to the viewers that connect to `listener`, forever.
    pub async fn listen(
        self: Arc<Self>,
        listener: Listener,
        head: usize,
        credentials: Arc<Credentials>,
    ) -> io::Result<()> {
        loop {
            let (stream, peer) = listener.accept().await;
            let Some(permit) = self.sessions.admit(peer, listener.has_room()) else { continue };
            let server = self.clone();
            let security = credentials.security();
            let applicant = Applicant { peer, head, role: Role::Operator };
            tokio::spawn(async move { server.serve(stream, applicant, &security, permit).await });
        }
    }

    /// Serves one connection to its end, and logs why it ended. `permit` comes from
    /// [`Sessions::admit`], and is given back once the viewer has logged in.
    pub async fn serve(
        &self,
        stream: Stream,
        applicant: Applicant,
        security: &Security,
        permit: Permit,
    ) {
        let Applicant { peer, head, .. } = applicant;
        let login = handshake::run(stream, applicant, security, &self.sessions);
        // A newer connection may take the permit away, which ends this one.
        let Some(login) = permit.hold_during(timeout(LOGIN_DEADLINE, login)).await else { return };
        let outcome = match login {
            Ok(Ok((stream, session))) => {
                info!("viewer {} has connected to head {head}, from {peer}", session.id());
                let outcome = self.serve_session(stream, &session).await;
                info!("viewer {} has left", session.id());
                outcome
            }
            Ok(Err(error)) => Err(error),
            Err(_) => Err(io::Error::other("it took too long to log in")),
        };
        match outcome {
            Ok(()) => {}
            Err(error) if is_hangup(&error) => debug!("{peer} has hung up: {error}"),
            Err(error) => warn!("closed the connection from {peer}: {error}"),
        }
    }

    /// Runs the four parts of a connection, until the reader or the writer ends or any of them fails.
    async fn serve_session(&self, stream: Stream, session: &Session) -> io::Result<()> {
        let (read_half, write_half) = tokio::io::split(stream);
        let (requests, inbox) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let (publisher, subscriptions) = watch::channel(Subscriptions::default());
        let (outbox, extras) = Outbox::new();
        let streamer = &self.streamer;
        let clipboard = async {
            let Ok(control) = session.rights.control() else { return Ok(()) };
            clipboard::run(control, streamer, subscriptions.clone(), &outbox).await
        };
        tokio::select! {
            outcome = reader::run(session, read_half, requests, publisher) => outcome,
            outcome = writer::run(session, streamer, write_half, inbox, extras) => outcome,
            Err(error) = clipboard => Err(error),
            Err(error) = sound::run(session.rights.view(), subscriptions.clone(), &outbox) => Err(error),
        }
    }
}

fn is_hangup(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}
