//! What each graphics API needs of the device.

use virtgpud_ipc::renderer::{
    ApiOptions, BlobMemory, BufferStorageChoice, CAPSET_VENUS, CapsetNeeds,
};

/// What the device must do for the contexts of one of the capsets that we offer.
pub fn needs(capset: u32, options: &ApiOptions) -> CapsetNeeds {
    if capset == CAPSET_VENUS {
        return CapsetNeeds {
            virgl_streams: false,
            host_blobs: Some(options.vulkan_memory),
            ring_fences: true,
            own_process: true,
        };
    }
    let has_buffer_storage = options.buffer_storage == BufferStorageChoice::IfAvailable;
    CapsetNeeds {
        virgl_streams: true,
        // An OpenGL buffer has no file that a VMM could map, so it cannot be exported.
        host_blobs: has_buffer_storage.then_some(BlobMemory::Imported),
        ring_fences: false,
        own_process: false,
    }
}
