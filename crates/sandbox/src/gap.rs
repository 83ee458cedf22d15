//! What a sandbox has had to leave open.

/// Something that this kernel cannot confine. Its text completes "the sandbox cannot confine ...".
#[derive(Debug, thiserror::Error)]
pub enum Gap {
    #[error("tracing, as prctl failed: {0}")]
    Tracing(rustix::io::Errno),
    #[error("files, which needs Landlock (Linux 5.13, with landlock in its lsm= list)")]
    NoLandlock,
    #[error("files, as Landlock failed: {0}")]
    LandlockFailed(landlock::RulesetError),
    #[error("system calls, as seccomp failed: {0}")]
    SeccompFailed(seccompiler::Error),
    /// A process that may end its own children can also signal the user's other processes.
    #[error("the signals of Venus's render server, which needs Linux 6.12")]
    Signals,
}

impl Gap {
    /// Whether a process may start with this gap even when it is told to enforce its sandbox.
    pub fn is_tolerated(&self) -> bool {
        // The kernels of Debian 12 and Ubuntu 24.04 have this one.
        matches!(self, Self::Signals)
    }
}
