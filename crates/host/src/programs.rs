//! The programs that the sandbox must let run.

use std::path::PathBuf;

/// The folder of the dynamic loader, which the kernel runs for every program. Landlock's rule for the
/// file itself would be void once an update of the C library has replaced it.
pub fn loader_folder() -> Option<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let files = maps.lines().filter_map(|line| line.split_whitespace().nth(5));
    let mut folders_and_names = files.filter_map(|path| path.rsplit_once('/'));
    folders_and_names.find(|(_, name)| name.starts_with("ld-")).map(|(folder, _)| folder.into())
}
