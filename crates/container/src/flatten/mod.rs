//! Making one file system from an image's layers.
//!
//! Each layer is read once, as a stream. Its names go into a tree in memory, and the contents of its
//! files into a spool. The file system is written from those two after every digest has been checked.

mod budget;
mod layer;
mod squashfs;
mod tree;

use std::fs::File;
use std::io::{self, BufReader, Read};

use anyhow::{Context, Result, ensure};

use crate::decompress::{BUFFER_BYTES, decompressed};
use crate::digest::Verified;
use crate::limits::MAX_IMAGE_BYTES;
use crate::manifest::{Layer, Location, Store};
use crate::mesa::MesaSurvey;
use crate::progress::{Reporter, Stage};
use crate::spool::Spool;
use budget::{Budget, Charged};
use tree::{Kind, ROOT, Tree};

/// The two empty blocks that end a tar file.
const TAR_TRAILER: [u8; 1024] = [0; 1024];

/// Writes the file system that `layers` make up to `disk`. `scratch` is an empty file for the spool.
/// Returns what that has of Mesa.
pub fn flatten(
    layers: &[Layer],
    store: &dyn Store,
    scratch: File,
    disk: &File,
    reporter: &Reporter,
) -> Result<MesaSurvey> {
    let stored_bytes = layers.iter().map(|layer| layer.size).fold(0, u64::saturating_add);
    ensure!(stored_bytes <= MAX_IMAGE_BYTES, "it is larger than {} GiB", MAX_IMAGE_BYTES >> 30);
    reporter.begin(Stage::Reading, stored_bytes)?;

    let budget = Budget::default();
    let mut tree = Tree::new(&budget);
    let mut spool = Spool::new(scratch);
    for (index, layer) in layers.iter().enumerate() {
        let mut read = || {
            let stored = reporter.count(store.layer(&layer.location)?.take(layer.size));
            let tar = Charged { source: verified_tar(layer, stored)?, quota: &budget.layer_bytes };
            // Some tools leave out the trailer, and the padding before it. Docker accepts that.
            let mut tar = BufReader::with_capacity(BUFFER_BYTES, tar).chain(&TAR_TRAILER[..]);
            layer::apply(&mut tar, &mut tree, &mut spool, &budget)?;
            // The digests are checked at the end of the stream, which lies beyond the trailer.
            io::copy(&mut tar, &mut io::sink())?;
            anyhow::Ok(())
        };
        read().with_context(|| format!("cannot unpack layer {} of {}", index + 1, layers.len()))?;
    }
    let spool = spool.finish()?;
    squashfs::write(&tree, &spool, disk, reporter).context("cannot write its file system")?;
    Ok(survey_mesa(&tree, &spool))
}

fn survey_mesa(tree: &Tree, spool: &File) -> MesaSurvey {
    let mut survey = MesaSurvey::default();
    let mut unvisited = vec![ROOT];
    while let Some(id) = unvisited.pop() {
        let Kind::Folder(children) = &tree.node(id).kind else { continue };
        for (name, &child) in children {
            survey.note(name, || match &tree.node(child).kind {
                Kind::File(extent) => Some(extent.reader(spool)),
                _ => None,
            });
            unvisited.push(child);
        }
    }
    survey
}

/// Decompresses a layer, and checks its digests before and after.
fn verified_tar<'a>(layer: &Layer, stored: impl Read + 'a) -> Result<impl Read + 'a> {
    let tar = match &layer.location {
        // For a layer without compression, the two digests are the same.
        Location::Digest(digest) if *digest != layer.diff_id => {
            decompressed(Verified::new(stored, digest)?)?
        }
        _ => decompressed(stored)?,
    };
    Verified::new(tar, &layer.diff_id)
}
