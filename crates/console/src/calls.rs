//! Requests to another process, whose answers come in order.

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;

use tokio::sync::oneshot;
use tokio::time::timeout;
use virtgpud_base::sync::lock;

use crate::limits::CALL_DEADLINE;

/// The requests that wait for an answer from one other process, oldest first.
pub struct Calls<Answer> {
    /// The name of the process that answers, for error messages.
    name: &'static str,
    waiting: Mutex<VecDeque<oneshot::Sender<Answer>>>,
}

impl<Answer> Calls<Answer> {
    /// `name` names the other process, as in "the device does not answer".
    pub fn new(name: &'static str) -> Self {
        Self { name, waiting: Mutex::default() }
    }

    /// Runs `send`, which must post exactly one request, and waits for the answer to that request.
    pub async fn call(&self, send: impl FnOnce()) -> io::Result<Answer> {
        let (caller, answer) = oneshot::channel();
        lock(&self.waiting).push_back(caller);
        send();
        match timeout(CALL_DEADLINE, answer).await {
            Ok(Ok(answer)) => Ok(answer),
            _ => Err(io::Error::other(format!("the {} does not answer", self.name))),
        }
    }

    /// Hands an answer to the oldest request. It is dropped if that caller has given up.
    pub fn answer(&self, answer: Answer) {
        if let Some(caller) = lock(&self.waiting).pop_front() {
            let _ = caller.send(answer);
        }
    }
}
