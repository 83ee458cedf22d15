//! The graphics APIs that a context can have, and the table of what each needs of the device.

use virtgpud_ipc::renderer::{
    ApiOptions, BlobMemory, BufferStorageChoice, CAPSET_VENUS, CapsetNeeds,
};

/// The graphics API of a context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    OpenGl,
    Vulkan,
}

impl Api {
    /// The API of one of the capsets that this renderer offers.
    pub fn of_capset(id: u32) -> Self {
        if id == CAPSET_VENUS { Self::Vulkan } else { Self::OpenGl }
    }

    /// What the device must do for this API's contexts.
    #[cfg_attr(not(feature = "virgl"), expect(dead_code, reason = "only virgl has capsets"))]
    pub fn needs(self, options: &ApiOptions) -> CapsetNeeds {
        let has_buffer_storage = options.buffer_storage == BufferStorageChoice::IfAvailable;
        match self {
            // An OpenGL buffer has no file that a VMM could map, so it cannot be exported.
            Self::OpenGl => CapsetNeeds {
                virgl_streams: true,
                host_blobs: has_buffer_storage.then_some(BlobMemory::Imported),
                ring_fences: false,
                own_process: false,
            },
            Self::Vulkan => CapsetNeeds {
                virgl_streams: false,
                host_blobs: Some(options.vulkan_memory),
                ring_fences: true,
                own_process: true,
            },
        }
    }
}
