//! Starting VMs: guest images, the backend as a child process, QEMU's command line, and running
//! commands in a throw-away guest.

mod arch;
mod artifacts;
mod backend;
mod blank_cursor;
mod build;
mod child;
mod device;
mod early_exit;
mod executor_link;
mod folders;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod guest_command;
mod guest_log;
mod guest_setup;
mod guest_spec;
mod image;
mod kernel;
pub mod limits;
mod machine;
mod options;
mod progress;
mod qemu;
mod recipe;
mod registry;
mod service;
mod session;
mod share;
pub mod shell;
mod user;
pub mod user_vm;

pub use arch::ARCH;
pub use artifacts::Artifacts;
pub use backend::{Backend, BackendLog, BackendOptions, BootCard, InputRoute, Wiring};
pub use child::{spawn, terminate, this_program};
pub use device::{Abilities, DesktopDevices, GpuDevice, Requirements};
pub use early_exit::EarlyExit;
pub use folders::{Folders, ShareRequest};
pub use guest_command::GuestCommand;
pub use guest_spec::{Desktop, GlDriver, GuestSpec};
pub use image::ImageCache;
pub use kernel::Kernel;
pub use progress::note;
pub use recipe::Recipe;
pub use registry::{Guest, guest_writable_folders};
pub use service::Verb;
pub use session::Session;
pub use share::Virtiofsd;
pub use user::User;
pub use virtgpud_executor::protocol;
