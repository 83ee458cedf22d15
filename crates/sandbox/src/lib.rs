//! Confining a process to its [`Profile`], with Landlock for files and seccomp for system calls.
//!
//! A child inherits the supervisor's sandbox, and narrows it before it starts any thread.

mod calls;
mod files;
mod filter;
mod gap;
mod mode;

use std::io;
use std::path::PathBuf;

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};

pub use self::calls::Calls;
pub use self::files::Access;
use self::gap::Gap;
pub use self::mode::Mode;

/// All that a process may do, beyond working with its memory, its threads and its open descriptors.
#[derive(Default)]
pub struct Profile {
    /// The groups of system calls that the process may make.
    pub calls: Vec<Calls>,
    /// The paths that the process may open, and how. A folder stands for all that is beneath it.
    pub files: Vec<(PathBuf, Access)>,
}

/// How a process has been confined. `virtgpud status` shows the supervisor's.
#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxStatus {
    pub mode: Mode,
    /// What this kernel cannot enforce, in words for the user.
    pub gaps: Vec<String>,
}

impl Profile {
    /// Grants `access` to each of `paths`. A path that does not exist is ignored.
    pub fn allow<P: Into<PathBuf>>(&mut self, access: Access, paths: impl IntoIterator<Item = P>) {
        self.files.extend(paths.into_iter().map(|path| (path.into(), access)));
    }

    /// Confines this process, which must have only one thread: Landlock would miss any other.
    ///
    /// With [`Mode::Enforce`], this fails if the kernel cannot confine files or system calls.
    pub fn enter(&self, mode: Mode) -> io::Result<SandboxStatus> {
        let gaps = self.confine(mode);
        let fatal: Vec<_> =
            gaps.iter().filter(|gap| !gap.is_tolerated()).map(Gap::to_string).collect();
        if mode == Mode::Enforce && !fatal.is_empty() {
            return Err(io::Error::other(format!(
                "the sandbox cannot confine {}; to run all the same, choose the sandbox mode best-effort",
                fatal.join("; and ")
            )));
        }
        Ok(SandboxStatus { mode, gaps: gaps.iter().map(Gap::to_string).collect() })
    }

    /// Confines a child of the supervisor, in the supervisor's mode.
    ///
    /// This fails if the child has a gap that the supervisor has not, since nobody would show that gap
    /// to the user.
    pub fn enter_like(&self, supervisor: &SandboxStatus) -> io::Result<()> {
        let own = self.enter(supervisor.mode)?;
        own.gaps.iter().try_for_each(|gap| supervisor.check_reported(gap))
    }

    /// Applies as much of the profile as the kernel can, and returns what is left open.
    fn confine(&self, mode: Mode) -> Vec<Gap> {
        let mut gaps = Vec::new();
        let mut can_signal_others = false;
        if mode.confines() {
            // Other processes of the same user, ours among them, can then not read this one's memory.
            if let Err(cause) = set_dumpable_behavior(DumpableBehavior::NotDumpable) {
                gaps.push(Gap::Tracing(cause));
            }
            match files::restrict(&self.files, self.calls.contains(&Calls::Connecting)) {
                Ok(abi) => can_signal_others = abi < files::FIRST_ABI_WITH_SIGNALS,
                Err(gap) => {
                    gaps.push(gap);
                    can_signal_others = true;
                }
            }
        }
        if let Err(gap) = filter::restrict(mode, &self.calls) {
            gaps.push(gap);
        }
        // Without this group, seccomp refuses `kill` whatever Landlock can do.
        if can_signal_others && self.calls.contains(&Calls::Spawning) {
            gaps.push(Gap::Signals);
        }
        gaps
    }
}

impl SandboxStatus {
    /// Narrows the system calls of a confined process, in all of its threads, to `calls`.
    pub fn narrow(&self, calls: &[Calls]) -> io::Result<()> {
        filter::restrict(self.mode, calls).or_else(|gap| self.check_reported(&gap.to_string()))
    }

    /// Fails unless this status already tells the user of `gap`.
    fn check_reported(&self, gap: &str) -> io::Result<()> {
        if self.gaps.iter().any(|reported| reported == gap) {
            return Ok(());
        }
        Err(io::Error::other(format!("the sandbox cannot confine {gap}")))
    }
}
