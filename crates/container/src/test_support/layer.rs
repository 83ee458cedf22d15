//! Making the tar file of a layer or an archive.

use std::path::Path;

use tar::{Builder, EntryType, Header};

/// The modification time of an entry, unless a test sets another.
pub const MTIME: u64 = 1_700_000_000;

/// Writes paths as they are given, even those that a careful tool would refuse. Entries belong to root.
pub struct TarBuilder(Builder<Vec<u8>>);

impl Default for TarBuilder {
    fn default() -> Self {
        let mut builder = Builder::new(Vec::new());
        builder.follow_symlinks(false);
        Self(builder)
    }
}

impl TarBuilder {
    pub fn file(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, contents.as_ref(), |_| {})
    }

    pub fn program(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, contents.as_ref(), |header| header.set_mode(0o755))
    }

    pub fn folder(self, path: &str) -> Self {
        self.entry(EntryType::Directory, path, &[], |header| header.set_mode(0o755))
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.link(EntryType::Symlink, path, target)
    }

    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.link(EntryType::Link, path, target)
    }

    /// Adds everything in a folder of the host, with its owners and modes.
    pub fn contents_of(mut self, folder: &Path) -> Self {
        self.0.append_dir_all(".", folder).unwrap();
        self
    }

    /// Adds any entry. `adjust` may change its header.
    pub fn entry(
        mut self,
        kind: EntryType,
        path: impl AsRef<[u8]>,
        contents: &[u8],
        adjust: impl FnOnce(&mut Header),
    ) -> Self {
        let path = path.as_ref();
        let mut header = Header::new_gnu();
        match header.as_old_mut().name.get_mut(..path.len()) {
            Some(field) => field.copy_from_slice(path),
            None => self = self.long_name(path),
        }
        header.set_entry_type(kind);
        header.set_mode(0o644);
        header.set_mtime(MTIME);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(contents.len() as u64);
        adjust(&mut header);
        header.set_cksum();
        self.0.append(&header, contents).unwrap();
        self
    }

    pub fn finish(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }

    fn long_name(self, path: &[u8]) -> Self {
        self.entry(EntryType::GNULongName, "long name", path, |_| {})
    }

    fn link(self, kind: EntryType, path: &str, target: &str) -> Self {
        self.entry(kind, path, &[], |header| {
            header.set_mode(0o777);
            header.set_link_name_literal(target).unwrap();
        })
    }
}
