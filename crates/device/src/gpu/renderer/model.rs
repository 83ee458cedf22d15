//! What a renderer holds, as the requests so far have left it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::sync::Arc;

use virtgpud_ipc::renderer::{BlobContents, CapsetNeeds, ExportedBlob, Request, SharedMemory};
use virtgpud_memory::Extent;
use virtgpud_virgl::fields::ResourceId;
use virtgpud_virgl::{self as virgl, Checked, CheckedTexture, CutShort};

/// All that a renderer holds, but for the contents of resources.
#[derive(Default)]
pub struct Model {
    /// The regions of guest memory, by their addresses.
    pub regions: BTreeMap<u64, Region>,
    pub resources: HashMap<u32, Resource>,
    /// The guest's OpenGL contexts, the lost ones too.
    pub contexts: BTreeMap<u32, Context>,
}

pub struct Region {
    pub length: u64,
    pub file: Arc<File>,
    pub offset: u64,
}

pub struct Resource {
    pub origin: Origin,
    /// `None` for a blob of Vulkan's, until a stream says what it holds.
    pub texture: Option<CheckedTexture>,
    pub extents: Vec<Extent>,
    pub backing_bytes: u64,
}

/// How a resource was made.
pub enum Origin {
    Created,
    /// It is an OpenGL buffer in this memory of the device's.
    ImportedBuffer(SharedMemory),
    /// It is a blob of the Vulkan renderer.
    Adopted(ExportedBlob),
}

pub struct Context {
    pub capset: u32,
    pub needs: CapsetNeeds,
    pub name: String,
    pub attached: HashSet<u32>,
    /// The state that its streams have made.
    pub shadow: virgl::Context,
}

impl Context {
    /// Whether the renderer has the context.
    pub fn is_live(&self) -> bool {
        !self.shadow.is_lost()
    }

    /// The buffers in which the guest may be waiting for the result of a query.
    pub fn result_buffers(&self) -> impl Iterator<Item = u32> {
        self.shadow.result_buffers().map(|buffer| buffer.0)
    }
}

impl Model {
    /// Does to the model what `request` does to a renderer. A virgl stream must have been checked.
    pub fn apply(&mut self, request: &Request) {
        match *request {
            Request::CreateContext { context, capset, needs, ref name } => {
                let (attached, shadow) = Default::default();
                let name = name.clone();
                self.contexts.insert(context, Context { capset, needs, name, attached, shadow });
            }
            Request::DestroyContext { context } => drop(self.contexts.remove(&context)),
            Request::EndContext { context } => self.lose(context),
            Request::AttachResource { context, resource } => self.attach(context, resource),
            Request::DetachResource { context, resource } => {
                self.contexts.get_mut(&context).into_iter().for_each(|it| detach(it, resource))
            }
            Request::Submit { context, ref stream } => {
                if let Some(context) = self.contexts.get_mut(&context) {
                    context.shadow.follow(&stream.0);
                }
            }

            Request::CreateResource { resource, texture, .. } => {
                self.create(resource, Origin::Created, CheckedTexture::new(texture).ok())
            }
            Request::AdoptBlob { resource, ref blob } => {
                self.create(resource, Origin::Adopted(blob.clone()), None)
            }
            Request::ImportBlob {
                context,
                resource,
                ref memory,
                contents: BlobContents::Buffer(buffer),
            } => {
                let origin = Origin::ImportedBuffer(memory.clone());
                self.create(resource, origin, CheckedTexture::new(buffer).ok());
                self.attach(context, resource);
            }
            Request::DestroyResource { resource } => {
                self.resources.remove(&resource);
                self.contexts.values_mut().for_each(|context| detach(context, resource));
            }

            Request::MapRegion { address, length, ref file, offset } => {
                self.regions.insert(address, Region { length, file: file.clone(), offset });
            }
            Request::UnmapRegion { address } => drop(self.regions.remove(&address)),
            Request::SetBacking { resource, ref extents } => {
                if let Some(resource) = self.resources.get_mut(&resource) {
                    resource.backing_bytes = extents.iter().map(|it| u64::from(it.length)).sum();
                    resource.extents = extents.clone();
                }
            }
            Request::CreateBlob { .. }
            | Request::ImportBlob { .. }
            | Request::Transfer { .. }
            | Request::WritePixels { .. }
            | Request::SaveContents(_)
            | Request::LoadContents { .. }
            | Request::ReadPixels { .. }
            | Request::ReadExactTiles { .. }
            | Request::Export { .. }
            | Request::CreateFence { .. } => {}
        }
    }

    /// Checks a virgl stream, and takes its context to the state after it. That state may take `max_bytes`.
    pub fn check(
        &mut self,
        context: u32,
        stream: &[u32],
        max_bytes: usize,
    ) -> Result<Checked, CutShort> {
        let Some(Context { attached, shadow, .. }) = self.contexts.get_mut(&context) else {
            return Ok(Checked::default());
        };
        shadow.check(stream, &mut Attached { ids: attached, all: &mut self.resources }, max_bytes)
    }

    /// Notes that the renderer no longer has a context, though the guest has.
    pub fn lose(&mut self, context: u32) {
        if let Some(context) = self.contexts.get_mut(&context) {
            context.shadow.lose();
        }
    }

    pub fn is_live(&self, context: u32) -> bool {
        self.contexts.get(&context).is_some_and(Context::is_live)
    }

    fn create(&mut self, id: u32, origin: Origin, texture: Option<CheckedTexture>) {
        self.resources
            .insert(id, Resource { origin, texture, extents: Vec::new(), backing_bytes: 0 });
    }

    fn attach(&mut self, context: u32, resource: u32) {
        let is_usable =
            |it: &Resource| !matches!(&it.origin, Origin::Adopted(blob) if !blob.is_dmabuf);
        if let Some(context) = self.contexts.get_mut(&context)
            && self.resources.get(&resource).is_some_and(is_usable)
        {
            context.attached.insert(resource);
        }
    }
}

fn detach(context: &mut Context, resource: u32) {
    if context.attached.remove(&resource) {
        context.shadow.note_detachment(ResourceId(resource));
    }
}

/// The resources that one context can use.
struct Attached<'a> {
    ids: &'a HashSet<u32>,
    all: &'a mut HashMap<u32, Resource>,
}

impl virgl::Resources for Attached<'_> {
    fn get(&self, id: ResourceId) -> Option<virgl::Resource> {
        let &Resource { texture, backing_bytes, .. } = self.all.get(self.ids.get(&id.0)?)?;
        Some(virgl::Resource { texture, backing_bytes })
    }

    fn set_type(&mut self, id: ResourceId, texture: CheckedTexture) {
        self.all.entry(id.0).and_modify(|resource| resource.texture = Some(texture));
    }
}
