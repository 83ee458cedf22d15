//! Connecting to a VNC server, and holding back after a failure that would only come again.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::timeout;
use virtgpud_base::sync::lock;
use virtgpud_ipc::gateway::VncServer;
use virtgpud_net::tls::{Connector, Trust};

use super::handshake::{self, Connection, WrongSetting};
use crate::dial::{Server, reason};
use crate::limits::VNC_REFUSAL_AGE;

/// Makes the connections to one VNC server.
pub struct Client {
    settings: VncServer,
    server: Server,
    tls: Option<Connector>,
    last_failure: Mutex<Option<Failure>>,
}

/// Why a login has failed.
#[derive(Clone)]
pub struct Failure {
    pub kind: FailureKind,
    pub reason: String,
    time: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// There was no connection, so trying again troubles nobody.
    Unreachable,
    /// The server did not let us in, perhaps because its user has said no.
    Declined,
    /// The machine's entry does not fit the server. More tries would get the gateway's host shut out.
    WrongSetting,
    /// The link would not be encrypted, and the machine's entry does not allow that. The server is
    /// never tried.
    Unencrypted,
}

impl Failure {
    fn new(kind: FailureKind, reason: impl Into<String>) -> Self {
        Self { kind, reason: reason.into(), time: Instant::now() }
    }

    /// Whether the cause is the machine's entry in the config file.
    pub fn is_in_settings(&self) -> bool {
        matches!(self.kind, FailureKind::WrongSetting | FailureKind::Unencrypted)
    }

    /// Whether a login now must fail in the same way, without a connection.
    fn forbids_login(&self) -> bool {
        match self.kind {
            FailureKind::Unreachable | FailureKind::Declined => false,
            FailureKind::WrongSetting => self.time.elapsed() < VNC_REFUSAL_AGE,
            FailureKind::Unencrypted => true,
        }
    }
}

impl Client {
    /// Makes no connection. Fails if the certificates to trust cannot be used.
    pub fn new(settings: VncServer) -> Result<Self> {
        let server = match settings.address.strip_prefix("unix:") {
            Some(path) => Server::Unix(path.into()),
            None => Server::Tcp(settings.address.clone()),
        };
        let tls = settings.trust.as_ref().map(Trust::connector).transpose()?;
        let refusal = settings.check_encryption().err();
        let failure = refusal.map(|reason| Failure::new(FailureKind::Unencrypted, reason));
        Ok(Self { settings, server, tls, last_failure: Mutex::new(failure) })
    }

    /// Why the last login has failed, or why there can be none.
    pub fn last_failure(&self) -> Option<Failure> {
        lock(&self.last_failure).clone()
    }

    /// Connects and logs in, asking for `encodings`.
    ///
    /// `deadline` is for the handshake, during which the server may ask its user.
    pub async fn log_in(
        &self,
        encodings: &[i32],
        deadline: Duration,
    ) -> Result<Connection, Failure> {
        if let Some(failure) = self.last_failure()
            && failure.forbids_login()
        {
            return Err(failure);
        }
        let outcome = self.connect(encodings, deadline).await;
        *lock(&self.last_failure) = outcome.as_ref().err().cloned();
        outcome
    }

    async fn connect(&self, encodings: &[i32], deadline: Duration) -> Result<Connection, Failure> {
        let stream = match self.server.connect().await {
            Ok(stream) => stream,
            Err(cause) => return Err(Failure::new(FailureKind::Unreachable, reason(&cause))),
        };
        let handshake = handshake::run(stream, &self.settings, self.tls.as_ref(), encodings);
        match timeout(deadline, handshake).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(cause)) if cause.is::<WrongSetting>() => {
                Err(Failure::new(FailureKind::WrongSetting, reason(&cause)))
            }
            Ok(Err(cause)) => Err(Failure::new(FailureKind::Declined, reason(&cause))),
            Err(_) => Err(Failure::new(FailureKind::Declined, "it does not answer")),
        }
    }
}
