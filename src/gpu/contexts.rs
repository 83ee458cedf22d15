//! 3D contexts, and the resources attached to each.

use std::collections::{HashMap, HashSet};

use log::warn;

use super::reply::{Error, Result};
use super::resources::Resources;
use crate::limits::{MAX_ATTACHMENTS, MAX_CONTEXTS, MAX_VULKAN_CONTEXTS};
use crate::render::{Api, HostBlob};

/// `VIRGL_CCMD_PIPE_RESOURCE_CREATE`, which allocates for a blob behind the device's back.
const STREAM_CREATE_RESOURCE: u32 = 48;

#[derive(Default)]
pub struct Contexts {
    table: HashMap<u32, Context>,
    /// Resources in all contexts together.
    attachments: usize,
}

struct Context {
    api: Api,
    resources: HashSet<u32>,
    /// Those of `resources` that the renderer has not been given. Linux attaches every buffer that
    /// a program opens, so 2D ones stay plain buffers until the context really does something.
    waiting: HashSet<u32>,
}

impl Contexts {
    pub fn count(&self) -> usize {
        self.table.len()
    }

    fn get(&mut self, id: u32) -> Result<&mut Context> {
        self.table.get_mut(&id).ok_or(Error::Context(id, "does not exist"))
    }

    pub fn api(&self, id: u32) -> Option<Api> {
        self.table.get(&id).map(|context| context.api)
    }

    pub fn create(
        &mut self,
        id: u32,
        api: Api,
        name: &str,
        resources: &mut Resources,
    ) -> Result<()> {
        if id == 0 || self.table.contains_key(&id) {
            return Err(Error::Context(id, "is reserved or in use"));
        }
        let vulkan = self.table.values().filter(|context| context.api == Api::Vulkan).count();
        if self.table.len() >= MAX_CONTEXTS || (api == Api::Vulkan && vulkan >= MAX_VULKAN_CONTEXTS)
        {
            return Err(Error::OutOfMemory("there are too many contexts"));
        }
        resources.renderer()?.create_context(id, api, name)?;
        self.table.insert(id, Context { api, resources: HashSet::new(), waiting: HashSet::new() });
        Ok(())
    }

    pub fn destroy(&mut self, id: u32, resources: &mut Resources) -> Result<()> {
        self.attachments -= self.get(id)?.resources.len();
        self.table.remove(&id);
        resources.renderer()?.destroy_context(id);
        Ok(())
    }

    pub fn clear(&mut self, resources: &mut Resources) {
        for id in self.table.keys().copied().collect::<Vec<_>>() {
            let _ = self.destroy(id, resources);
        }
    }

    pub fn attach(&mut self, id: u32, resource: u32, resources: &mut Resources) -> Result<()> {
        let is_full = self.attachments >= MAX_ATTACHMENTS;
        let context = self.get(id)?;
        let is_blob = resources.size(resource)?.is_none();
        if is_full {
            return Err(Error::OutOfMemory("too many resources are attached to contexts"));
        }
        if !context.resources.insert(resource) {
            return Ok(());
        }
        if resources.is_in_renderer(resource) {
            resources.renderer()?.attach_resource(id, resource);
        } else if !is_blob && context.api == Api::OpenGl {
            context.waiting.insert(resource);
        }
        self.attachments += 1;
        Ok(())
    }

    pub fn detach(&mut self, id: u32, resource: u32, resources: &mut Resources) -> Result<()> {
        let context = self.get(id)?;
        resources.size(resource)?;
        if context.resources.remove(&resource) {
            if !context.waiting.remove(&resource) && resources.is_in_renderer(resource) {
                resources.renderer()?.detach_resource(id, resource);
            }
            self.attachments -= 1;
        }
        Ok(())
    }

    pub fn create_blob(
        &mut self,
        id: u32,
        resource: u32,
        blob: HostBlob,
        resources: &mut Resources,
    ) -> Result<()> {
        if self.get(id)?.api != Api::Vulkan {
            return Err(Error::Context(id, "is not a Vulkan context, and only those have blobs"));
        }
        resources.create_host_blob(id, resource, blob)
    }

    /// Takes a destroyed resource out of every context. The renderer does the same by itself.
    pub fn forget(&mut self, resource: u32) {
        for context in self.table.values_mut() {
            self.attachments -= usize::from(context.resources.remove(&resource));
            context.waiting.remove(&resource);
        }
    }

    pub fn has(&self, id: u32, resource: u32) -> bool {
        self.table.get(&id).is_some_and(|context| context.resources.contains(&resource))
    }

    /// Gives the renderer all that is attached to a context, before the context runs.
    pub fn prepare(&mut self, id: u32, resources: &mut Resources) -> Result<()> {
        for resource in std::mem::take(&mut self.get(id)?.waiting) {
            match resources.move_to_renderer(resource) {
                Ok(()) => resources.renderer()?.attach_resource(id, resource),
                Err(error) => {
                    warn!("context {id} cannot use 2D resource {resource}: {error}");
                    self.detach(id, resource, resources)?;
                }
            }
        }
        Ok(())
    }
}

/// Checks the framing of a virgl command stream, which the renderer would run up to the fault.
pub fn check_stream(mut stream: &[u32]) -> Result<()> {
    while let Some((header, rest)) = stream.split_first() {
        if header & 0xff == STREAM_CREATE_RESOURCE {
            return Err(Error::Parameter(
                "the stream creates a blob, which OpenGL contexts may not",
            ));
        }
        stream = rest
            .get((header >> 16) as usize..)
            .ok_or(Error::Parameter("the stream ends inside a command"))?;
    }
    Ok(())
}
