//! The console's requests to the supervisor process, and its handling of the supervisor's events.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use virtgpud_base::descriptor::Fd;
use virtgpud_base::sync::lock;
use virtgpud_control::Processes;
use virtgpud_control::requests::Rebind;
use virtgpud_ipc::console::{Event, Request};
use virtgpud_ipc::saving::Transfer;
use virtgpud_ipc::{AsyncReceiver, AsyncSender};

use super::calls::Calls;
use super::credentials::Credentials;
use super::encoders::Encoders;

/// The console's end of its channel to the supervisor.
pub struct Supervisor {
    pub encoders: Arc<Encoders>,
    requests: AsyncSender<Request>,
    /// The callers of [`Self::processes`] that wait for an answer.
    calls: Calls<Processes>,
    rebinds: Turns<Result<Duration, String>>,
    transfers: Turns<Result<Fd, String>>,
}

/// Requests of which the supervisor takes one at a time, and which may take long.
struct Turns<Answer> {
    /// It has one permit.
    turns: Arc<Semaphore>,
    /// The request that is yet to be answered. It keeps its turn even if its caller has left.
    pending: Mutex<Option<(oneshot::Sender<Answer>, OwnedSemaphorePermit)>>,
}

impl<Answer> Turns<Answer> {
    fn new() -> Self {
        Self { turns: Arc::new(Semaphore::new(1)), pending: Mutex::default() }
    }

    /// Waits for its turn, runs `send`, which must post the request, and waits for the answer.
    async fn call(&self, send: impl FnOnce()) -> io::Result<Answer> {
        let turn = self.turns.clone().acquire_owned().await.map_err(io::Error::other)?;
        let (caller, answer) = oneshot::channel();
        *lock(&self.pending) = Some((caller, turn));
        send();
        answer.await.map_err(io::Error::other)
    }

    fn answer(&self, answer: Answer) {
        if let Some((caller, _turn)) = lock(&self.pending).take() {
            let _ = caller.send(answer);
        }
    }
}

impl Supervisor {
    pub fn new(requests: AsyncSender<Request>) -> Self {
        Self {
            encoders: Arc::new(Encoders::new(requests.clone())),
            requests,
            calls: Calls::new("supervisor"),
            rebinds: Turns::new(),
            transfers: Turns::new(),
        }
    }

    /// Asks the supervisor for the state of its children.
    pub async fn processes(&self) -> io::Result<Processes> {
        self.calls.call(|| self.requests.post(&Request::Processes)).await
    }

    /// Has the VM moved to another renderer. Returns how long its 3D has paused, or why it has not moved.
    pub async fn rebind(&self, request: Rebind) -> io::Result<Result<Duration, String>> {
        self.rebinds.call(|| self.requests.post(&Request::Rebind(request))).await
    }

    /// Has the VM saved or restored. Returns the socket that carries it, or why that cannot be done.
    pub async fn transfer(&self, transfer: Transfer) -> io::Result<Result<Fd, String>> {
        self.transfers.call(|| self.requests.post(&Request::Transfer(transfer))).await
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
                Event::Encoder(offer) => self.encoders.accept(offer),
                Event::Processes(processes) => self.calls.answer(processes),
                Event::Rebound(outcome) => self.rebinds.answer(outcome),
                Event::Transfer(outcome) => self.transfers.answer(outcome),
            }
        }
    }
}
