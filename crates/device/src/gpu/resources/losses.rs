//! What becomes of resources when the renderer loses them, their contents, or a query that is to fill them.

use std::sync::atomic::{Ordering, fence};

use virtgpud_ipc::renderer::{Request, Transfer};
use virtgpud_virgl::Kind;

use super::{Resource, Resources, Storage};
use crate::gpu::renderer::{Losses, Purpose, Renderer};

// `struct virgl_host_query_state` has a word for the state, one for the result's size, and the result.
const VIRGL_QUERY_STATE_DONE: u32 = 1;
const RESULT_OFFSET: u64 = 8;
/// The result of a query that is lost. It says that something was visible, so that programs draw it.
const LOST_RESULT: u64 = 1;

impl Resources {
    /// Notes that the renderer is being replaced, at the price of `losses`.
    pub fn follow_replacement(&mut self, losses: &Losses, renderer: &mut Renderer) {
        self.exports.clear();
        for &id in &losses.gone {
            self.withdraw(id, renderer);
        }
        for &id in &losses.emptied {
            let Some(&Storage::Rendered { texture, made_as_2d, .. }) = self.storage(id) else {
                continue;
            };
            if made_as_2d && losses.dropped.is_some() {
                // No context is left to use it, and there may be no renderer for a long time.
                self.withdraw(id, renderer);
            } else if !made_as_2d && texture.picture_format().is_some() {
                self.emptied.insert(id);
            }
        }
    }

    /// Notes that the resources that `can_reach` accepts may be getting new contents.
    pub fn note_writes(&mut self, can_reach: impl Fn(u32) -> bool) {
        self.emptied.retain(|&id| !can_reach(id));
    }

    /// Gives up a resource's place in the renderer. A 2D resource comes back from its backing, which has all
    /// that the guest has put into it.
    pub fn withdraw(&mut self, id: u32, renderer: &mut Renderer) {
        renderer.queue(Request::DestroyResource { resource: id }, Purpose::Upkeep);
        self.exports.remove(&id);
        let Some(resource) = self.table.get_mut(&id) else { return };
        match resource.storage {
            Storage::HostBlob { ref mut made_by, .. } => *made_by = None,
            Storage::Rendered { texture, made_as_2d, .. } => {
                resource.storage = Storage::Lost { texture };
                if made_as_2d && let Ok(storage) = Storage::new_2d(texture) {
                    resource.storage = storage;
                    self.copy_from_backing(id, Transfer::flat(texture.size().rect(), 0, 0));
                }
            }
            _ => {}
        }
    }

    /// Gives a result to each of these buffers that has none. Mesa waits for one without limit.
    pub fn answer_queries(&self, buffers: Vec<u32>) {
        for id in buffers {
            let Some(Resource { storage, mapping: Some(backing), .. }) = self.table.get(&id) else {
                continue;
            };
            let mut state = [0; size_of::<u32>()];
            backing.read(0, &mut state);
            let is_for_answers =
                storage.texture().is_some_and(|texture| texture.kind() == Kind::Answer);
            if is_for_answers && u32::from_ne_bytes(state) != VIRGL_QUERY_STATE_DONE {
                backing.write(RESULT_OFFSET, &LOST_RESULT.to_ne_bytes());
                fence(Ordering::Release);
                backing.write(0, &VIRGL_QUERY_STATE_DONE.to_ne_bytes());
            }
        }
    }
}
