//! The scenes and their mistakes, through the checks: alone, and into virglrenderer under AddressSanitizer.

mod rules;
mod sanitizers;

use std::sync::LazyLock;

use virtgpud_ipc::renderer::Texture;
use virtgpud_screen::Size;
use virtgpud_test_streams::{Sample, SampleResource, Scene};
use virtgpud_virgl::fields::{Description, ResourceId};
use virtgpud_virgl::{Checked, CheckedTexture, Context, Resource, Resources};

/// The resources of one context.
struct World<'a>(&'a [SampleResource]);

impl Resources for World<'_> {
    fn get(&self, id: ResourceId) -> Option<Resource> {
        let SampleResource { description, backing_bytes, .. } =
            self.0.iter().find(|it| it.id == id)?;
        let Description {
            target, format, bind, depth, array_size, last_level, samples, flags, ..
        } = *description;
        let size = Size::new(description.width, description.height);
        let texture =
            Texture { target, format, bind, size, depth, array_size, last_level, samples, flags };
        let texture = Some(CheckedTexture::new(texture).unwrap());
        Some(Resource { texture, backing_bytes: (*backing_bytes).into() })
    }

    fn set_type(&mut self, id: ResourceId, _: CheckedTexture) {
        panic!("{id:?} has a type already");
    }
}

/// Checks a stream on the resources of the scenes.
fn check(context: &mut Context, stream: &[u32]) -> Checked {
    static SCENE: LazyLock<Sample> = LazyLock::new(|| Sample::of_scene(Scene::plain()));
    check_on(&SCENE.resources, context, stream)
}

fn check_on(resources: &[SampleResource], context: &mut Context, stream: &[u32]) -> Checked {
    context.check(stream, &mut World(resources), usize::MAX).unwrap()
}
