//! The backend's options, from flags and config files.
//!
//! [`Config`] is the one description of a backend. Each of its fields is a flag, and a key of the
//! config file under the same name. A command parses its flags into a `Config`, adds the files with
//! [`Config::add_files`], and calls [`Config::check`]. A launcher reads the same value to build QEMU's
//! command line, and starts its backend with [`Config::to_arguments`].
//!
//! The gateway has a config file of its own, and shares only [`file`] and [`values`].

mod check;
mod field;
pub mod file;
mod layers;
mod options;
pub mod values;

pub use self::options::{
    Config, ConnectionOptions, DisplayOptions, GeneralOptions, InputOptions, RemoteOptions,
    RenderOptions, VmOptions,
};
