//! Confining a process to its [`Profile`], with Landlock for files and seccomp for system calls.
//!
//! A child inherits the supervisor's sandbox, and narrows it before it starts any thread.

mod calls;
mod files;
mod filter;

use std::io;
use std::path::PathBuf;

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};

pub use self::calls::Calls;
pub use self::files::Access;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Refuse what a backend has no need of, and do not start on a kernel that cannot
    Enforce,
    /// The same, as far as this kernel can
    BestEffort,
    /// Refuse nothing, and have the kernel log the system calls that would be
    Log,
    Off,
}

impl Mode {
    /// As `--sandbox` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::BestEffort => "best-effort",
            Self::Log => "log",
            Self::Off => "off",
        }
    }

    /// Whether anything is refused.
    pub fn confines(self) -> bool {
        matches!(self, Self::Enforce | Self::BestEffort)
    }
}

/// All that a process may do, beyond working with its memory, its threads and its open descriptors.
#[derive(Default)]
pub struct Profile {
    pub calls: Vec<Calls>,
    /// Each path stands for all that is beneath it too.
    pub files: Vec<(PathBuf, Access)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxStatus {
    pub mode: Mode,
    /// What this kernel cannot enforce.
    pub gaps: Vec<String>,
}

impl Profile {
    pub fn allow<P: Into<PathBuf>>(&mut self, access: Access, paths: impl IntoIterator<Item = P>) {
        self.files.extend(paths.into_iter().map(|path| (path.into(), access)));
    }

    /// Confines this process, which must have only one thread.
    pub fn enter(&self, mode: Mode) -> io::Result<SandboxStatus> {
        let (mut gaps, mut limits_signals) = (Vec::new(), true);
        if mode.confines() {
            // Other processes of the same user, ours among them, can then not read this one's memory.
            if let Err(cause) = set_dumpable_behavior(DumpableBehavior::NotDumpable) {
                gaps.push(format!("tracing, as prctl failed: {cause}"));
            }
            let landlock = files::restrict(&self.files, self.calls.contains(&Calls::Connecting));
            limits_signals = landlock.as_ref().is_ok_and(|it| it.limits_signals);
            gaps.extend(landlock.err());
        }
        gaps.extend(filter::restrict(mode, &self.calls));
        if mode == Mode::Enforce && !gaps.is_empty() {
            return Err(io::Error::other(format!(
                "the sandbox cannot confine {}; to run all the same, choose the sandbox mode best-effort",
                gaps.join("; and ")
            )));
        }
        // This gap stops no start, since the kernels of Debian 12 and Ubuntu 24.04 have it.
        if !limits_signals && self.calls.contains(&Calls::Spawning) {
            gaps.push("the signals of Venus's render server, which needs Linux 6.12".into());
        }
        Ok(SandboxStatus { mode, gaps })
    }

    /// The same for a child, which fails rather than have a gap that `status` would not show.
    pub fn enter_like(&self, supervisor: &SandboxStatus) -> io::Result<()> {
        supervisor.check(self.enter(supervisor.mode)?.gaps)
    }
}

impl SandboxStatus {
    /// Leaves all threads of a confined process only `calls`.
    pub fn narrow(&self, calls: &[Calls]) -> io::Result<()> {
        self.check(filter::restrict(self.mode, calls))
    }

    fn check(&self, gaps: impl IntoIterator<Item = String>) -> io::Result<()> {
        match gaps.into_iter().find(|gap| !self.gaps.contains(gap)) {
            Some(gap) => Err(io::Error::other(format!("the sandbox cannot confine {gap}"))),
            None => Ok(()),
        }
    }
}
