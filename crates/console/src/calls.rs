//! Requests to another process, whose answers come in order.

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;

use tokio::sync::oneshot;
use tokio::time::timeout;
use virtgpud_base::sync::lock;

use crate::limits::CALL_DEADLINE;

pub struct Calls<Answer> {
    /// The process that answers.
    name: &'static str,
    waiting: Mutex<VecDeque<oneshot::Sender<Answer>>>,
}

impl<Answer> Calls<Answer> {
    pub fn new(name: &'static str) -> Self {
        Self { name, waiting: Mutex::default() }
    }

    /// Has `send` make a request, and waits for its answer.
    pub async fn call(&self, send: impl FnOnce()) -> io::Result<Answer> {
        let (caller, answer) = oneshot::channel();
        lock(&self.waiting).push_back(caller);
        send();
        let answer = timeout(CALL_DEADLINE, answer).await.ok().and_then(Result::ok);
        answer.ok_or_else(|| io::Error::other(format!("the {} does not answer", self.name)))
    }

    pub fn answer(&self, answer: Answer) {
        if let Some(caller) = lock(&self.waiting).pop_front() {
            let _ = caller.send(answer);
        }
    }
}
