//! What every virtgpud process needs from Linux and the standard library: descriptors, signals,
//! threads, the log, and reading and writing the user's files.

pub mod descriptor;
pub mod files;
pub mod limits;
pub mod logging;
pub mod output;
pub mod paths;
pub mod secret;
pub mod stdio;
pub mod sync;
pub mod sys;
