//! Threads and locks.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::{io, panic};

use tokio::sync::mpsc;

/// Locks `mutex`, even if an earlier holder panicked. That panic is reported elsewhere, once.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a thread with a name, which `ps` and panic messages show.
pub fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    thread::Builder::new().name(name.to_owned()).spawn(body)
}

/// Runs `work` on a tokio runtime that has only this thread, so heavy work belongs in the blocking
/// pool. Tasks that are still in that pool afterwards are not waited for.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Makes a panic in any thread with one of these `names` end the process.
///
/// This is for threads that [`VitalThreads`] cannot watch, since they come and go, or a library starts
/// them. If one of those died alone, the VM would hang in silence.
pub fn end_process_at_panic_of(names: &'static [&str]) {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        if let Some(name) = thread::current().name().filter(|name| names.contains(name)) {
            eprintln!("virtgpud: the {name} thread failed: it panicked");
            crate::sys::exit(1);
        }
    }));
}

/// Watches the threads that the device cannot serve without, so that none ends unnoticed.
pub struct VitalThreads {
    report: mpsc::UnboundedSender<io::Result<()>>,
    ended: mpsc::UnboundedReceiver<io::Result<()>>,
}

impl Default for VitalThreads {
    fn default() -> Self {
        let (report, ended) = mpsc::unbounded_channel();
        Self { report, ended }
    }
}

impl VitalThreads {
    /// Starts a thread whose end, by return or by panic, is reported by [`Self::ended`].
    pub fn spawn(
        &self,
        name: &'static str,
        body: impl FnOnce() -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let report = self.report.clone();
        spawn(name, move || {
            let outcome = panic::catch_unwind(panic::AssertUnwindSafe(body))
                .unwrap_or_else(|_| Err(io::Error::other("it panicked")))
                .map_err(|cause| io::Error::other(format!("the {name} thread failed: {cause}")));
            let _ = report.send(outcome);
        })
        .map(drop)
    }

    /// Waits for the first thread to end, and returns its outcome.
    pub async fn ended(&mut self) -> io::Result<()> {
        self.ended.recv().await.unwrap_or(Ok(()))
    }
}
