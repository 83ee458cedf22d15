//! Slowing down guesses at passwords, without locking anyone out.
//!
//! Attempts wait in queues, and a queue that keeps failing pauses before each. A browser that has
//! logged in before shares a queue with its user's other browsers, which no stranger can join.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use tokio::sync::Mutex as AsyncMutex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use virtgpud_base::sync::lock;
use virtgpud_net::limits::{FREE_LOGIN_FAILURES, LOGIN_MEMORY, MAX_SUSPECTS};

use crate::limits::{LOGIN_PACE, MAX_WAITING_LOGINS};

/// Which queue an attempt waits in.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum QueueKey {
    /// That of the host which the attempt comes from.
    Host(IpAddr),
    /// That of a user, for a browser that has had their password before.
    User(String),
}

/// One queue's wrong passwords.
struct Failures {
    count: u32,
    last_at: Instant,
}

/// The attempts that wait for this mutex are the queue. Each holds one reference.
type Queue = Arc<AsyncMutex<Failures>>;

/// Decides when each password is checked.
#[derive(Default)]
pub struct Pacer {
    queues: Mutex<HashMap<QueueKey, Queue>>,
    /// A hash takes 19 MiB, so there is one at a time. Only the head of each queue waits here.
    hashing: Arc<AsyncMutex<()>>,
}

impl Pacer {
    /// Runs `check` when its turn has come, and returns whether the password was right. `None` if the
    /// queue is full.
    pub async fn attempt(
        &self,
        key: QueueKey,
        check: impl FnOnce() -> bool + Send + 'static,
    ) -> Option<bool> {
        let mut failures = self.join(key)?.lock_owned().await;
        if failures.last_at.elapsed() > LOGIN_MEMORY {
            failures.count = 0;
        } else if failures.count >= FREE_LOGIN_FAILURES {
            sleep_until(failures.last_at + LOGIN_PACE).await;
        }
        let hashing = self.hashing.clone().lock_owned().await;
        // The closure owns both locks, so they are held to its end even if the guesser hangs up.
        let check_and_count = move || {
            let _hashing = hashing;
            let is_right = check();
            if !is_right {
                failures.count = failures.count.saturating_add(1);
                failures.last_at = Instant::now();
            }
            is_right
        };
        Some(spawn_blocking(check_and_count).await.unwrap_or(false))
    }

    fn join(&self, key: QueueKey) -> Option<Queue> {
        let mut queues = lock(&self.queues);
        if queues.len() >= MAX_SUSPECTS && !queues.contains_key(&key) {
            forget_oldest_idle(&mut queues);
        }
        let queue = queues.entry(key).or_insert_with(|| {
            Arc::new(AsyncMutex::new(Failures { count: 0, last_at: Instant::now() }))
        });
        (Arc::strong_count(queue) <= MAX_WAITING_LOGINS).then(|| queue.clone())
    }
}

/// Of the queues in which nobody waits, removes the one whose last failure is the oldest.
fn forget_oldest_idle(queues: &mut HashMap<QueueKey, Queue>) {
    let idle = queues.iter().filter_map(|(key, queue)| Some((key, queue.try_lock().ok()?.last_at)));
    if let Some((oldest, _)) = idle.min_by_key(|&(_, last_at)| last_at) {
        let oldest = oldest.clone();
        queues.remove(&oldest);
    }
}
