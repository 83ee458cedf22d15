//! `--max-memory` bounds all that the renderer holds, and not only resources.

use rustix::process::Signal;
use virtgpud_test_streams::faults;

use crate::recovery::{check_new_context, wait_for_failure};
use crate::sandbox;
use crate::support::{Backend, Picture, family, figure, signal, wait_until};
use crate::vmm::Vm;
use crate::vmm::command::*;

const LIMIT: u64 = 256 << 20;

/// Context 1 is innocent, and context 2 is for the test. Also returns the renderer's peak so far.
fn start() -> (Backend, Vm, u64) {
    let (backend, mut vm) = Vm::start("--renderer software --no-vulkan --max-memory 256M");
    check_new_context(&backend, &mut vm, 1, 0x00ff00);
    vm.run([create_context(2)]);
    let peak = figure(backend.child("renderer"), "VmHWM") << 10;
    (backend, vm, peak)
}

/// Context 2 runs the commands of one step after another, until it has been ended alone.
fn check_growth(step: impl Fn(u32) -> Vec<Command>) {
    let (backend, mut vm, before) = start();
    let (renderer, mut most_shown) = (backend.child("renderer"), 0);
    for number in 0.. {
        let mut codes = step(number).into_iter().map(|command| vm.ask(command).code);
        if let Some(code) = codes.find(|&code| code != OK) {
            // A context that was ended between its streams is lost by the next.
            assert!([OUT_OF_MEMORY, BAD_CONTEXT].contains(&code), "{code:#x}");
            break;
        }
        most_shown = most_shown.max(backend.figure("/processes/renderer_memory_bytes"));
        assert!(most_shown < 2 * LIMIT);
    }
    let growth = (figure(renderer, "VmHWM") << 10) - before;
    println!("it grew by {} MiB, and status showed up to {}", growth >> 20, most_shown >> 20);
    assert!(growth < 2 * LIMIT && backend.log().contains("ended context 2"));
    assert!(backend.figure("/processes/renderer_memory_bytes") < LIMIT / 2);

    vm.run([clear(1, 1, 0x0000ff), flush(1, [0, 0, 100, 80]), destroy_context(2)]);
    backend.screenshot().equals(&Picture::solid(100, 80, 0x0000ff)).unwrap();
    assert_eq!((backend.figure("/device/gpu_resets"), backend.child("renderer")), (0, renderer));
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn freed_textures_that_surfaces_hold() {
    check_growth(|number| {
        let (texture, stream) = (10 + number, faults::surface(10 + number, 10 + number));
        let hold = submit(2, &stream);
        vec![
            create_3d(texture, 2048, 2048),
            attach_resource(2, texture),
            clear(2, texture, 1).fenced(1),
            hold,
            unref(texture),
        ]
    });
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn sub_contexts_in_one_stream() {
    check_growth(|_| vec![submit(2, &faults::sub_contexts(1, 2000))]);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn shaders() {
    check_growth(|number| vec![submit(2, &faults::shaders(1 + number * 2000, 2000))]);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn state_objects() {
    check_growth(|number| vec![submit(2, &faults::state_objects(1 + number * 30_000, 30_000))]);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn shaders_whose_text_only_the_device_keeps() {
    check_growth(|number| vec![submit(2, &faults::padded_shaders(1 + number, 1, 4 << 20))]);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_texture_counts_with_the_padding_of_its_rows() {
    const TARGET: usize = 1;
    const ARRAY_SIZE: usize = 7;
    let (_backend, mut vm, _) = start();
    let thin = |layers| {
        let array = create_3d(9, 1, 16384)
            .with(TARGET, virtgpud_test_streams::world::PIPE_TEXTURE_2D_ARRAY);
        array.with(ARRAY_SIZE, layers)
    };
    assert_eq!([2048, 200].map(|layers| vm.ask(thin(layers)).code), [OUT_OF_MEMORY, OK]);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_crowd_of_small_contexts_does_not_get_the_largest_ended() {
    let (backend, mut vm, _) = start();
    vm.run([submit(1, &faults::sub_contexts(1, 20))]);
    let crowd: Vec<_> = (3..=512).take_while(|&id| vm.ask(create_context(id)).code == OK).collect();
    let is_refused = |vm: &mut Vm, command| vm.ask(command).code == OUT_OF_MEMORY;
    assert!(
        is_refused(&mut vm, create_3d(9, 6000, 6000)) && !backend.log().contains("ended context")
    );
    for id in crowd {
        vm.ask(submit(id, &faults::sub_contexts(1, 1)));
    }
    assert!(backend.log().contains("ended context"));
    vm.run([clear(1, 1, 0x0000ff), flush(1, [0, 0, 100, 80])]);
    backend.screenshot().equals(&Picture::solid(100, 80, 0x0000ff)).unwrap();
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn new_contexts_are_refused_before_any_is_ended() {
    let (backend, mut vm, _) = start();
    let refused = (3..=512).find(|&id| vm.ask(create_context(id)).code == OUT_OF_MEMORY);
    assert!(refused.is_some() && !backend.log().contains("ended context"));
    assert!((LIMIT..2 * LIMIT).contains(&(backend.metric("renderer_memory_bytes") as u64)));
    vm.run([clear(1, 1, 0x0000ff), clear(1, 1, 0x0000ff).fenced(1)]);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn growth_within_one_command_costs_the_renderer() {
    let (backend, mut vm) =
        sandbox::start("--renderer software --max-memory 256M", |it| it.env("SWELL", "1"));
    vm.run([create_context(2)]);
    vm.offer(&submit(2, &faults::hang()).fenced(1));
    sandbox::take_over(backend.child("renderer"), backend.child("renderer"));
    wait_for_failure(&backend, 1, "too much for --max-memory");
    println!("{}", backend.status()["processes"]["renderer"]["last_failure"]);
    // The stream runs again in the next renderer.
    wait_until("it is stuck", || backend.metric("stalled_seconds") > 3.0);
    signal(backend.child("renderer"), Signal::KILL);
    assert_eq!(vm.take().fence, Some(1));
    check_new_context(&backend, &mut vm, 3, 0x0000ff);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_vulkan_context_that_holds_too_much_is_ended_alone() {
    let (backend, mut vm) = sandbox::start("--vulkan --max-memory 256M", |it| it.env("SWELL", "1"));
    vm.vmm.offer_shared_memory();
    vm.run([create_vulkan_context(1), host_blob(1, 4, 4096)]);
    let offender = family(backend.render_server())[1];
    vm.run([create_vulkan_context(2), host_blob(2, 5, 4096)]);
    sandbox::take_over(offender, offender);
    wait_until("it has been ended", || figure(offender, "VmSize") == 0);
    assert!(backend.log().contains("ended a Vulkan context"));
    assert_eq!(vm.ask(submit(1, &[]).on_ring(0, 1)).fence, Some(1));
    vm.run([destroy_context(1), host_blob(2, 6, 4096), submit(2, &[]).on_ring(0, 2)]);
    assert_eq!(backend.figure("/device/gpu_resets"), 0);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn memory_goes_back_at_a_reboot_and_when_the_vmm_leaves() {
    let (backend, mut vm, _) = start();
    let private = || backend.process.figure("RssAnon") << 10;
    let before = private();
    let fill = |vm: &mut Vm| {
        vm.run([
            create_context(5),
            submit(5, &faults::shaders(1, 2000)),
            submit(5, &faults::sub_contexts(1, 20)),
        ]);
        vm.run((10..20).flat_map(|id| {
            [create_3d(id, 2048, 2048), attach_resource(5, id), clear(5, id, 1).fenced(1)]
        }));
        assert!(private() > before + LIMIT / 2);
    };
    fill(&mut vm);
    vm.vmm.reset();
    wait_until("it is back after the reboot", || private() <= before);
    fill(&mut vm);
    drop(vm);
    wait_until("it is back without a VMM", || private() <= before);
    assert_eq!(backend.figure("/device/gpu_resets"), 0);
}
