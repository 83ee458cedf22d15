//! Confining the process, in two steps.
//!
//! [`Sandbox::enter`] comes when every socket is bound and no other thread exists, so that all later
//! threads and the render server inherit it. It still lets the renderer start that server.
//! [`Sandbox::seal`] takes that away from all of our threads, before anything is served.

mod calls;
mod files;

use log::warn;
use serde::{Deserialize, Serialize};

use self::calls::Stage;
pub use self::files::prepare_shader_cache;
use crate::render::Target;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Refuse what a backend has no need of
    Enforce,
    /// Refuse nothing, and have the kernel log the system calls that would be
    Log,
    Off,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Profile {
    TwoD,
    Software,
    Gpu,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxStatus {
    pub mode: Mode,
    /// What this kernel cannot enforce.
    pub gaps: Vec<String>,
}

pub struct Sandbox {
    profile: Profile,
    status: SandboxStatus,
}

impl Sandbox {
    /// `cache` is from [`prepare_shader_cache`].
    pub fn enter(mode: Mode, target: Option<&Target>, cache: Option<&std::path::Path>) -> Self {
        let profile = match target {
            None => Profile::TwoD,
            Some(Target::Gpu(_)) => Profile::Gpu,
            Some(Target::Software | Target::SoftwareEglDevice) => Profile::Software,
        };
        let gaps = if mode == Mode::Enforce { files::restrict(target, cache) } else { Vec::new() };
        let mut sandbox = Self { profile, status: SandboxStatus { mode, gaps } };
        sandbox.filter(Stage::Starting);
        sandbox
    }

    pub fn seal(mut self) -> SandboxStatus {
        self.filter(Stage::Serving);
        self.status.gaps.dedup();
        for gap in &self.status.gaps {
            warn!("the sandbox does not confine {gap}");
        }
        self.status
    }

    fn filter(&mut self, stage: Stage) {
        if let Err(cause) = calls::restrict(self.status.mode, self.profile, stage) {
            self.status.gaps.push(format!("system calls, as seccomp failed: {cause}"));
        }
    }
}
