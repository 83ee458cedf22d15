//! The programs that the sandbox must let run.

use std::path::{Path, PathBuf};

use procfs::process::{MMapPath, Process};

/// The folder of the dynamic loader, which the kernel runs for every program.
///
/// A sandbox must allow the folder, since Landlock's rule for the file itself would be void once an
/// update of the C library has replaced it.
pub fn loader_folder() -> Option<PathBuf> {
    let maps = Process::myself().ok()?.maps().ok()?;
    maps.into_iter().find_map(|map| match map.pathname {
        MMapPath::Path(file) if is_loader(&file) => file.parent().map(PathBuf::from),
        _ => None,
    })
}

fn is_loader(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loader_is_in_its_folder() {
        let files = crate::sysfs::entries(loader_folder().unwrap());
        assert!(files.iter().any(|file| is_loader(file)));
    }
}
