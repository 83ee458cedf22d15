//! The threads that plan and encode updates.
//!
//! One thread serves every viewer's input and the API, so only small work may run on that one.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

use crate::limits::MAX_VIEWER_CORES;

pub struct Workers {
    cores: usize,
    /// A thread for each core, so that many viewers do not crowd out the guest. Each goes straight on
    /// to the next work in the queue. One that was woken for it would often wait behind a busy one.
    pool: Handle,
    runtime: Option<Runtime>,
}

impl Workers {
    pub fn new(cores: usize) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().max_blocking_threads(cores).build()?;
        Ok(Self { cores, pool: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// How many cores each of so many viewers may use at once.
    pub fn share_of(&self, viewers: usize) -> usize {
        (self.cores / viewers.max(1)).clamp(1, MAX_VIEWER_CORES)
    }

    /// The work goes on whether or not anyone waits for it.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> JoinHandle<io::Result<T>> {
        self.pool.spawn_blocking(work)
    }

    pub async fn run<T: Send + 'static>(
        &self,
        is_small: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        if is_small { Ok(work()) } else { self.spawn(|| Ok(work())).await? }
    }
}

impl Drop for Workers {
    /// A runtime's own drop waits for its threads, which it refuses to do inside another runtime.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
