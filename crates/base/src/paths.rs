//! The user's folders, by the XDG base directory specification.

use std::path::PathBuf;

pub fn cache_home() -> Option<PathBuf> {
    folder("XDG_CACHE_HOME", ".cache")
}

pub fn config_home() -> Option<PathBuf> {
    folder("XDG_CONFIG_HOME", ".config")
}

pub fn state_home() -> Option<PathBuf> {
    folder("XDG_STATE_HOME", ".local/state")
}

fn folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    let chosen = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    chosen.or_else(|| Some(std::env::home_dir()?.join(in_home)))
}
