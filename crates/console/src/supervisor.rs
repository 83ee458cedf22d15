//! The console's requests to the supervisor process, and its handling of the supervisor's events.

use std::io;
use std::sync::Arc;

use virtgpud_control::Processes;
use virtgpud_ipc::console::{Event, Request};
use virtgpud_ipc::{AsyncReceiver, AsyncSender};

use super::calls::Calls;
use super::credentials::Credentials;

/// The console's end of its channel to the supervisor.
pub struct Supervisor {
    requests: AsyncSender<Request>,
    /// The callers of [`Self::processes`] that wait for an answer.
    calls: Calls<Processes>,
}

impl Supervisor {
    pub fn new(requests: AsyncSender<Request>) -> Self {
        Self { requests, calls: Calls::new("supervisor") }
    }

    /// Asks the supervisor for the state of its children.
    pub async fn processes(&self) -> io::Result<Processes> {
        self.calls.call(|| self.requests.post(&Request::Processes)).await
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
            }
        }
    }
}
