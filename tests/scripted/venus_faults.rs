//! Vulkan's processes and the renderer outlive each other, and a stuck Vulkan context costs only itself.

use rustix::process::Signal;
use virtgpud_test_streams::faults;

use crate::rebind::start_scene;
use crate::recovery;
use crate::support::{Backend, Picture, family, figure, signal, stdout, wait_until};
use crate::venus::{hang, start};
use crate::vmm::Vm;
use crate::vmm::command::*;
use crate::vmm::venus::{ALLOCATE, BYTES, COLOUR, FILL, MAKE_DEVICE};

/// A Vulkan program with its device and memory. The function has it fill that, and checks the picture.
fn start_vulkan_program(vm: &mut Vm, context: u32) -> impl FnOnce(&Backend, &mut Vm) + use<> {
    let blob = 10 + context;
    vm.run([create_vulkan_context(context), submit(context, &[MAKE_DEVICE, ALLOCATE].concat())]);
    vm.run([host_blob(context, blob, BYTES.into()).with(2, SHAREABLE).with(4, 4)]);
    vm.run([scanout_blob(blob, 100, 80, 400, 0), flush(blob, [0, 0, 100, 80])]);
    move |backend, vm| {
        vm.run([submit(context, FILL).on_ring(1, 1)]);
        vm.run([scanout_blob(blob, 100, 80, 400, 0), flush(blob, [0, 0, 100, 80])]);
        backend.screenshot().equals(&Picture::solid(100, 80, COLOUR)).unwrap();
    }
}

fn start_backend(options: &str) -> (Backend, Vm) {
    let (backend, vm) = Vm::start(&format!("--renderer software --vulkan {options}"));
    vm.vmm.offer_shared_memory();
    (backend, vm)
}

fn wait_for_failure(backend: &Backend, words: &str) {
    backend.wait_for_status("/processes/vulkan_renderer/failures", 1);
    let text = stdout(backend.run(&["status"]));
    assert!(text.contains("failures of the Vulkan renderer: 1") && text.contains(words), "{text}");
    let figures = ["/device/gpu_resets", "/processes/renderer/failures"];
    assert_eq!(figures.map(|pointer| backend.figure(pointer)), [1, 0]);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_vulkan_program_outlives_a_crash_a_kill_and_a_rebind_of_the_renderer() {
    let (backend, mut vm) = start_backend("");
    let finish_program = start_vulkan_program(&mut vm, 2);
    backend.screenshot();
    signal(backend.child("renderer"), Signal::ABORT);
    recovery::wait_for_failure(&backend, 1, "crashed");
    vm.run([create_context(1)]);
    signal(backend.child("renderer"), Signal::KILL);
    recovery::wait_for_failure(&backend, 2, "was killed");
    stdout(backend.run(&["rebind"]));
    finish_program(&backend, &mut vm);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn vulkan_goes_on_while_opengl_hangs() {
    let (backend, mut vm) = start_backend("");
    vm.run([create_context(1)]);
    vm.offer(&submit(1, &faults::hang()).fenced(1));
    recovery::wait_until_stalled(&backend);
    vm.run([create_vulkan_context(2), host_blob(2, 5, 4096), submit(2, &[]).on_ring(0, 2)]);
    assert_eq!(backend.figure("/device/gpu_resets"), 0);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn opengl_outlives_the_vulkan_renderer() {
    for (fault, cause) in [(Signal::KILL, "was killed"), (Signal::STOP, "no progress for 2s")] {
        let (backend, mut vm) = start_backend("--renderer-timeout 2s");
        let finish_scene = start_scene(&mut vm);
        let _ = start_vulkan_program(&mut vm, 2);
        let old = family(backend.child("vulkan"));
        signal(old[0], fault);
        assert!([UNSPECIFIED, BAD_CONTEXT].contains(&vm.ask(host_blob(2, 5, 4096)).code));
        wait_for_failure(&backend, cause);
        wait_until("its contexts are gone", || old.iter().all(|&pid| figure(pid, "VmSize") == 0));
        assert_eq!(vm.ask(submit(2, &[])).code, BAD_CONTEXT);
        vm.run([unref(12), destroy_context(2)]);
        finish_scene(&backend, &mut vm);
        start_vulkan_program(&mut vm, 2)(&backend, &mut vm);
    }
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_stuck_vulkan_context_costs_only_itself() {
    let (backend, mut vm) = start_backend("--renderer-timeout 5s");
    vm.run([create_vulkan_context(3)]);
    hang(&backend, &mut vm, 3);
    assert_eq!(vm.take().code, OK);
    let finish_program = start_vulkan_program(&mut vm, 2);
    vm.offer(&submit(3, &[]).on_ring(0, 1));
    vm.offer(&host_blob(3, 5, 4096));
    recovery::wait_until_stalled(&backend);
    // OpenGL does not wait for that.
    recovery::check_new_context(&backend, &mut vm, 1, 0x336699);
    assert!(!backend.log().contains("has stopped answering"));

    let replies = [vm.take(), vm.take()];
    assert!(
        replies.iter().any(|it| it.fence == Some(1))
            && replies.iter().any(|it| it.code == BAD_PARAMETER)
    );
    assert!(backend.log().contains(r#"Vulkan context 3 of "test" has stopped answering"#));
    assert_eq!(vm.ask(submit(3, &[])).code, BAD_CONTEXT);
    finish_program(&backend, &mut vm);
    assert_eq!(backend.figure("/device/gpu_resets"), 0);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn the_death_of_the_render_server_is_noticed() {
    let (backend, mut vm) = start();
    let old = family(backend.render_server());
    old.iter().for_each(|&pid| signal(pid, Signal::STOP));
    vm.offer(&submit(1, &[]).on_ring(0, 5));
    signal(old[0], Signal::KILL);
    assert_eq!(vm.take().fence, Some(5));
    wait_for_failure(&backend, "render server has ended");
    wait_until("its contexts are gone", || old.iter().all(|&pid| figure(pid, "VmSize") == 0));
    assert_eq!(vm.ask(host_blob(1, 5, 4096)).code, BAD_CONTEXT);
    vm.run([
        create_vulkan_context(2),
        host_blob(2, 5, 4096),
        unref(4),
        submit(2, &[]).on_ring(0, 6),
    ]);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_blob_that_waits_for_a_stuck_renderer_does_not_stop_2d() {
    let (backend, mut vm) = start();
    signal(backend.child("vulkan"), Signal::STOP);
    vm.offer(&host_blob(1, 5, 4096));
    vm.offer(&map_blob(5, 0));
    vm.show(0, 1, &Picture::pattern(100, 80, 1));
    backend.screenshot().equals(&Picture::pattern(100, 80, 1)).unwrap();
    signal(backend.child("vulkan"), Signal::CONT);
    vm.vmm.answer_mapping();
    assert_eq!([vm.take().code, vm.take().code], [OK, 0x1106]);
}
