//! 3D contexts, and the resources attached to each.

use std::collections::{HashMap, HashSet};

use log::warn;

use super::reply::{Error, Result};
use super::resources::Resources;
use crate::limits::{MAX_ATTACHMENTS, MAX_CONTEXTS};

/// `VIRGL_CCMD_PIPE_RESOURCE_CREATE`, which allocates for a blob behind the device's back.
const STREAM_CREATE_RESOURCE: u32 = 48;

#[derive(Default)]
pub struct Contexts {
    table: HashMap<u32, Context>,
}

#[derive(Default)]
struct Context {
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

    pub fn create(&mut self, id: u32, name: &str, resources: &mut Resources) -> Result<()> {
        if id == 0 || self.table.contains_key(&id) {
            return Err(Error::Context(id, "is reserved or in use"));
        }
        if self.table.len() >= MAX_CONTEXTS {
            return Err(Error::OutOfMemory("there are too many contexts"));
        }
        resources.renderer()?.create_context(id, name)?;
        self.table.insert(id, Context::default());
        Ok(())
    }

    pub fn destroy(&mut self, id: u32, resources: &mut Resources) -> Result<()> {
        self.get(id)?;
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
        let attachments: usize = self.table.values().map(|context| context.resources.len()).sum();
        let context = self.get(id)?;
        resources.size(resource)?;
        if attachments >= MAX_ATTACHMENTS {
            return Err(Error::OutOfMemory("too many resources are attached to contexts"));
        }
        if !context.resources.insert(resource) {
            return Ok(());
        }
        if resources.is_in_renderer(resource) {
            resources.renderer()?.attach_resource(id, resource);
        } else {
            context.waiting.insert(resource);
        }
        Ok(())
    }

    pub fn detach(&mut self, id: u32, resource: u32, resources: &mut Resources) -> Result<()> {
        let context = self.get(id)?;
        resources.size(resource)?;
        if context.resources.remove(&resource) && !context.waiting.remove(&resource) {
            resources.renderer()?.detach_resource(id, resource);
        }
        Ok(())
    }

    /// Takes a destroyed resource out of every context. The renderer does the same by itself.
    pub fn forget(&mut self, resource: u32) {
        for context in self.table.values_mut() {
            context.resources.remove(&resource);
            context.waiting.remove(&resource);
        }
    }

    pub fn has(&self, id: u32, resource: u32) -> bool {
        self.table.get(&id).is_some_and(|context| context.resources.contains(&resource))
    }

    /// Gives the renderer all that is attached to a context, before the context runs.
    pub fn prepare(&mut self, id: u32, resources: &mut Resources) -> Result<()> {
        let context = self.get(id)?;
        for resource in context.waiting.drain() {
            match resources.move_to_renderer(resource) {
                Ok(()) => resources.renderer()?.attach_resource(id, resource),
                Err(error) => {
                    warn!("context {id} cannot use 2D resource {resource}: {error}");
                    context.resources.remove(&resource);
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
                "the stream creates a blob, and blobs were not negotiated",
            ));
        }
        stream = rest
            .get((header >> 16) as usize..)
            .ok_or(Error::Parameter("the stream ends inside a command"))?;
    }
    Ok(())
}
