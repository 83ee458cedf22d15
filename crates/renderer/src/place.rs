//! Where a request runs, which says who is to blame if it crashes or hangs.

use std::collections::HashSet;

use virtgpud_ipc::renderer::{BlobContents, Request, Timeline};

use crate::backend::HOST_CONTEXT;

pub enum Place {
    /// In this OpenGL context, or in [`HOST_CONTEXT`].
    Context(u32),
    /// In whichever OpenGL context has run last.
    Anywhere,
    /// In the process of a Vulkan context.
    Vulkan,
}

impl Place {
    pub fn of(request: &Request, vulkan_contexts: &HashSet<u32>) -> Self {
        use Request::*;
        match *request {
            Submit { context, .. }
            | AttachResource { context, .. }
            | DetachResource { context, .. }
                if vulkan_contexts.contains(&context) =>
            {
                Self::Vulkan
            }
            CreateBlob { .. }
            | ImportBlob { contents: BlobContents::VulkanMemory(_), .. }
            | CreateFence { timeline: Timeline::Ring { .. }, .. } => Self::Vulkan,
            Submit { context, .. } | Transfer { context, .. } => Self::Context(context),
            CreateContext { .. }
            | DestroyContext { .. }
            | EndContext { .. }
            | CreateResource { .. }
            | ImportBlob { .. }
            | WritePixels { .. }
            | SaveContents(_)
            | LoadContents { .. }
            | ReadPixels { .. }
            | Export { .. } => Self::Context(HOST_CONTEXT),
            AttachResource { .. }
            | DetachResource { .. }
            | DestroyResource { .. }
            | MapRegion { .. }
            | UnmapRegion { .. }
            | SetBacking { .. }
            | CreateFence { .. } => Self::Anywhere,
        }
    }
}
