//! The threads that plan and encode updates.
//!
//! The network thread serves every viewer's input and the API, so only small work may run there.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

use crate::limits::MAX_VIEWER_CORES;

/// A pool with one thread for each core, so that many viewers do not crowd out the guest.
///
/// A thread that finishes goes straight on to the next work in the queue. One that had to be woken
/// for that work would often wait behind a busy one.
pub struct Workers {
    cores: usize,
    pool: Handle,
    /// The runtime whose blocking threads are the pool. It is `None` only during the drop.
    runtime: Option<Runtime>,
}

impl Workers {
    /// The threads start when there is work for them.
    pub fn new(cores: usize) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().max_blocking_threads(cores).build()?;
        Ok(Self { cores, pool: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// How many cores each of so many viewers may use at once.
    pub fn share_of(&self, viewers: usize) -> usize {
        (self.cores / viewers.max(1)).clamp(1, MAX_VIEWER_CORES)
    }

    /// Queues `work`, which is done whether or not anyone waits for it.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        self.pool.spawn_blocking(work)
    }

    /// Queues `work`, and waits for its result.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        Ok(self.spawn(work).await?)
    }
}

impl Drop for Workers {
    /// A runtime's own drop waits for its threads, which it refuses to do inside another runtime.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
