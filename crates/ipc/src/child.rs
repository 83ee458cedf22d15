//! How a child of the supervisor begins: as `virtgpud child ROLE`, with its channel as stdin.

use std::ffi::CStr;
use std::io;
use std::os::fd::AsFd;

use super::{Endpoint, Message, Receiver, Sender};

/// Which of the supervisor's children a process is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Device,
    Renderer,
    /// The renderer of Vulkan contexts.
    Vulkan,
    Console,
    /// It is a program of its own.
    Encoder,
    Gateway,
    /// A file server. Its parent is the launcher of a guest.
    Files,
}

impl Role {
    /// The hidden command that starts a child.
    pub const SUBCOMMAND: &str = "child";

    /// The role that this process was started in, if any.
    pub fn of_this_process() -> Option<Self> {
        let arguments: Vec<_> = std::env::args_os().skip(1).collect();
        let roles =
            [Self::Device, Self::Renderer, Self::Vulkan, Self::Console, Self::Gateway, Self::Files];
        roles.into_iter().find(|role| arguments == [Self::SUBCOMMAND, role.name()])
    }

    /// The role's name, on the command line and in the log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::Renderer => "renderer",
            Self::Vulkan => "vulkan",
            Self::Console => "console",
            Self::Encoder => "encoder",
            Self::Gateway => "gateway",
            Self::Files => "files",
        }
    }

    /// The name that `ps` shows. Only the supervisor is `virtgpud`, so that `pgrep` finds one process
    /// for each VM.
    fn process_name(self) -> &'static CStr {
        match self {
            Self::Device => c"vgpud-device",
            Self::Renderer => c"vgpud-renderer",
            Self::Vulkan => c"vgpud-vulkan",
            Self::Console => c"vgpud-console",
            Self::Encoder => c"vgpud-encoder",
            Self::Gateway => c"vgpud-gateway",
            Self::Files => c"vgpud-files",
        }
    }
}

/// Waits for the supervisor's first message.
pub fn join_supervisor<Setup: Message>(role: Role) -> io::Result<Setup> {
    rustix::thread::set_name(role.process_name())?;
    let (_, mut receiver): (Sender<()>, Receiver<Setup>) =
        Endpoint::from(io::stdin().as_fd().try_clone_to_owned()?).split();
    receiver.receive_blocking()
}
