//! The console's requests to the supervisor process, and its handling of the supervisor's events.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use virtgpud_base::sync::lock;
use virtgpud_control::Processes;
use virtgpud_control::requests::Rebind;
use virtgpud_ipc::console::{Event, Request};
use virtgpud_ipc::{AsyncReceiver, AsyncSender};

use super::calls::Calls;
use super::credentials::Credentials;

/// The console's end of its channel to the supervisor.
pub struct Supervisor {
    requests: AsyncSender<Request>,
    /// The callers of [`Self::processes`] that wait for an answer.
    calls: Calls<Processes>,
    /// It has one permit, since the supervisor takes one rebind at a time.
    rebind_turns: Arc<Semaphore>,
    rebind: Mutex<Option<PendingRebind>>,
}

/// A rebind that the supervisor has yet to answer. It keeps its turn even if its caller has left.
struct PendingRebind {
    caller: oneshot::Sender<Result<Duration, String>>,
    _turn: OwnedSemaphorePermit,
}

impl Supervisor {
    pub fn new(requests: AsyncSender<Request>) -> Self {
        let rebind_turns = Arc::new(Semaphore::new(1));
        Self { requests, calls: Calls::new("supervisor"), rebind_turns, rebind: Mutex::default() }
    }

    /// Asks the supervisor for the state of its children.
    pub async fn processes(&self) -> io::Result<Processes> {
        self.calls.call(|| self.requests.post(&Request::Processes)).await
    }

    /// Has the VM moved to another renderer. Returns how long its 3D has paused, or why it has not moved.
    pub async fn rebind(&self, request: Rebind) -> io::Result<Result<Duration, String>> {
        let turn = self.rebind_turns.clone().acquire_owned().await.map_err(io::Error::other)?;
        let (caller, answer) = oneshot::channel();
        *lock(&self.rebind) = Some(PendingRebind { caller, _turn: turn });
        self.requests.post(&Request::Rebind(request));
        answer.await.map_err(io::Error::other)
    }

    /// Handles the supervisor's events until the channel closes: new secrets, pings and answers.
    pub async fn listen(
        self: Arc<Self>,
        mut events: AsyncReceiver<Event>,
        credentials: Arc<Credentials>,
    ) -> io::Result<()> {
        loop {
            match events.receive().await? {
                Event::Secrets(secrets) => {
                    credentials.replace(secrets).map_err(io::Error::other)?
                }
                Event::Ping => self.requests.post(&Request::Pong),
                Event::Processes(processes) => self.calls.answer(processes),
                Event::Rebound(outcome) => {
                    if let Some(rebind) = lock(&self.rebind).take() {
                        let _ = rebind.caller.send(outcome);
                    }
                }
            }
        }
    }
}
