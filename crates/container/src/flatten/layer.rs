//! What the entries of a layer mean, by the OCI image specification's "Image Layer Filesystem Changeset".

use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use backhand::NodeHeader;
use tar::{Entry, EntryType, Header};

use super::budget::Budget;
use super::tree::{Kind, Tree};
use crate::entries::{clean_path, read_entries};
use crate::quote::quote;
use crate::spool::Spool;

const WHITEOUT_PREFIX: &[u8] = b".wh.";
const OPAQUE_WHITEOUT: &[u8] = b".wh..wh..opq";
const PERMISSION_BITS: u32 = 0o7777;

/// Applies the layer in `tar` on top of `tree`.
pub fn apply(tar: impl Read, tree: &mut Tree, spool: &mut Spool, budget: &Budget) -> Result<()> {
    tree.begin_layer();
    read_entries(tar, |entry| {
        budget.entries.charge(1)?;
        budget.file_bytes.charge(entry.size())?;
        let path = entry.path_bytes().into_owned();
        apply_entry(entry, &path, tree, spool, budget).with_context(|| quote(&path))?;
        io::copy(entry, &mut io::sink())?;
        Ok(())
    })
}

fn apply_entry(
    entry: &mut Entry<impl Read>,
    path: &[u8],
    tree: &mut Tree,
    spool: &mut Spool,
    budget: &Budget,
) -> Result<()> {
    let names = clean_path(path);
    if let Some((&name, parent)) = names.split_last() {
        if name == OPAQUE_WHITEOUT {
            return tree.hide_contents(parent);
        }
        if let Some(hidden) = name.strip_prefix(WHITEOUT_PREFIX) {
            return tree.hide(parent, hidden);
        }
    }
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    let kind = match entry.header().entry_type() {
        EntryType::XGlobalHeader => return Ok(()),
        EntryType::Directory => Kind::empty_folder(),
        // The oldest tar format marks a folder only by its name.
        EntryType::Regular if path.ends_with(b"/") => Kind::empty_folder(),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            ensure!(!is_pax_sparse(entry)?, "sparse files in the PAX format are not supported");
            let extent = spool.append(&mut *entry)?;
            ensure!(extent.size == entry.size(), "the layer ends in the middle of this file");
            Kind::File(extent)
        }
        EntryType::Link => {
            let (header, kind) = tree.copy_of(&clean_path(&target))?;
            if let Kind::File(extent) = &kind {
                budget.file_bytes.charge(extent.size)?;
            }
            return tree.insert(&names, header, kind);
        }
        EntryType::Symlink => {
            ensure!(!target.is_empty(), "the link has no target");
            Kind::Symlink(target.into())
        }
        EntryType::Char => Kind::CharacterDevice(device_number(entry.header())?),
        EntryType::Block => Kind::BlockDevice(device_number(entry.header())?),
        EntryType::Fifo => Kind::Fifo,
        other => bail!("its type, '{}', is not known", other.as_byte().escape_ascii()),
    };
    tree.insert(&names, node_header(entry.header())?, kind)
}

/// The `tar` crate would take the map of such a file's holes for its contents.
fn is_pax_sparse(entry: &mut Entry<impl Read>) -> io::Result<bool> {
    let mut records = entry.pax_extensions()?.into_iter().flatten().flatten();
    Ok(records.any(|record| record.key_bytes().starts_with(b"GNU.sparse.")))
}

/// Some tools leave a number blank, which counts as 0.
fn node_header(header: &Header) -> Result<NodeHeader> {
    let id = |id: io::Result<u64>| u32::try_from(id.unwrap_or(0)).context("its owner is not valid");
    Ok(NodeHeader {
        permissions: (header.mode().unwrap_or(0) & PERMISSION_BITS) as u16,
        uid: id(header.uid())?,
        gid: id(header.gid())?,
        // Squashfs has no times before 1970 or after 2106.
        mtime: header.mtime().unwrap_or(0).try_into().unwrap_or(0),
    })
}

/// The device's number, as Linux's `new_encode_dev` gives it.
fn device_number(header: &Header) -> Result<u32> {
    let major = header.device_major().ok().flatten().unwrap_or(0);
    let minor = header.device_minor().ok().flatten().unwrap_or(0);
    ensure!(major < 1 << 12 && minor < 1 << 20, "its device number is not valid");
    Ok((minor & 0xff) | (major << 8) | ((minor & !0xff) << 12))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flatten::budget::Quota;
    use crate::test_support::TarBuilder;

    fn fits(layer: TarBuilder, budget: Budget) -> bool {
        let mut spool = Spool::new(tempfile::tempfile().unwrap());
        apply(&layer.finish()[..], &mut Tree::new(&budget), &mut spool, &budget).is_ok()
    }

    #[test]
    fn whiteouts_and_implied_folders_count_as_entries() {
        let budget = |limit| Budget { entries: Quota::new(limit, ""), ..Budget::default() };
        let layer = || TarBuilder::default().file("a/b/c", "").file(".wh.d", "");
        assert!(fits(layer(), budget(4)));
        assert!(!fits(layer(), budget(3)));
    }

    #[test]
    fn following_a_link_counts_each_time() {
        let budget = || Budget { name_bytes: Quota::new(250, ""), ..Budget::default() };
        let layer = || TarBuilder::default().symlink("a", &"./".repeat(50)).file("a/b", "");
        assert!(fits(layer(), budget()));
        assert!(!fits(layer().file("a/c", ""), budget()));
    }
}
