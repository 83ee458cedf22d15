//! The file that holds all imported blobs, each at the offset where the guest has mapped it.
//!
//! Over vfio-user the VMM maps this file once, as the whole aperture. So a blob has no memory until
//! the guest picks its place, and its context then imports that slice of the file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, mpsc};

use log::warn;
use rustix::fs::{FallocateFlags, fallocate};
use virtgpud_ipc::renderer::SharedMemory;
use virtgpud_memory::sealed_file;

use super::aperture::{Answer, Aperture, bar_bytes};
use super::renderer::{Renderer, Ticket};
use crate::limits::MAX_HOST_BLOBS;

/// The file, and those of its slices that are about to be freed.
pub struct BlobFile {
    file: Arc<File>,
    length: u64,
    /// Slices that the guest has unmapped. A context can reach each until its ticket is done.
    releasing: Vec<(Range<u64>, Ticket)>,
}

impl BlobFile {
    /// Makes a file as large as any aperture for this `max_memory`. Only what is used takes memory.
    pub fn new(max_memory: u64) -> io::Result<Self> {
        let length = bar_bytes(max_memory);
        let file = Arc::new(sealed_file("blobs", length)?);
        Ok(Self { file, length, releasing: Vec::new() })
    }

    pub fn file(&self) -> &Arc<File> {
        &self.file
    }

    /// The memory of a blob that is mapped at `offset`.
    pub fn slice(&self, offset: u64, length: u64) -> SharedMemory {
        SharedMemory { file: self.file.clone(), offset, length, caching: SharedMemory::CACHED }
    }

    /// Whether a blob must wait before it is mapped here, since a context may still reach the place.
    pub fn is_busy(&self, offset: u64, length: u64) -> bool {
        let end = offset.saturating_add(length);
        self.releasing.len() >= MAX_HOST_BLOBS
            || self.releasing.iter().any(|(slice, _)| slice.start < end && offset < slice.end)
    }

    /// Frees `slice` once the request `released_by` is done.
    pub fn release(&mut self, slice: Range<u64>, released_by: Ticket, renderer: &Renderer) {
        self.releasing.push((slice, released_by));
        self.free_released(renderer);
    }

    /// Frees the whole file, once a renderer that is being replaced has ended.
    pub fn release_all(&mut self, renderer: &Renderer) {
        self.releasing.clear();
        self.release(0..self.length, Ticket::default(), renderer);
    }

    /// Gives the host back the pages that no context can reach any more. They read as zeros from then on.
    pub fn free_released(&mut self, renderer: &Renderer) {
        const FLAGS: FallocateFlags = FallocateFlags::PUNCH_HOLE.union(FallocateFlags::KEEP_SIZE);
        for (slice, _) in self.releasing.extract_if(.., |(_, ticket)| renderer.is_done(*ticket)) {
            if let Err(error) = fallocate(&self.file, FLAGS, slice.start, slice.end - slice.start) {
                warn!("cannot free a blob's memory: {error}");
            }
        }
    }
}

/// The aperture of a VMM that has mapped the first `length` bytes of the blob `file` for good.
pub struct PremappedAperture {
    pub file: Arc<File>,
    pub length: u64,
}

impl Aperture for PremappedAperture {
    fn size(&self) -> u64 {
        self.length
    }

    fn max_mappings(&self) -> usize {
        MAX_HOST_BLOBS
    }

    fn map(&self, _offset: u64, memory: SharedMemory) -> Answer {
        let (answer, answered) = mpsc::channel();
        // An exported blob lies in a file of its own, which such a VMM cannot map.
        let _ = answer.send(Arc::ptr_eq(&memory.file, &self.file));
        answered
    }

    fn unmap(&self, _offset: u64, _length: u64) {}
}
