//! The user's folders, by the XDG base directory specification.
//!
//! An `XDG_` variable is enough by itself, so a user with no home folder, as in many containers, can
//! still name these. Each function returns `None` only if there is neither.

use std::path::PathBuf;

/// The folder for what can be made again, such as guest images and compiled shaders.
pub fn cache_home() -> Option<PathBuf> {
    folder("XDG_CACHE_HOME", ".cache")
}

/// The folder for the user's config files.
pub fn config_home() -> Option<PathBuf> {
    folder("XDG_CONFIG_HOME", ".config")
}

/// The folder for what must outlast a restart, such as the gateway's state.
pub fn state_home() -> Option<PathBuf> {
    folder("XDG_STATE_HOME", ".local/state")
}

/// The absolute path in `variable`, or else the folder `default` in the user's home.
fn folder(variable: &str, default: &str) -> Option<PathBuf> {
    match std::env::var_os(variable).map(PathBuf::from) {
        Some(path) if path.is_absolute() => Some(path),
        _ => Some(std::env::home_dir()?.join(default)),
    }
}
