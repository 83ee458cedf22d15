//! Writing the contents of resources to a file of the device's, and reading them from one.

use std::fs::File;
use std::io;
use std::sync::Arc;

use log::warn;
use virtgpud_ipc::renderer::{Event, SaveOrder, SavedContents};

use crate::error::{RenderError, Result};
use crate::events::Events;
use crate::mapped_file::MappedFile;

/// Carries out `order`. `save` writes one resource to the start of its room, and returns the length. Each is
/// reported as soon as it is saved, since the next may never be.
pub fn write(
    order: SaveOrder,
    events: &Events,
    mut save: impl FnMut(u32, &mut [u8]) -> Result<usize>,
) -> io::Result<()> {
    if order.resources.is_empty() {
        return Ok(());
    }
    let mut file = MappedFile::new(order.file)?;
    let mut start = 0;
    for resource in order.resources {
        match save(resource, file.all().get_mut(start..).unwrap_or_default()) {
            Ok(length) => {
                let place = start as u64..(start + length) as u64;
                events.send(&Event::Saved(SavedContents { resource, place }))?;
                start = (start + length).next_multiple_of(SavedContents::ALIGNMENT as usize);
            }
            Err(cause) => warn!("cannot save resource {resource}: {cause}"),
        }
    }
    Ok(())
}

/// Calls `load` with each resource and its contents. If that fails for any, so does this, at the end.
pub fn read(
    file: Arc<File>,
    all: Vec<SavedContents>,
    mut load: impl FnMut(u32, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut file = MappedFile::new(file).map_err(RenderError::failed)?;
    let mut outcome = Ok(());
    for SavedContents { resource, place } in all {
        if let Err(cause) = load(resource, file.bytes(place).unwrap_or_default()) {
            let problem = format!("cannot load resource {resource}: {cause}");
            warn!("{problem}");
            outcome = Err(RenderError::Failed(problem));
        }
    }
    outcome
}
