//! Writing the tree as a squashfs image.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, ensure};
use backhand::compression::{CompressionOptions, Compressor, Lz4};
use backhand::{FilesystemCompressor, FilesystemWriter};

use super::tree::{Kind, Node, ROOT, Tree};
use crate::limits::MAX_OWNERS;
use crate::progress::{Reporter, Stage};

/// LZ4 in small blocks is what an emulated CPU unpacks fastest. The guest's own root is packed alike.
const BLOCK_BYTES: u32 = 64 << 10;
/// Linux's `LZ4_LEGACY`, the only version of the format that it reads.
const LZ4_OPTIONS: Lz4 = Lz4 { version: 1, flags: 0 };

pub fn write(tree: &Tree, spool: &File, disk: &File, reporter: &Reporter) -> Result<()> {
    let mut image = FilesystemWriter::default();
    image.set_block_size(BLOCK_BYTES);
    let options = Some(CompressionOptions::Lz4(LZ4_OPTIONS));
    image.set_compressor(FilesystemCompressor::new(Compressor::Lz4, options)?);
    let root = tree.node(ROOT).header;
    image.set_root_mode(root.permissions);
    image.set_root_uid(root.uid);
    image.set_root_gid(root.gid);
    // The setters above leave the owner out of the table of IDs. This call enters it, and then fails.
    let _ = image.push_dir("/", root);

    let mut builder = Builder { image, tree, spool, reporter, owners: HashSet::new(), bytes: 0 };
    builder.add_contents(tree.node(ROOT), Path::new("/"))?;
    reporter.begin(Stage::Writing, builder.bytes)?;
    let mut output = BufWriter::new(disk);
    let (_, size) = builder.image.write(&mut output)?;
    output.flush()?;
    // The writer takes a duplicate file back by seeking, which may leave bytes beyond the end.
    Ok(disk.set_len(size)?)
}

struct Builder<'a> {
    image: FilesystemWriter<'a, 'a, 'a>,
    tree: &'a Tree<'a>,
    spool: &'a File,
    reporter: &'a Reporter,
    owners: HashSet<u32>,
    /// The size of the files added so far.
    bytes: u64,
}

impl Builder<'_> {
    /// Adds what is in `folder`. The writer keeps a sorted list, which this order only appends to.
    fn add_contents(&mut self, folder: &Node, path: &Path) -> Result<()> {
        let Kind::Folder(children) = &folder.kind else { return Ok(()) };
        for (name, &child) in children {
            let node = self.tree.node(child);
            let path = path.join(OsStr::from_bytes(name));
            self.add(node, &path)?;
            self.add_contents(node, &path)?;
        }
        Ok(())
    }

    fn add(&mut self, node: &Node, path: &Path) -> Result<()> {
        let header = node.header;
        self.owners.extend([header.uid, header.gid]);
        ensure!(self.owners.len() <= MAX_OWNERS, "it has over {MAX_OWNERS} user and group IDs");
        match &node.kind {
            Kind::Folder(_) => self.image.push_dir(path, header),
            Kind::File(extent) => {
                self.bytes += extent.size;
                self.image.push_file(self.reporter.count(extent.reader(self.spool)), path, header)
            }
            Kind::Symlink(to) => self.image.push_symlink(OsStr::from_bytes(to), path, header),
            Kind::CharacterDevice(number) => self.image.push_char_device(*number, path, header),
            Kind::BlockDevice(number) => self.image.push_block_device(*number, path, header),
            Kind::Fifo => self.image.push_fifo(path, header),
        }?;
        Ok(())
    }
}
