//! Creating host blobs, and mapping them for the guest.

use std::sync::mpsc::TryRecvError;

use virtgpud_ipc::renderer::{BlobMemory, HostBlob, Request, SharedMemory};

use super::Device;
use crate::gpu::aperture::Answer;
use crate::gpu::error::{Error, Result};
use crate::gpu::renderer::Purpose;
use crate::gpu::reply::Reply;
use crate::gpu::request::{Command, VirglCommand};
use crate::gpu::resources::Importer;

/// A blob that the VMM has been asked to map.
pub struct PendingMap {
    resource: u32,
    memory: SharedMemory,
    answer: Answer,
}

impl Device {
    /// Whether `command` of `context` needs the memory of an exported blob that is yet to be made.
    pub fn lacks_blob(&self, context: u32, command: &Command) -> bool {
        let is_opengl = || self.contexts.needs(context).is_ok_and(|needs| needs.virgl_streams);
        let is_blob = |resource| matches!(self.resources.size(resource), Ok(None));
        let resource = match *command {
            Command::MapBlob { resource, .. }
            | Command::SetScanout { resource, layout: Some(_), .. } => resource,
            Command::Virgl(VirglCommand::AttachResource { resource })
                if is_blob(resource) && is_opengl() =>
            {
                resource
            }
            _ => return false,
        };
        self.resources.imported_blob(resource).is_none()
            && self.resources.made_by(resource).is_some_and(|ticket| !self.renderer.is_done(ticket))
    }

    /// Whether `command` maps an imported blob at a place that a context may still reach. No later
    /// command may overtake it, since those can use the blob.
    pub fn lacks_place(&self, command: &Command) -> bool {
        let Command::MapBlob { resource, offset } = *command else { return false };
        let Some((size, _)) = self.resources.imported_blob(resource) else { return false };
        self.blob_file.is_busy(offset, size)
    }

    pub(super) fn create_host_blob(&mut self, context: u32, id: u32, blob: HostBlob) -> Result<()> {
        match self.contexts.check_usable(context, &self.renderer)?.host_blobs {
            None => Err(Error::Context(context, "is of a capset that has no host blobs")),
            Some(BlobMemory::Exported) => {
                self.resources.create_exported_blob(context, id, blob, &mut self.renderer)
            }
            Some(BlobMemory::Imported) => {
                let importer = self.contexts.take_importer(context, blob.id)?;
                self.resources.create_imported_blob(id, blob, importer)
            }
        }
    }

    /// Asks the VMM to map a blob. [`Self::poll_mapping`] gives the outcome.
    pub(super) fn map_blob(&mut self, resource: u32, offset: u64) -> Result<Reply> {
        let memory = match self.resources.imported_blob(resource) {
            Some((size, _)) => self.blob_file.slice(offset, size),
            None => self.resources.exported_memory(resource)?,
        };
        let answer = self.mappings.map(resource, offset, memory.clone())?;
        let caching = memory.caching;
        self.pending_map = Some(PendingMap { resource, memory, answer });
        Ok(Reply::MapInfo { caching })
    }

    /// How the last MAP_BLOB has ended, once the VMM has said so.
    pub fn poll_mapping(&mut self) -> Option<Result<()>> {
        let is_mapped = match self.pending_map.as_ref()?.answer.try_recv() {
            Err(TryRecvError::Empty) => return None,
            answer => answer == Ok(true),
        };
        let PendingMap { resource, memory, .. } = self.pending_map.take()?;
        if !is_mapped {
            self.mappings.forget(resource);
            return Some(Err(Error::Unspecified("the VMM did not map the blob")));
        }
        self.import_blob(resource, memory);
        Some(Ok(()))
    }

    /// Gives a blob that has just been mapped to its contexts, if it is an imported one.
    fn import_blob(&mut self, resource: u32, memory: SharedMemory) {
        let Some((_, importer)) = self.resources.imported_blob(resource) else { return };
        let Importer { context, context_made_by, contents } = importer;
        let mut imported_by = None;
        // A program whose context is lost still gets memory that it can write to.
        if self.contexts.is_made_by(context, context_made_by) && self.renderer.is_live(context) {
            let request =
                Request::ImportBlob { context, resource, memory: memory.clone(), contents };
            imported_by = Some(self.renderer.request(request, Purpose::ImportBlob(resource)));
            for other in self.contexts.attached_to(resource).filter(|&other| other != context) {
                let request = Request::AttachResource { context: other, resource };
                self.renderer.queue(request, Purpose::Upkeep);
            }
        }
        self.resources.set_imported_memory(resource, memory, imported_by);
    }

    /// Takes a blob out of the aperture, and frees its memory if it is an imported one. Returns
    /// whether it was mapped.
    pub(super) fn unmap_blob(&mut self, resource: u32) -> bool {
        let Some(place) = self.mappings.unmap(resource) else { return false };
        if let Some(ticket) = self.resources.release_imported_memory(resource, &mut self.renderer) {
            self.blob_file.release(place, ticket, &self.renderer);
        }
        true
    }
}
