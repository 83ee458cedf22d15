//! A guest's OpenGL program, which runs the scenes of `virtgpud_test_streams`.

use virtgpud_test_streams::world::{BACKING_BYTES, PICTURE, RESOURCES, SIZE};
use virtgpud_test_streams::{BACKGROUND, Scene, TEXELS};
use virtgpud_virgl::command::Command as Virgl;
use virtgpud_virgl::fields::{Description, ResourceId};
use virtgpud_virgl::packets;

use super::Vm;
use super::command::*;
use crate::support::{Backend, Picture};

/// A context with its own copy of the resources that scenes use.
pub struct Program {
    pub context: u32,
    /// Where the backings of its resources begin.
    memory: u64,
}

impl Program {
    pub fn start(vm: &mut Vm, context: u32) -> Self {
        let memory = vm.vmm.ram.allocate(RESOURCES.len() as u64 * u64::from(BACKING_BYTES));
        let program = Self { context, memory };
        program.create(vm);
        program
    }

    fn create(&self, vm: &mut Vm) {
        let create = |&(resource, description): &(ResourceId, Description)| {
            let id = self.id(resource);
            let backing = attach_backing(id, &[(self.backing(resource), BACKING_BYTES)]);
            [create_described(id, description), backing, attach_resource(self.context, id)]
        };
        vm.run([create_context(self.context)].into_iter().chain(RESOURCES.iter().flat_map(create)));
    }

    /// Destroys the context and its resources, and makes them anew.
    pub fn restart(&self, vm: &mut Vm) {
        let unrefs = RESOURCES.iter().map(|&(resource, _)| unref(self.id(resource)));
        vm.run([destroy_context(self.context)].into_iter().chain(unrefs));
        self.create(vm);
    }

    /// The id that one of the scenes' resources has on the device.
    pub fn id(&self, resource: ResourceId) -> u32 {
        100 * self.context + (resource.0 - PICTURE.0)
    }

    pub fn backing(&self, resource: ResourceId) -> u64 {
        self.memory + u64::from((resource.0 - PICTURE.0) * BACKING_BYTES)
    }

    /// Runs a stream on this program's resources.
    pub fn submit(&self, stream: &[u32]) -> Command {
        let ids = PICTURE.0..PICTURE.0 + RESOURCES.len() as u32;
        let relocate = |&word| if ids.contains(&word) { self.id(ResourceId(word)) } else { word };
        submit(self.context, &stream.iter().map(relocate).collect::<Vec<_>>())
    }

    pub fn show(&self, vm: &mut Vm) {
        vm.flip(0, self.id(PICTURE), SIZE, SIZE);
    }

    pub fn picture(&self, backend: &Backend, vm: &mut Vm) -> Picture {
        self.show(vm);
        backend.screenshot()
    }
}

pub fn create_described(id: u32, description: Description) -> Command {
    let Description { target, format, bind, width, height, depth, array_size, .. } = description;
    let Description { last_level, samples, flags, .. } = description;
    let words =
        [target, format, bind, width, height, depth, array_size, last_level, samples, flags];
    (1..).zip(words).fold(create_3d(id, 1, 1), |command, (index, word)| command.with(index, word))
}

/// What [`Scene::plain`] draws.
pub fn plain_picture() -> Picture {
    let triangle = |x, y| match x + y < SIZE - 1 {
        true => TEXELS[(y * 2 / SIZE * 2 + x * 2 / SIZE) as usize],
        false => BACKGROUND,
    };
    let thumbnail = Picture::draw(SIZE / 4, SIZE / 4, |x, y| triangle(x * 4 + 2, y * 4 + 2));
    let mut picture = Picture::draw(SIZE, SIZE, triangle);
    picture.paste(SIZE * 3 / 4, SIZE * 3 / 4, &thumbnail);
    picture
}

/// The plain scene up to its draw, and the rest. The first part uploads all that the draw reads.
pub fn plain_halves() -> (Vec<u32>, Vec<u32>) {
    let mut scene = Scene::plain().stream();
    let is_draw = |packet: &_| matches!(Virgl::parse(*packet), Ok(Virgl::DrawVbo { .. }));
    let draw = packets(&scene).unwrap().find(is_draw).unwrap().position;
    let rest = scene.split_off(draw);
    (scene, rest)
}
