//! The state of one running agent, and the ways to ask it for something.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use virtgpud_base::sync::lock;

use super::AgentError;
use super::content::Content;
use super::message::Capabilities;
use crate::limits::AGENT_DEADLINE;

/// One agent, from its greeting until it leaves.
pub struct Session {
    outbox: mpsc::Sender<Vec<u8>>,
    pub capabilities: Capabilities,
    /// The caller that waits for the guest's clipboard.
    pub fetch: Mutex<Option<oneshot::Sender<Option<Content>>>>,
    /// The last content fetched from the guest, with the clipboard's serial at that time. The lock
    /// is held throughout a request, since the agent's answers name no request.
    pub fetched: tokio::sync::Mutex<Option<(u64, Content)>>,
    /// Changes when the guest asks for our clipboard.
    pub asked: watch::Sender<()>,
    /// Whether the guest has ever fetched our clipboard right after a grab, without waiting for the
    /// keys of a paste. `None` until the first hand-over.
    pub fetches_at_once: Mutex<Option<bool>>,
    /// The latest status of each file transfer.
    pub transfers: Mutex<HashMap<u32, watch::Sender<Option<u32>>>>,
}

impl Session {
    /// The session of an agent that has just announced `capabilities`.
    pub fn new(outbox: mpsc::Sender<Vec<u8>>, capabilities: Capabilities) -> Self {
        Self {
            outbox,
            capabilities,
            fetch: Mutex::default(),
            fetched: tokio::sync::Mutex::default(),
            asked: watch::Sender::default(),
            fetches_at_once: Mutex::default(),
            transfers: Mutex::default(),
        }
    }

    /// Sends a request for the guest's clipboard, and waits for the answer. The caller must hold
    /// the lock on `fetched`.
    pub async fn request(&self, message: Vec<u8>) -> Result<Option<Content>, AgentError> {
        let (waiting, answer) = oneshot::channel();
        *lock(&self.fetch) = Some(waiting);
        self.send(message).await?;
        promptly(async { answer.await.ok() }).await
    }

    /// Queues a message for the agent. It waits while the queue is full.
    pub async fn send(&self, message: Vec<u8>) -> Result<(), AgentError> {
        self.outbox.send(message).await.map_err(|_| AgentError::Left)
    }
}

/// Waits for something that the agent should do at once. `answer` gives `None` if the agent has
/// left.
pub async fn promptly<T>(answer: impl Future<Output = Option<T>>) -> Result<T, AgentError> {
    timeout(AGENT_DEADLINE, answer)
        .await
        .map_err(|_| AgentError::Silent(AGENT_DEADLINE))?
        .ok_or(AgentError::Left)
}
