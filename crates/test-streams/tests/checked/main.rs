//! The scenes and their mistakes, through the checks: alone, and into virglrenderer under AddressSanitizer.

mod rules;
mod sanitizers;

use virtgpud_ipc::renderer::Texture;
use virtgpud_screen::Size;
use virtgpud_test_streams::world::{BACKING_BYTES, RESOURCES};
use virtgpud_virgl::fields::{Description, ResourceId};
use virtgpud_virgl::{Checked, CheckedTexture, Context, Resource, Resources};

/// The resources of the scenes, all attached.
struct World;

impl Resources for World {
    fn get(&self, id: ResourceId) -> Option<Resource> {
        let (_, description) = RESOURCES.iter().find(|&&(known, _)| known == id)?;
        let Description {
            target, format, bind, depth, array_size, last_level, samples, flags, ..
        } = *description;
        let size = Size::new(description.width, description.height);
        let texture =
            Texture { target, format, bind, size, depth, array_size, last_level, samples, flags };
        let texture = Some(CheckedTexture::new(texture).unwrap());
        Some(Resource { texture, backing_bytes: BACKING_BYTES.into() })
    }

    fn set_type(&mut self, id: ResourceId, _: CheckedTexture) {
        panic!("{id:?} has a type already");
    }
}

fn check(context: &mut Context, stream: &[u32]) -> Checked {
    context.check(stream, &mut World, usize::MAX).unwrap()
}
