//! What all config files have in common: how their paths are meant, and how a mistake is reported.

use std::path::{Path, PathBuf};

/// A mistake in the user's flags or config file. The program exits with status 2 for it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(pub String);

impl Mistake {
    /// A mistake at the byte `offset` of `text`, which is what the file `path` holds.
    pub fn at(path: &Path, text: &str, offset: usize, complaint: &str) -> Self {
        // Word processors and web pages put these in, and they look like the right characters.
        const LOOKALIKES: [char; 5] = ['\u{a0}', '“', '”', '‘', '’'];
        let lines_before = text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        let line = text.lines().nth(lines_before).unwrap_or_default();
        let hint = if line.contains(LOOKALIKES) {
            " (the line has a no-break space or a curly quote; retype it)"
        } else {
            ""
        };
        Self(format!("{}, line {}: {complaint}{hint}", path.display(), lines_before + 1))
    }
}

/// Resolves a path that is written in the file `config`. A relative path starts at that file's
/// folder, and `~` is the home folder.
pub fn path_in(config: &Path, written: &Path) -> PathBuf {
    if let (Ok(rest), Some(home)) = (written.strip_prefix("~"), std::env::home_dir()) {
        return home.join(rest);
    }
    config.parent().unwrap_or(Path::new("")).join(written)
}
