//! Finding the files in an image's archive, without unpacking it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use tar::EntryType;

use crate::cache::Cache;
use crate::decompress::{Compression, MAGIC_BYTES, decompressed};
use crate::entries::{clean_path, list_entries};
use crate::limits::{MAX_ARCHIVE_MEMBERS, MAX_IMAGE_BYTES, MAX_LINKS};
use crate::progress::{Reporter, Stage};
use crate::spool::{Extent, ExtentReader, Spool};

enum Member {
    File(Extent),
    /// A link to the member of this name. `docker save` writes one for a layer that occurs twice.
    Link(Vec<u8>),
}

pub struct Archive {
    file: File,
    members: HashMap<Vec<u8>, Member>,
}

impl Archive {
    /// Lists the archive in `file`. A compressed one is first decompressed to an unnamed file in `cache`.
    pub fn open(mut file: File, cache: &Cache, reporter: &Reporter) -> Result<Self> {
        let mut start = [0; MAGIC_BYTES];
        file.read_at(&mut start, 0)?;
        if Compression::detect(&start)? != Compression::None {
            file = decompress(file, cache, reporter).context("cannot decompress it")?;
        }
        let members = list_members(&file)?;
        Ok(Self { file, members })
    }

    /// The contents and the size of the member `name`.
    pub fn member(&self, name: &str) -> Option<(ExtentReader<'_>, u64)> {
        let mut member = self.members.get(&member_name(name.as_bytes()))?;
        for _ in 0..MAX_LINKS {
            match member {
                Member::File(extent) => return Some((extent.reader(&self.file), extent.size)),
                Member::Link(target) => member = self.members.get(target)?,
            }
        }
        None
    }
}

fn decompress(file: File, cache: &Cache, reporter: &Reporter) -> Result<File> {
    reporter.begin(Stage::Decompressing, file.metadata()?.len())?;
    let mut spool = Spool::new(cache.unnamed_file()?);
    let written = spool.append(decompressed(reporter.count(file))?.take(MAX_IMAGE_BYTES + 1))?;
    ensure!(written.size <= MAX_IMAGE_BYTES, "it holds more than {} GiB", MAX_IMAGE_BYTES >> 30);
    let mut file = spool.finish()?;
    file.rewind()?;
    Ok(file)
}

fn list_members(file: &File) -> Result<HashMap<Vec<u8>, Member>> {
    let file_size = file.metadata()?.len();
    let mut members = HashMap::new();
    let mut count = 0;
    list_entries(file, |entry| {
        count += 1;
        ensure!(
            count <= MAX_ARCHIVE_MEMBERS,
            "it has more than {MAX_ARCHIVE_MEMBERS} files, so it is not the archive of an image"
        );
        let name = member_name(&entry.path_bytes());
        let target = entry.link_name_bytes().unwrap_or_default();
        let member = match entry.header().entry_type() {
            EntryType::Regular => {
                let extent = Extent { offset: entry.raw_file_position(), size: entry.size() };
                let end = extent.offset.saturating_add(extent.size);
                ensure!(end <= file_size, "the archive is cut short");
                Member::File(extent)
            }
            EntryType::Link => Member::Link(member_name(&target)),
            EntryType::Symlink => {
                Member::Link(member_name(&[&name[..], b"/../", &target].concat()))
            }
            _ => return Ok(()),
        };
        members.insert(name, member);
        Ok(())
    })?;
    Ok(members)
}

fn member_name(path: &[u8]) -> Vec<u8> {
    clean_path(path).join(&b'/')
}
