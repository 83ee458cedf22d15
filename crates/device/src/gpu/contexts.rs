//! 3D contexts, and the resources attached to each.

use std::collections::{HashMap, HashSet};

use virtgpud_ipc::renderer::{Api, Request};

use super::error::{Error, Result};
use super::renderer::{Purpose, Renderer, Ticket};
use super::resources::Resources;
use crate::limits::{MAX_ATTACHMENTS, MAX_CONTEXTS, MAX_VULKAN_CONTEXTS};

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
    /// The request that has made it in the renderer. `None` once a GPU reset has taken it.
    made_by: Option<Ticket>,
    resources: HashSet<u32>,
    /// Those of `resources` that the renderer has not been given. Linux attaches every buffer that
    /// a program opens, so 2D ones stay plain buffers until the context really does something.
    waiting: HashSet<u32>,
}

impl Contexts {
    pub fn count(&self) -> usize {
        self.table.len()
    }

    pub fn has_live_vulkan(&self) -> bool {
        self.table.values().any(|context| context.api == Api::Vulkan && context.made_by.is_some())
    }

    fn get(&mut self, id: u32) -> Result<&mut Context> {
        self.table.get_mut(&id).ok_or(Error::Context(id, "does not exist"))
    }

    /// Fails unless the context can do work.
    pub fn api(&mut self, id: u32) -> Result<Api> {
        let context = self.get(id)?;
        context.made_by.map(|_| context.api).ok_or(Error::Context(id, "was lost in a GPU reset"))
    }

    pub fn create(
        &mut self,
        id: u32,
        api: Api,
        name: String,
        renderer: &mut Renderer,
    ) -> Result<()> {
        if id == 0 || self.table.contains_key(&id) {
            return Err(Error::Context(id, "is reserved or in use"));
        }
        let vulkan = self.table.values().filter(|context| context.api == Api::Vulkan).count();
        if self.table.len() >= MAX_CONTEXTS || (api == Api::Vulkan && vulkan >= MAX_VULKAN_CONTEXTS)
        {
            return Err(Error::OutOfMemory("there are too many contexts"));
        }
        let made_by = Some(renderer.request(
            Request::CreateContext { context: id, api, name },
            Purpose::CreateContext(id),
        ));
        self.table.insert(
            id,
            Context { api, made_by, resources: HashSet::new(), waiting: HashSet::new() },
        );
        Ok(())
    }

    pub fn destroy(&mut self, id: u32, renderer: &mut Renderer) -> Result<()> {
        self.attachments -= self.get(id)?.resources.len();
        if self.table.remove(&id).is_some_and(|context| context.made_by.is_some()) {
            renderer.destroy_context(id);
        }
        Ok(())
    }

    /// The guest may have destroyed it since, and made another with the same id.
    pub fn is_made_by(&self, id: u32, ticket: Ticket) -> bool {
        self.table.get(&id).is_some_and(|context| context.made_by == Some(ticket))
    }

    /// After a GPU reset they refuse all work, and only wait to be destroyed.
    pub fn lose(&mut self) {
        for context in self.table.values_mut() {
            (context.made_by, context.waiting) = (None, HashSet::new());
        }
    }

    pub fn attach(
        &mut self,
        id: u32,
        resource: u32,
        resources: &Resources,
        renderer: &mut Renderer,
    ) -> Result<()> {
        let is_full = self.attachments >= MAX_ATTACHMENTS;
        let context = self.get(id)?;
        let is_blob = resources.size(resource)?.is_none();
        if is_full {
            return Err(Error::OutOfMemory("too many resources are attached to contexts"));
        }
        if !context.resources.insert(resource) {
            return Ok(());
        }
        if context.made_by.is_some() && resources.is_in_renderer(resource) {
            renderer.request(Request::AttachResource { context: id, resource }, Purpose::Upkeep);
        } else if !is_blob && context.api == Api::OpenGl {
            context.waiting.insert(resource);
        }
        self.attachments += 1;
        Ok(())
    }

    pub fn detach(
        &mut self,
        id: u32,
        resource: u32,
        resources: &Resources,
        renderer: &mut Renderer,
    ) -> Result<()> {
        let context = self.get(id)?;
        resources.size(resource)?;
        if context.resources.remove(&resource) {
            let was_given = !context.waiting.remove(&resource) && context.made_by.is_some();
            if was_given && resources.is_in_renderer(resource) {
                renderer
                    .request(Request::DetachResource { context: id, resource }, Purpose::Upkeep);
            }
            self.attachments -= 1;
        }
        Ok(())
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
    pub fn prepare(
        &mut self,
        id: u32,
        resources: &mut Resources,
        renderer: &mut Renderer,
    ) -> Result<()> {
        for resource in std::mem::take(&mut self.get(id)?.waiting) {
            resources.move_to_renderer(resource, renderer)?;
            renderer.request(Request::AttachResource { context: id, resource }, Purpose::Upkeep);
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
