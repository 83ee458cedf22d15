//! The gateway's flags and config file, and the settings that they come to.
//!
//! This runs in the supervisor and in commands, since the gateway's own process may not open the files.

mod certificate;
mod file;
mod flags;
mod loader;
mod logins;
mod sources;

pub use self::flags::Flags;
pub use self::loader::Config;
