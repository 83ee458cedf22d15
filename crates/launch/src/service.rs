//! The socket on which a launcher serves `exec`, `shell`, `log`, `list`, `reset` and `stop`.
//!
//! It is not part of the control API, since the console faces the network and this gives root in a
//! guest that can write to the working folder. A client sends one letter, a [`Verb`].

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use virtgpud_base::limits::ACCEPT_RETRY;

use super::executor_link::ExecutorLink;
use super::guest_log::GuestLog;
use super::registry::Entry;

pub const SOCKET: &str = "virtgpud-guest.sock";
const NO_RESET: &str = "only a guest of `start` can be reset, and only once that has returned";

/// What a client wants of the launcher.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Verb {
    /// The executor's messages follow.
    Exec = b'x',
    /// Answered with a [`Description`].
    Describe = b'd',
    /// Answered with the guest's log.
    Log = b'l',
    /// Answered with a [`Reply`], once the new guest is ready.
    Reset = b'r',
    /// Answered with a [`Reply`], and closed when the launcher has ended.
    Stop = b's',
}

/// What a launcher says about its guest.
#[derive(Serialize, Deserialize)]
pub struct Description {
    /// The launcher's process.
    pub pid: u32,
    /// When the guest was started, in seconds since 1970.
    pub started: u64,
    /// The backend's control socket.
    pub control: String,
    /// The guest's working folder.
    pub folder: String,
}

/// What went wrong: in a reset, or in the guest's life and while it was stopped.
pub type Reply = Option<String>;

async fn send_reply(mut client: UnixStream, reply: &Reply) {
    let _ = client.write_all(&serde_json::to_vec(reply).unwrap_or_default()).await;
}

/// A client that waits for a reset.
pub struct ResetRequest(UnixStream);

impl ResetRequest {
    pub async fn answer<T>(self, outcome: &Result<T>) {
        send_reply(self.0, &outcome.as_ref().err().map(|error| format!("{error:#}"))).await;
    }
}

pub struct Service {
    accepting: JoinHandle<()>,
    /// The clients that have asked for the end.
    stop_requests: mpsc::UnboundedReceiver<UnixStream>,
    stoppers: Vec<UnixStream>,
    /// Resets are refused until someone takes them from here.
    resets: Arc<OnceLock<mpsc::UnboundedSender<ResetRequest>>>,
    _entry: Entry,
}

struct Answers {
    link: Arc<ExecutorLink>,
    log: Arc<GuestLog>,
    description: Vec<u8>,
    stop_requests: mpsc::UnboundedSender<UnixStream>,
    resets: Arc<OnceLock<mpsc::UnboundedSender<ResetRequest>>>,
}

impl Service {
    /// Listens on `socket`, and lets clients find that from the backend's `controls`.
    pub fn start(
        socket: PathBuf,
        controls: &[PathBuf],
        folder: &Path,
        link: Arc<ExecutorLink>,
        log: Arc<GuestLog>,
    ) -> Result<Self> {
        let listener = UnixListener::bind(&socket)?;
        let description = serde_json::to_vec(&Description {
            pid: std::process::id(),
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            control: folder.join(&controls[0]).display().to_string(),
            folder: folder.display().to_string(),
        })?;
        let (requests, stop_requests) = mpsc::unbounded_channel();
        let resets = Arc::<OnceLock<_>>::default();
        let answers = Arc::new(Answers {
            link,
            log,
            description,
            stop_requests: requests,
            resets: resets.clone(),
        });
        let accepting = tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => drop(tokio::spawn(answers.clone().serve(client))),
                    Err(_) => sleep(ACCEPT_RETRY).await,
                }
            }
        });
        let _entry = Entry::add(socket, controls)?;
        Ok(Self { accepting, stop_requests, stoppers: Vec::new(), resets, _entry })
    }

    /// The requests for a reset, which are refused before the first call.
    pub fn accept_resets(&self) -> mpsc::UnboundedReceiver<ResetRequest> {
        let (sender, requests) = mpsc::unbounded_channel();
        let _ = self.resets.set(sender);
        requests
    }

    pub async fn stop_requested(&mut self) {
        match self.stop_requests.recv().await {
            Some(client) => self.stoppers.push(client),
            None => std::future::pending().await,
        }
    }

    /// Stops listening, and answers the clients that have asked for the guest's end. Call it last,
    /// since `virtgpud stop` returns at that answer.
    pub async fn end(self, reply: Reply) {
        let Self { accepting, mut stop_requests, mut stoppers, _entry, .. } = self;
        accepting.abort();
        drop(_entry);
        stoppers.extend(std::iter::from_fn(|| stop_requests.try_recv().ok()));
        for client in stoppers {
            send_reply(client, &reply).await;
        }
    }
}

impl Answers {
    async fn serve(self: Arc<Self>, mut client: UnixStream) -> io::Result<()> {
        let letter = client.read_u8().await?;
        let verbs = [Verb::Exec, Verb::Describe, Verb::Log, Verb::Reset, Verb::Stop];
        match verbs.into_iter().find(|&verb| verb as u8 == letter) {
            Some(Verb::Exec) => self.link.clone().relay(client).await,
            Some(Verb::Describe) => client.write_all(&self.description).await?,
            Some(Verb::Log) => client.write_all(&self.log.contents()).await?,
            Some(Verb::Reset) => match self.resets.get() {
                Some(resets) => drop(resets.send(ResetRequest(client))),
                None => send_reply(client, &Some(NO_RESET.into())).await,
            },
            Some(Verb::Stop) => drop(self.stop_requests.send(client)),
            None => {}
        }
        Ok(())
    }
}
