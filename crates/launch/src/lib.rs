//! Starting VMs: guest images, the backend as a child process, QEMU's command line, and running
//! commands in a throw-away guest.

mod arch;
mod backend;
mod blank_cursor;
mod build;
mod capture;
mod child;
mod device;
mod ending;
mod folders;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod guest_log;
mod image;
mod job;
mod kernel;
pub mod limits;
mod link;
mod machine;
mod options;
mod process;
mod progress;
mod qemu;
mod registry;
mod service;
mod session;
mod share;
pub mod shell;
mod user;
pub mod user_vm;

pub use arch::ARCH;
pub use backend::{Backend, BackendLog, BackendOptions, BootCard, InputRoute, Wiring};
pub use capture::Capture;
pub use child::{ask_to_end, spawn, this_program};
pub use device::{Abilities, DesktopDevices, GpuDevice, Requirements};
pub use ending::Ending;
pub use folders::{Folders, ShareRequest};
pub use image::{ImageCache, Recipe};
pub use job::{Desktop, GlDriver, Job};
pub use kernel::Kernel;
pub use process::Process;
pub use progress::note;
pub use registry::{Guest, guest_writable_folders};
pub use service::Verb;
pub use session::Session;
pub use share::Virtiofsd;
pub use user::User;
pub use virtgpud_executor::protocol;
