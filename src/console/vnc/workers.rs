//! The threads that plan and encode updates.
//!
//! One thread serves every viewer's input and the API, so only small work may run on that one.

use std::io;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::limits::MAX_VIEWER_CORES;

pub struct Workers {
    cores: usize,
    /// One for each core, so that many viewers do not crowd out the guest.
    permits: Arc<Semaphore>,
}

impl Workers {
    pub fn new(cores: usize) -> Self {
        Self { cores, permits: Arc::new(Semaphore::new(cores)) }
    }

    /// How many cores each of so many viewers may use at once.
    pub fn share_of(&self, viewers: usize) -> usize {
        (self.cores / viewers.max(1)).clamp(1, MAX_VIEWER_CORES)
    }

    /// The work goes on, and gives its core back, whether or not anyone waits for it.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> JoinHandle<io::Result<T>> {
        let permits = self.permits.clone();
        tokio::spawn(async move {
            let _core = permits.acquire().await;
            spawn_blocking(work).await?
        })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        is_small: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        if is_small { Ok(work()) } else { self.spawn(|| Ok(work())).await? }
    }
}
