//! What every supervisor does, be it a backend's or a gateway's: preparing the process to have
//! children, and stopping at a signal.

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use virtgpud_base::sys::Signals;

/// Does `work` until it ends, or until a signal asks us to stop. Meanwhile this process adopts the
/// orphans of its children.
pub async fn until_signal(work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut signals = Signals::new()?;
    // Each memory region and each viewer takes a descriptor. The hard limit is always allowed.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    tokio::select! {
        biased;
        _ = signals.next() => Ok(()),
        outcome = work => outcome,
    }
}
