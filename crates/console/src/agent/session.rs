//! The state of one running spice-vdagent, and the ways to send it messages and await its answers.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};
use virtgpud_base::sync::lock;

use super::AgentError;
use super::content::Content;
use super::message::Capabilities;
use crate::limits::AGENT_DEADLINE;

/// One run of the guest's agent, from when it announces its capabilities until it leaves.
pub struct Session {
    /// The queue of encoded messages for the agent.
    outbox: mpsc::Sender<Vec<u8>>,
    pub capabilities: Capabilities,
    /// Where the agent's answer goes, while a request for the guest's clipboard waits for one.
    pub pending_fetch: Mutex<Option<oneshot::Sender<Option<Content>>>>,
    /// The request for the clipboard that the agent has not answered yet. It outlives a caller that
    /// gives up, so that its answer is not taken for that of the next request.
    unanswered: tokio::sync::Mutex<Option<ClipboardRequest>>,
    /// The last content fetched from the guest, with the clipboard's serial number at that time. The
    /// lock is held throughout a request, since the agent's answers do not say which request they
    /// belong to.
    pub last_fetched: tokio::sync::Mutex<Option<(u64, Content)>>,
    /// Signals each request of the guest for our clipboard.
    pub guest_requests: watch::Sender<()>,
    /// Whether the guest has ever fetched our clipboard right after a grab, which is the message
    /// that says that we own it, without waiting for the keys of a paste. `None` until the first
    /// [`Agent::hand_over`](super::Agent::hand_over).
    pub fetches_at_once: Mutex<Option<bool>>,
    /// The latest status of each file transfer, by the transfer's id. A status is one of the `XFER_*`
    /// codes, or `None` until the agent has sent one.
    pub transfers: Mutex<HashMap<u32, watch::Sender<Option<u32>>>>,
}

/// A request for the guest's clipboard that has been sent.
struct ClipboardRequest {
    answer: oneshot::Receiver<Option<Content>>,
    deadline: Instant,
}

impl ClipboardRequest {
    async fn wait(&mut self) -> Result<Option<Content>, AgentError> {
        match timeout_at(self.deadline, &mut self.answer).await {
            Ok(answer) => answer.map_err(|_| AgentError::Left),
            Err(_) => Err(AgentError::Silent(AGENT_DEADLINE)),
        }
    }
}

impl Session {
    /// The session of an agent that has just announced `capabilities`.
    pub fn new(outbox: mpsc::Sender<Vec<u8>>, capabilities: Capabilities) -> Self {
        Self {
            outbox,
            capabilities,
            pending_fetch: Mutex::default(),
            unanswered: tokio::sync::Mutex::default(),
            last_fetched: tokio::sync::Mutex::default(),
            guest_requests: watch::Sender::default(),
            fetches_at_once: Mutex::default(),
            transfers: Mutex::default(),
        }
    }

    /// Sends a request for the guest's clipboard, and waits for the answer. The caller must hold
    /// the lock on `last_fetched`.
    pub async fn request_clipboard(&self, message: Vec<u8>) -> Result<Option<Content>, AgentError> {
        let mut unanswered = self.unanswered.lock().await;
        if let Some(abandoned) = &mut *unanswered {
            let _ = abandoned.wait().await;
            *unanswered = None;
        }
        let place_in_queue = self.outbox.reserve().await.map_err(|_| AgentError::Left)?;
        let (answer_sender, answer) = oneshot::channel();
        *lock(&self.pending_fetch) = Some(answer_sender);
        place_in_queue.send(message);
        let deadline = Instant::now() + AGENT_DEADLINE;
        let outcome = unanswered.insert(ClipboardRequest { answer, deadline }).wait().await;
        *unanswered = None;
        outcome
    }

    /// Queues a message for the agent. It waits while the queue is full.
    pub async fn send(&self, message: Vec<u8>) -> Result<(), AgentError> {
        self.outbox.send(message).await.map_err(|_| AgentError::Left)
    }
}

/// Waits up to [`AGENT_DEADLINE`] for an answer that the agent should give at once. `answer` yields
/// `None` if the agent has left.
pub async fn with_deadline<T>(answer: impl Future<Output = Option<T>>) -> Result<T, AgentError> {
    match timeout(AGENT_DEADLINE, answer).await {
        Ok(Some(value)) => Ok(value),
        Ok(None) => Err(AgentError::Left),
        Err(_) => Err(AgentError::Silent(AGENT_DEADLINE)),
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_answer_to_an_abandoned_request_is_not_given_to_the_next() {
        let (outbox, _sent) = mpsc::channel(2);
        let session = Session::new(outbox, Capabilities::default());
        let answer = |text: &str| {
            let waiting = lock(&session.pending_fetch).take().unwrap();
            let _ = waiting.send(Some(Content::text(text)));
        };
        assert!(session.request_clipboard(vec![1]).now_or_never().is_none());

        let mut second = pin!(session.request_clipboard(vec![2]));
        assert!(second.as_mut().now_or_never().is_none());
        answer("for the first");
        assert!(second.as_mut().now_or_never().is_none());
        answer("for the second");
        assert!(second.await.unwrap() == Some(Content::text("for the second")));
    }
}
