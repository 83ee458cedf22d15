//! Slowing down guesses at passwords, without locking anyone out.
//!
//! Attempts stand in lines, and a line that keeps failing waits before each. A browser that has
//! logged in before has a line with its user's other browsers, which no stranger can join.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use tokio::sync::Mutex as Turns;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use virtgpud_base::sync::lock;
use virtgpud_net::limits::{FREE_LOGIN_FAILURES, LOGIN_MEMORY, MAX_SUSPECTS};

use crate::limits::{LOGIN_PACE, MAX_WAITING_LOGINS};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Line {
    Host(IpAddr),
    User(String),
}

/// One line's wrong passwords.
struct Record {
    failures: u32,
    failed_at: Instant,
}

#[derive(Default)]
pub struct Pacer {
    lines: Mutex<HashMap<Line, Arc<Turns<Record>>>>,
    /// A hash takes 19 MiB, so there is one at a time. Each line has one place here.
    hashing: Arc<Turns<()>>,
}

impl Pacer {
    /// Runs `check` when its turn has come. `None` if the line is full.
    pub async fn attempt(
        &self,
        line: Line,
        check: impl FnOnce() -> bool + Send + 'static,
    ) -> Option<bool> {
        let mut record = self.join(line)?.lock_owned().await;
        if record.failed_at.elapsed() > LOGIN_MEMORY {
            record.failures = 0;
        } else if record.failures >= FREE_LOGIN_FAILURES {
            sleep_until(record.failed_at + LOGIN_PACE).await;
        }
        let hashing = self.hashing.clone().lock_owned().await;
        // It holds both places to its end, even if the guesser hangs up.
        let counted = move || {
            let (is_right, _hashing) = (check(), hashing);
            if !is_right {
                record.failures = record.failures.saturating_add(1);
                record.failed_at = Instant::now();
            }
            is_right
        };
        Some(spawn_blocking(counted).await.unwrap_or(false))
    }

    fn join(&self, line: Line) -> Option<Arc<Turns<Record>>> {
        let mut lines = lock(&self.lines);
        if lines.len() >= MAX_SUSPECTS && !lines.contains_key(&line) {
            let idle =
                lines.iter().filter_map(|(line, it)| Some((it.try_lock().ok()?.failed_at, line)));
            if let Some(oldest) = idle.min_by_key(|&(at, _)| at).map(|(_, line)| line.clone()) {
                lines.remove(&oldest);
            }
        }
        let clean = || Arc::new(Turns::new(Record { failures: 0, failed_at: Instant::now() }));
        let turns = lines.entry(line).or_insert_with(clean);
        (Arc::strong_count(turns) <= MAX_WAITING_LOGINS).then(|| turns.clone())
    }
}
