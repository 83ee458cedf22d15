//! The scenes of `virtgpud_test_streams` on a real backend, as they are and with mistakes.

use std::collections::BTreeMap;
use std::ops::Range;

use virtgpud_test_streams::{Scene, nearly_valid};

use crate::rfb::Viewer;
use crate::support::Picture;
use crate::vmm::Vm;
use crate::vmm::command::*;
use crate::vmm::program::{Program, plain_picture};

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
