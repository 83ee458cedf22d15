//! The scenes of `virtgpud_test_streams` on a real backend, as they are and with mistakes.

use std::collections::BTreeMap;
use std::ops::Range;

use virtgpud_test_streams::world::{BACKING_BYTES, PICTURE, RESOURCES, SIZE};
use virtgpud_test_streams::{BACKGROUND, Scene, TEXELS, nearly_valid};
use virtgpud_virgl::fields::{Description, ResourceId};

use crate::rfb::Viewer;
use crate::support::{Backend, Picture};
use crate::vmm::Vm;
use crate::vmm::command::*;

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

    fn restart(&self, vm: &mut Vm) {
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

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn scenes_without_mistakes_are_accepted_and_draw() {
    let (backend, mut vm) = Vm::start("--renderer software --no-vulkan");
    let program = Program::start(&mut vm, 1);
    vm.run([program.submit(&Scene::plain().stream())]);
    program.picture(&backend, &mut vm).equals(&plain_picture()).unwrap();
    for seed in 0..20 {
        program.restart(&mut vm);
        vm.run([program.submit(&Scene::varied(seed).stream())]);
        let picture = program.picture(&backend, &mut vm);
        assert!(picture.pixels.iter().any(|&pixel| pixel != 0), "seed {seed} draws nothing");
    }
}

/// Runs nearly valid streams, while a viewer watches a 2D screen that changes after each.
fn run_streams(seeds: Range<u64>) {
    let (backend, mut vm) =
        Vm::start("--renderer software --no-vulkan --vnc 127.0.0.1:0 --insecure");
    vm.show(0, 1, &Picture::pattern(64, 64, 0));
    let (mut viewer, mut replies) = (Viewer::connect(&backend, &[]), BTreeMap::<_, u32>::new());
    let program = Program::start(&mut vm, 1);
    for seed in seeds.clone() {
        let reply = vm.ask(program.submit(&nearly_valid(seed)).fenced(seed));
        assert_eq!(reply.fence, Some(seed));
        *replies.entry(reply.code).or_default() += 1;
        program.restart(&mut vm);
        let picture = Picture::pattern(64, 64, seed as u32 + 1);
        vm.update(1, 0, 0, &picture);
        viewer.wait_for(&picture);
        assert_eq!(backend.figure("/device/gpu_resets"), 0, "seed {seed}");
    }
    vm.run([program.submit(&Scene::plain().stream())]);
    program.show(&mut vm);
    viewer.wait_for(&plain_picture());
    println!("{seeds:?}: replies {replies:?}");
    assert!(replies.contains_key(&OK) && replies.contains_key(&BAD_PARAMETER));
    assert_eq!(backend.figure("/processes/console/failures"), 0);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn no_nearly_valid_stream_costs_the_renderer() {
    run_streams(0..200);
}

mod soak {
    #[test]
    #[ignore = "long; run scripts/test soak"]
    fn twenty_thousand_nearly_valid_streams() {
        std::thread::scope(|scope| {
            for first in (0..20_000).step_by(10_000) {
                scope.spawn(move || super::run_streams(first..first + 10_000));
            }
        });
    }
}
