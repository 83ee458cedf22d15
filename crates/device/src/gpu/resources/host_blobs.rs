//! Blobs whose memory lies in the host.
//!
//! An exported blob is in the renderer from its creation on, and the renderer says where its memory
//! is. An imported blob has memory, and is in the renderer, only while the guest has it mapped.

use rustix::process::{Resource as Limit, getrlimit};
use virtgpud_ipc::renderer::{BlobContents, HostBlob, Request, SharedMemory};
use virtgpud_memory::check_memory_file;

use super::{Resources, Storage};
use crate::gpu::error::{Error, Result};
use crate::gpu::renderer::{Purpose, Renderer, Ticket};
use crate::limits::{MAX_HOST_BLOBS, PAGE_BYTES};

/// Who imports a blob, and as what.
#[derive(Clone, Copy)]
pub struct Importer {
    pub context: u32,
    /// The request that has made that context, whose id the guest may use again.
    pub context_made_by: Ticket,
    pub contents: BlobContents,
}

/// What is particular to an imported blob.
pub struct Import {
    importer: Importer,
    /// The last request that has taken the blob out of the renderer.
    pub released_by: Option<Ticket>,
}

impl Resources {
    /// Makes a resource of a context's memory. It can be mapped once the renderer has answered.
    pub fn create_exported_blob(
        &mut self,
        context: u32,
        id: u32,
        blob: HostBlob,
        renderer: &mut Renderer,
    ) -> Result<()> {
        self.check_host_blob(id, blob)?;
        let request = Request::CreateBlob { context, resource: id, blob };
        let made_by = Some(renderer.request(request, Purpose::CreateBlob(id)));
        self.host_blobs += 1;
        self.insert(id, Storage::HostBlob { size: blob.size, memory: None, made_by, import: None });
        Ok(())
    }

    /// Makes a resource that gets its memory when the guest maps it.
    pub fn create_imported_blob(
        &mut self,
        id: u32,
        blob: HostBlob,
        importer: Importer,
    ) -> Result<()> {
        self.check_host_blob(id, blob)?;
        if blob.flags & HostBlob::MAPPABLE == 0 {
            return Err(Error::Parameter("a host blob of this context must be mappable"));
        }
        if let BlobContents::Buffer(buffer) = importer.contents
            && u64::from(buffer.size.width) > blob.size
        {
            return Err(Error::Parameter("the buffer is larger than its blob"));
        }
        let import = Some(Import { importer, released_by: None });
        self.host_blobs += 1;
        self.insert(id, Storage::HostBlob { size: blob.size, memory: None, made_by: None, import });
        Ok(())
    }

    fn check_host_blob(&self, id: u32, blob: HostBlob) -> Result<()> {
        self.check_new_id(id)?;
        self.check_room(blob.size)?;
        if !blob.size.is_multiple_of(PAGE_BYTES) {
            return Err(Error::Parameter("a host blob must be whole pages"));
        }
        // Each blob holds a descriptor, and the VMM must always find some left for it.
        let descriptors = getrlimit(Limit::Nofile).current.unwrap_or(u64::MAX);
        if self.host_blobs >= MAX_HOST_BLOBS.min(descriptors as usize / 2) {
            return Err(Error::OutOfMemory("there are too many host blobs"));
        }
        Ok(())
    }

    /// The size of a blob and its importer, if it is an imported blob.
    pub fn imported_blob(&self, id: u32) -> Option<(u64, Importer)> {
        match self.storage(id)? {
            Storage::HostBlob { size, import: Some(import), .. } => Some((*size, import.importer)),
            _ => None,
        }
    }

    /// Takes the memory that the renderer reports for an exported blob, if the file really holds all of it.
    pub fn set_exported_memory(&mut self, id: u32, shared: SharedMemory) {
        if let Some(resource) = self.table.get_mut(&id)
            && let Storage::HostBlob { size, memory, .. } = &mut resource.storage
        {
            let is_in_file = check_memory_file(&shared.file, shared.offset, shared.length).is_ok();
            *memory = (is_in_file && shared.length == *size).then_some(shared);
        }
    }

    /// The memory of an exported blob, for the VMM to map.
    pub fn exported_memory(&self, id: u32) -> Result<SharedMemory> {
        match &self.get(id)?.storage {
            Storage::HostBlob { memory: Some(memory), .. } => Ok(memory.clone()),
            _ => Err(Error::Resource(id, "is not a host blob that can be mapped")),
        }
    }

    /// Gives an imported blob its memory. `imported_by` is the request that makes it in the renderer.
    pub fn set_imported_memory(
        &mut self,
        id: u32,
        slice: SharedMemory,
        imported_by: Option<Ticket>,
    ) {
        if let Some(resource) = self.table.get_mut(&id)
            && let Storage::HostBlob { memory, made_by, .. } = &mut resource.storage
        {
            *memory = Some(slice);
            *made_by = imported_by;
        }
    }

    /// Takes an imported blob's memory away. Returns the request after which no context can reach that
    /// memory, or `None` for any other resource.
    pub fn release_imported_memory(&mut self, id: u32, renderer: &mut Renderer) -> Option<Ticket> {
        let resource = self.table.get_mut(&id)?;
        let Storage::HostBlob { memory, made_by, import: Some(import), .. } = &mut resource.storage
        else {
            return None;
        };
        *memory = None;
        resource.mapping = None;
        if made_by.take().is_some() {
            let request = Request::DestroyResource { resource: id };
            import.released_by = Some(renderer.request(request, Purpose::Upkeep));
        }
        Some(import.released_by.unwrap_or_default())
    }
}
