//! 3D: contexts, transfers, command streams and fences, on llvmpipe.

use std::time::Instant;

use crate::bad_input::{assert_refused, set_scene, truncated};
use crate::support::{Backend, Picture};
use crate::vmm::command::*;
use crate::vmm::{Vm, words_of};

/// A VM with context 1, in which each of `textures` is a 3D resource of 100x80.
fn start(textures: &[u32]) -> (Backend, Vm) {
    let (backend, mut vm) = Vm::start("--renderer software --max-memory 256M");
    vm.run([create_context(1)]);
    vm.run(textures.iter().flat_map(|&id| [create_3d(id, 100, 80), attach_resource(1, id)]));
    (backend, vm)
}

const WHOLE: Rect = [0, 0, 100, 80];

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn capsets_describe_llvmpipe() {
    let (backend, mut vm) = start(&[]);
    assert_eq!(words_of(&vm.vmm.read_config(12, 4)), [2]);
    let info = words_of(&vm.ask(capset_info(1)).body);
    let data = vm.ask(capset(info[0], info[1])).body;
    assert_eq!((info[0], data.len()), (2, info[2] as usize));
    assert!(data[696..].to_ascii_lowercase().starts_with(b"llvmpipe"));
    assert!(
        backend.status()["renderer"]["name"]
            .as_str()
            .unwrap()
            .to_lowercase()
            .starts_with("llvmpipe")
    );
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn pixels_go_in_are_drawn_on_and_come_out() {
    let (backend, mut vm) = start(&[1, 2]);
    let picture = Picture::pattern(100, 80, 1);
    vm.back(1, 100, 80);
    vm.paint(1, 0, 0, &picture);
    vm.run([transfer_3d(true, 1, 1, WHOLE, 0), copy(1, 1, 2, 100, 80)]);
    vm.run([set_scanout(0, 2, [10, 5, 70, 66]), flush(2, WHOLE)]);
    backend.screenshot().equals(&picture.crop([10, 5, 70, 66])).unwrap();

    let address = vm.back(2, 100, 80);
    vm.run([clear(1, 2, 0x102030), transfer_3d(false, 1, 2, WHOLE, 0).fenced(1)]);
    assert!(
        words_of(&vm.vmm.ram.read(address, 32000)).iter().all(|pixel| pixel & 0xffffff == 0x102030)
    );
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn new_textures_and_buffers_read_as_zeros() {
    let (backend, mut vm) = start(&[]);
    let buffer = create_3d(2, 32000, 1).with(1, 0).with(2, 64).with(3, 1 << 4);
    for _ in 0..10 {
        vm.run([create_3d(1, 100, 80), buffer.clone(), attach_resource(1, 1)]);
        vm.flip(0, 1, 100, 80);
        backend.screenshot().equals(&Picture::solid(100, 80, 0)).unwrap();
        let address = vm.back(2, 100, 80);
        vm.paint(2, 0, 0, &Picture::pattern(100, 80, 1));
        vm.run([transfer_3d(false, 0, 2, [0, 0, 32000, 1], 0)]);
        assert!(vm.vmm.ram.read(address, 32000) == [0; 32000]);
        vm.paint(2, 0, 0, &Picture::pattern(100, 80, 1));
        vm.run([
            clear(1, 1, 0xffffff),
            transfer_3d(true, 0, 2, [0, 0, 32000, 1], 0),
            unref(1),
            unref(2),
        ]);
    }
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_context_can_use_2d_resources() {
    let (backend, mut vm) = start(&[]);
    let mut picture = Picture::pattern(100, 80, 1);
    vm.create(1, &picture);
    vm.paint(1, 0, 0, &Picture::solid(100, 80, 0xbad));
    vm.create(2, &Picture::solid(100, 80, 0));
    vm.create(3, &Picture::cursor());
    vm.run([
        attach_resource(1, 1),
        attach_resource(1, 2),
        attach_resource(1, 3),
        copy(1, 1, 2, 100, 80),
    ]);
    vm.flip(0, 2, 100, 80);
    backend.screenshot().equals(&picture).unwrap();

    vm.vmm.replace_memory();
    let patch = Picture::pattern(30, 20, 2);
    vm.update(2, 7, 9, &patch);
    picture.paste(7, 9, &patch);
    vm.cursor(update_cursor(0, 3, 4, 3, 0, 0));
    backend
        .try_screenshot(&["--cursor"])
        .unwrap()
        .equals(&picture.with_cursor(&Picture::cursor(), 3, 4))
        .unwrap();
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn drawing_into_the_shown_buffer_appears_only_at_a_flush() {
    let (backend, mut vm) = start(&[1]);
    vm.run([
        clear(1, 1, 0xff0000),
        set_scanout(0, 1, WHOLE),
        flush(1, WHOLE),
        clear(1, 1, 0x00ff00),
    ]);
    backend.screenshot().equals(&Picture::solid(100, 80, 0xff0000)).unwrap();
    vm.run([flush(1, WHOLE), clear(1, 1, 0x0000ff)]);
    backend.screenshot().equals(&Picture::solid(100, 80, 0x00ff00)).unwrap();
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_flipping_guest_is_not_read_back_for_nobody() {
    let (backend, mut vm) = start(&[1, 2]);
    let began = Instant::now();
    for frame in 0..100 {
        vm.run([clear(1, 1 + frame % 2, frame)]);
        vm.flip(0, 1 + frame % 2, 100, 80);
    }
    vm.run([clear(1, 1, 0xbad)]);
    let captures = backend.figure("/device/captures");
    assert!(
        captures <= 3 + began.elapsed().as_secs(),
        "until it is seen to flip, then once a second"
    );
    backend.screenshot().equals(&Picture::solid(100, 80, 99)).unwrap();
}

/// Queues fenced work that keeps the renderer busy, mixed with fenced commands that do not.
fn offer_fenced_work(vm: &mut Vm) -> Vec<u64> {
    vm.run([create_3d(9, 2048, 2048), attach_resource(1, 9)]);
    let commands = [clear(1, 9, 0x123456), display_info(), unref(77)];
    let fences: Vec<u64> = (0..60).map(|index| (index * 7919 % 61) << 32).collect();
    for (command, &fence) in commands.iter().cycle().zip(&fences) {
        vm.offer(&command.clone().fenced(fence));
    }
    fences
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn fences_complete_in_order_and_across_a_pause() {
    let (_backend, mut vm) = start(&[]);
    let fences = offer_fenced_work(&mut vm);
    vm.vmm.stop();
    vm.vmm.start();
    for fence in fences {
        assert_eq!(vm.take().fence, Some(fence));
    }
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_reset_forgets_fences_and_contexts() {
    let (backend, mut vm) = start(&[1]);
    offer_fenced_work(&mut vm);
    vm.vmm.reset();
    vm.run([create_context(1), create_3d(1, 100, 80), attach_resource(1, 1)]);
    assert_eq!(vm.ask(clear(1, 1, 0x445566).fenced(5)).fence, Some(5));
    vm.flip(0, 1, 100, 80);
    backend.screenshot().equals(&Picture::solid(100, 80, 0x445566)).unwrap();
    assert_eq!(vm.vmm.rings[0].replies_waiting(&vm.vmm.ram), 0);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn malformed_3d_commands() {
    let (backend, mut vm) = start(&[4, 5]);
    set_scene(&mut vm);
    vm.back(4, 100, 80);
    vm.run([attach_resource(1, 1), submit(1, &[]), create_3d(6, 100, 80).with(2, 7)]);
    let upload = |rect, offset| transfer_3d(true, 1, 4, rect, offset);
    let mut cut_short = clear(1, 1, 0xbad);
    cut_short.0.push(7 | 8 << 16);
    cut_short.0[6] += 4;
    let cases = [
        (BAD_CONTEXT, create_context(0)),
        (BAD_CONTEXT, create_context(1)),
        (BAD_PARAMETER, create_context(2).with(0, 65)),
        (BAD_PARAMETER, create_context(2).with(1, 4)),
        (BAD_CONTEXT, destroy_context(2)),
        (BAD_CONTEXT, attach_resource(2, 4)),
        (BAD_RESOURCE, attach_resource(1, 9)),
        (BAD_CONTEXT, detach_resource(2, 4)),
        (BAD_RESOURCE, detach_resource(1, 9)),
        (BAD_RESOURCE, create_3d(0, 8, 8)),
        (BAD_RESOURCE, create_3d(1, 8, 8)),
        (BAD_PARAMETER, create_3d(9, 0, 8)),
        (BAD_PARAMETER, create_3d(9, 8, 8).with(1, 99)),
        (BAD_PARAMETER, create_3d(9, 8, 8).with(2, 9999)),
        (BAD_PARAMETER, create_3d(9, 8, 8).with(8, 40)),
        (OUT_OF_MEMORY, create_3d(9, 8192, 8192)),
        (OUT_OF_MEMORY, create_3d(9, 1024, 1024).with(1, 7).with(7, 64)),
        (OUT_OF_MEMORY, create_3d(9, !0, !0).with(1, 3).with(6, !0)),
        (BAD_PARAMETER, set_scanout(0, 6, WHOLE)),
        (BAD_RESOURCE, transfer_3d(true, 1, 9, WHOLE, 0)),
        (BAD_CONTEXT, transfer_3d(true, 2, 4, WHOLE, 0)),
        (BAD_RESOURCE, transfer_3d(true, 1, 3, [0, 0, 1, 1], 0)),
        (UNSPECIFIED, transfer_3d(false, 1, 5, WHOLE, 0)),
        (BAD_PARAMETER, upload([1, 0, 100, 80], 0)),
        (BAD_PARAMETER, upload([!0, 0, 2, 1], 0)),
        (BAD_PARAMETER, upload(WHOLE, 4)),
        (BAD_PARAMETER, upload(WHOLE, u64::MAX)),
        (BAD_PARAMETER, upload(WHOLE, 0).with(5, 2)),
        (BAD_PARAMETER, upload(WHOLE, 0).with(9, 1)),
        (BAD_PARAMETER, upload(WHOLE, 0).with(10, 396)),
        (BAD_PARAMETER, upload([0, 0, 1, 3], 0).with(10, 1 << 31)),
        (BAD_CONTEXT, clear(2, 1, 0xbad)),
        (BAD_PARAMETER, clear(1, 1, 0xbad).with(0, 6)),
        (BAD_PARAMETER, clear(1, 1, 0xbad).with(0, !3)),
        (BAD_PARAMETER, cut_short),
        (BAD_PARAMETER, submit(1, &[48 | 11 << 16, 2, 2, 2, 16384, 16384, 1, 1, 0, 0, 0, 1])),
    ];
    let short = [create_context(2), create_3d(9, 8, 8), upload(WHOLE, 0), clear(1, 1, 0xbad)];
    assert_refused(&backend, &mut vm, cases.into_iter().chain(short.map(truncated)));

    vm.run([clear(1, 4, 0x445566)]);
    vm.flip(0, 4, 100, 80);
    assert_eq!(
        backend.screenshot().equals(&Picture::solid(100, 80, 0x445566)),
        Ok(()),
        "the context still works"
    );
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_faulty_command_is_refused_and_its_context_goes_on() {
    let (backend, mut vm) = start(&[1]);
    vm.run([create_context(2)]);
    let reply = vm.ask(clear(2, 99, 0xbad).fenced(1));
    assert_eq!((reply.code, reply.fence), (BAD_PARAMETER, Some(1)));
    vm.run([attach_resource(2, 1), clear(2, 1, 0x445566)]);
    vm.flip(0, 1, 100, 80);
    backend.screenshot().equals(&Picture::solid(100, 80, 0x445566)).unwrap();
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn the_renderers_complaints_cannot_flood_the_log() {
    let (backend, mut vm) = start(&[]);
    // One does not parse, and the other uses a register that it has not declared.
    for text in ["FRAG\nNONSENSE\n", "FRAG\nDCL OUT[0], COLOR\nMOV OUT[0], TEMP[9]\nEND\n"]
        .iter()
        .cycle()
        .take(300)
    {
        let mut bytes = text.as_bytes().to_vec();
        bytes.resize(64, 0);
        let shader =
            [vec![1 | 4 << 8 | 21 << 16, 1, 1, text.len() as u32 + 1, 100, 0], words_of(&bytes)]
                .concat();
        vm.run([create_context(2)]);
        vm.ask(submit(2, &shader));
        vm.run([destroy_context(2)]);
    }
    assert!(backend.figure("/device/errors") >= 150);
    assert!(backend.log().lines().count() < 200, "the log is flooded");
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn the_egl_device_platform_renders() {
    // Mesa's software device stands in for a GPU without a node. Start-up checks that it is the one used.
    let (backend, mut vm) = Vm::start("--renderer software-egl-device --dmabuf");
    let mut window = vm.open_window(&[]);
    vm.run([
        create_context(1),
        create_3d(1, 100, 80),
        attach_resource(1, 1),
        clear(1, 1, 0x445566),
    ]);
    vm.flip(0, 1, 100, 80);
    backend.screenshot().equals(&Picture::solid(100, 80, 0x445566)).unwrap();
    window.wait_for(0, &Picture::solid(100, 80, 0x445566));
}
