//! How strictly a sandbox is applied.

use serde::{Deserialize, Serialize};

/// The user's choice of how strictly to confine the processes.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Refuse what a backend has no need of, and do not start on a kernel that cannot
    Enforce,
    /// Refuse what a backend has no need of, as far as this kernel can
    BestEffort,
    /// Refuse nothing, and have the kernel log the system calls that would be refused
    Log,
    /// Refuse nothing, and log nothing
    Off,
}

impl Mode {
    /// The mode's name, as `--sandbox` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::BestEffort => "best-effort",
            Self::Log => "log",
            Self::Off => "off",
        }
    }

    /// Whether this mode refuses anything.
    pub fn confines(self) -> bool {
        matches!(self, Self::Enforce | Self::BestEffort)
    }
}
