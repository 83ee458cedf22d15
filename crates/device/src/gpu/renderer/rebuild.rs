//! Making a [`Model`] again in a new renderer: what to save from the old one, and the requests to send.

use std::collections::HashSet;

use virtgpud_ipc::renderer::{BlobContents, Direction, Request, Transfer, Words};
use virtgpud_virgl::{self as virgl, CheckedTexture, Kind};

use super::model::{Context, Model, Origin, Region, Resource};
use super::saved::Saved;
use crate::gpu::contexts::NO_CONTEXT;

impl Resource {
    /// Its texture, if its contents lie in the renderer's own memory.
    fn own_contents(&self) -> Option<CheckedTexture> {
        let has_contents =
            |texture: &CheckedTexture| matches!(texture.kind(), Kind::Texture | Kind::Buffer);
        self.texture.filter(has_contents).filter(|_| matches!(self.origin, Origin::Created))
    }
}

impl Model {
    /// The resources whose contents lie in the renderer's own memory.
    pub fn resources_with_contents(&self) -> impl Iterator<Item = (u32, CheckedTexture)> {
        self.resources.iter().filter_map(|(&id, resource)| Some((id, resource.own_contents()?)))
    }

    /// The resources whose contents are worth a rescue. Those come last whose reading may wait for a draw that
    /// never ends: what a lost context has too, and what has several samples.
    pub fn resources_to_rescue(&self) -> Vec<(u32, CheckedTexture)> {
        let attached_to = |is_live: bool| -> HashSet<u32> {
            let contexts = self.contexts.values().filter(|context| context.is_live() == is_live);
            contexts.flat_map(|context| &context.attached).copied().collect()
        };
        let (of_live, of_lost) = (attached_to(true), attached_to(false));
        let mut wanted: Vec<_> = self.resources_with_contents().collect();
        wanted.retain(|(id, _)| of_live.contains(id) || !of_lost.contains(id));
        wanted.sort_by_key(|&(id, texture)| (texture.samples() > 1, of_lost.contains(&id), id));
        wanted
    }

    /// The model of a new renderer. The guest's lost contexts are in it, since no request makes those.
    pub fn lost_contexts_only(&self) -> Self {
        let mut model = Self::default();
        for (&id, context) in self.contexts.iter().filter(|(_, context)| !context.is_live()) {
            let &Context { capset, needs, ref name, ref attached, .. } = context;
            let (name, attached, shadow) =
                (name.clone(), attached.clone(), virgl::Context::default());
            model.contexts.insert(id, Context { capset, needs, name, attached, shadow });
            model.lose(id);
        }
        model
    }

    /// Takes over the state that no request carries, from the model that this is a rebuild of.
    pub fn inherit(&mut self, original: Self) {
        for (id, Context { mut shadow, .. }) in original.contexts {
            let Some(context) = self.contexts.get_mut(&id) else { continue };
            if context.is_live() {
                context.shadow.adopt_unfinished_shaders(shadow);
            } else {
                shadow.lose();
                context.shadow = shadow;
            }
        }
    }

    /// The requests that give a new renderer all that this model has.
    pub fn requests_to_rebuild(&self, saved: Option<&Saved>) -> Vec<Request> {
        let mut requests = Vec::new();
        for (&address, &Region { length, ref file, offset }) in &self.regions {
            requests.push(Request::MapRegion { address, length, file: file.clone(), offset });
        }
        for (context, &Context { capset, needs, ref name, .. }) in self.live_contexts() {
            requests.push(Request::CreateContext { context, capset, needs, name: name.clone() });
        }
        for (&id, resource) in &self.resources {
            requests.extend(self.creation(id, resource));
            if !resource.extents.is_empty() {
                requests
                    .push(Request::SetBacking { resource: id, extents: resource.extents.clone() });
            }
        }

        requests.extend(saved.into_iter().flat_map(Saved::requests_to_load));
        for (id, texture) in self.unsaved(saved) {
            requests.extend(refill(id, texture, self.resources[&id].backing_bytes));
        }

        for (context, Context { attached, shadow, .. }) in self.live_contexts() {
            requests.extend(
                attached.iter().map(|&resource| Request::AttachResource { context, resource }),
            );
            let streams = shadow.replay().into_iter();
            requests
                .extend(streams.map(|stream| Request::Submit { context, stream: Words(stream) }));
        }
        requests
    }

    /// The resources whose contents are not among those `saved`.
    pub fn unsaved(&self, saved: Option<&Saved>) -> impl Iterator<Item = (u32, CheckedTexture)> {
        let saved: HashSet<u32> = saved.into_iter().flat_map(Saved::resources).collect();
        self.resources_with_contents().filter(move |(id, _)| !saved.contains(id))
    }

    pub fn live_contexts(&self) -> impl Iterator<Item = (u32, &Context)> {
        self.contexts
            .iter()
            .filter(|(_, context)| context.is_live())
            .map(|(&id, context)| (id, context))
    }

    /// The request that makes a resource again, unless it has ended with its context.
    fn creation(&self, id: u32, resource: &Resource) -> Option<Request> {
        match &resource.origin {
            Origin::Created => Some(super::create_request(id, &resource.texture?)),
            Origin::ImportedBuffer(memory) => {
                let (context, _) =
                    self.live_contexts().find(|(_, context)| context.attached.contains(&id))?;
                let contents = BlobContents::Buffer(resource.texture?.description());
                Some(Request::ImportBlob {
                    context,
                    resource: id,
                    memory: memory.clone(),
                    contents,
                })
            }
            Origin::Adopted(blob) => Some(Request::AdoptBlob { resource: id, blob: blob.clone() }),
        }
    }
}

/// The transfers that fill a resource from its backing, if that has room for all of it. The backing has
/// what the guest has uploaded through it, which for most buffers is everything.
fn refill(resource: u32, texture: CheckedTexture, backing_bytes: u64) -> Vec<Request> {
    let mut requests = Vec::new();
    let mut offset = 0;
    for (level, (size, depth)) in (0..).zip(texture.levels()) {
        let transfer = Transfer { depth, level, ..Transfer::flat(size.rect(), offset, 0) };
        if size.rect().is_empty() || texture.check_transfer(&transfer, backing_bytes).is_err() {
            return Vec::new();
        }
        let direction = Direction::ToHost;
        requests.push(Request::Transfer { context: NO_CONTEXT, resource, direction, transfer });
        offset += texture.box_bytes(size, depth);
    }
    requests
}
