//! Vulkan contexts: host blobs, their mappings, and a fence timeline for each ring.

use std::os::unix::fs::FileExt;

use crate::bad_input::{assert_refused, set_scene};
use crate::support::{self, Backend, Picture, family, stderr, stdout, virtgpud};
use crate::vmm::command::*;
use crate::vmm::venus::{ALLOCATE, BYTES, COLOUR, FILL, MAKE_DEVICE};
use crate::vmm::virtio_gpu::RESP_OK_MAP_INFO;
use crate::vmm::{Flavour, Vm, words_of};

const CONFIG_CHANGE: u32 = 2;
const SHMEM_MAP: u32 = 9;
const SHMEM_UNMAP: u32 = 10;

/// A VM with Vulkan context 1, which has host blob 4.
pub fn start() -> (Backend, Vm) {
    let (backend, mut vm) = Vm::start("--vulkan --max-memory 300M");
    assert_eq!(vm.vmm.offer_shared_memory(), 1 << 30);
    vm.run([create_vulkan_context(1), host_blob(1, 4, BYTES.into()), attach_resource(1, 4)]);
    (backend, vm)
}

/// Has a context wait without end for a fence that nothing signals.
pub fn hang(backend: &Backend, vm: &mut Vm, context: u32) {
    let create_fence = [35, 0, 3, 0, 1, 0, 8, 0, 0, 0, 0, 0, 1, 0, 4, 0];
    let wait_for_fence = [39, 0, 3, 0, 1, 1, 0, 4, 0, 1, !0, !0];
    let stream = [MAKE_DEVICE, &create_fence, &wait_for_fence].concat();
    vm.offer(&submit(context, &stream));
    support::wait_until("the driver has started its threads", || {
        family(backend.render_server()).iter().any(|&pid| support::figure(pid, "Threads") > 1)
    });
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn venus_is_offered_only_with_host_visible_memory() {
    let (backend, mut vm) = Vm::start("--renderer software");
    assert!(
        backend.status()["renderer"]["vulkan"]["device"].as_str().unwrap().starts_with("llvmpipe")
    );
    assert!(stdout(backend.run(&["status"])).contains("this VMM has no host-visible memory"));
    assert_eq!(words_of(&vm.vmm.read_config(12, 4)), [2]);
    assert_eq!(vm.ask(create_vulkan_context(1)).code, BAD_PARAMETER);
    vm.vmm.offer_shared_memory();
    assert_eq!(words_of(&vm.vmm.read_config(12, 4)), [3]);
    assert_eq!(words_of(&vm.ask(capset_info(2)).body)[0], 4);
    assert_eq!(backend.status()["vmm"]["vulkan"], true);
    // Over vhost-user, OpenGL gets blobs only with --vulkan.
    vm.run([create_context(2)]);
    assert_eq!(vm.ask(host_blob(2, 9, 4096)).code, BAD_CONTEXT);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_failed_probe_says_what_is_missing_and_keeps_opengl() {
    for (variable, value, code, complaint) in [
        ("RENDER_SERVER_EXEC_PATH", "/nonexistent", "failed", "cannot run /nonexistent"),
        (
            "RENDER_SERVER_EXEC_PATH",
            "/bin/false",
            "failed",
            "the render server has stopped answering",
        ),
        ("VK_DRIVER_FILES", "/nonexistent", "no-driver", "no Vulkan driver"),
    ] {
        let mut command = virtgpud();
        command.env(variable, value).args([
            "--socket-path",
            "gpu.sock",
            "--control",
            "control.sock",
        ]);
        let backend =
            Backend::spawn(&mut command, tempfile::tempdir().unwrap()).ready("waiting for a VMM");
        let status = stdout(backend.run(&["status"]));
        assert!(status.contains(complaint) && status.contains("renderer   software"), "{status}");
        assert_eq!(backend.status()["renderer"]["vulkan"]["code"], code);
        let demand = backend
            .command(&["--socket-path", "other.sock", "--control=other", "--vulkan"])
            .env(variable, value)
            .output();
        assert!(stderr(demand.unwrap(), 1).contains(complaint));
    }
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_host_blob_is_mapped_shown_and_unmapped() {
    let (backend, mut vm) = start();
    vm.offer(&map_blob(4, 8192));
    vm.offer(&display_info());
    // The VMM may change the memory table, or pause, before it answers.
    vm.vmm.replace_memory();
    assert_eq!(vm.vmm.rings[0].replies_waiting(&vm.vmm.ram), 0);
    let (request, file) = vm.vmm.answer_request(0);
    assert_eq!(request, [SHMEM_MAP, 9, 40, 1, 0, 0, 0, 8192, 0, BYTES, 0, 1, 0]);
    // QEMU has made the mapping only when it answers a further request.
    vm.vmm.replace_memory();
    assert_eq!(vm.vmm.rings[0].replies_waiting(&vm.vmm.ram), 0);
    assert_eq!(vm.vmm.answer_request(0).0, [CONFIG_CHANGE, 9, 0]);
    assert_eq!([vm.take().code, vm.take().code], [RESP_OK_MAP_INFO, 0x1101]);

    let picture = Picture::pattern(100, 80, 3);
    file.unwrap().write_all_at(bytemuck::cast_slice(&picture.pixels), 0).unwrap();
    vm.run([scanout_blob(4, 100, 80, 400, 0), flush(4, [0, 0, 100, 80])]);
    backend.screenshot().equals(&picture).unwrap();

    vm.run([unref(4)]);
    assert_eq!(vm.vmm.answer_request(0).0[..10], [SHMEM_UNMAP, 9, 40, 1, 0, 0, 0, 8192, 0, BYTES]);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_blob_that_the_guest_cannot_map_is_shown() {
    let (backend, mut vm) = start();
    vm.run([submit(1, &[MAKE_DEVICE, ALLOCATE, FILL].concat()).on_ring(1, 1)]);
    vm.run([host_blob(1, 5, BYTES.into()).with(2, SHAREABLE).with(4, 4)]);
    assert_eq!(vm.ask(map_blob(5, 0)).code, BAD_RESOURCE);
    vm.run([scanout_blob(5, 100, 80, 400, 0), flush(5, [0, 0, 100, 80])]);
    backend.screenshot().equals(&Picture::solid(100, 80, COLOUR)).unwrap();
}

/// The variable has lavapipe take the path of such a card.
#[test]
#[cfg_attr(not(has_render_server), ignore = "built without the virglrenderer of scripts/setup")]
fn a_card_without_dma_bufs_draws_into_shared_memory() {
    let mut command = virtgpud();
    command.env("VKR_DEBUG", "hostmem").args(["--socket-path=gpu.sock", "--renderer=software"]);
    let backend =
        Backend::spawn(&mut command, tempfile::tempdir().unwrap()).ready("waiting for a VMM");
    let mut vm = Vm::connect(&backend, Flavour::Qemu);
    vm.vmm.offer_shared_memory();
    vm.run([
        create_vulkan_context(1),
        submit(1, &[MAKE_DEVICE, ALLOCATE, FILL].concat()).on_ring(1, 1),
    ]);
    vm.run([host_blob(1, 5, BYTES.into()).with(4, 4)]);
    vm.offer(&map_blob(5, 0));
    let file = vm.vmm.answer_request(0).1.unwrap();
    // lavapipe's own file would begin with a header.
    let mut words = vec![0u32; BYTES as usize / 4];
    file.read_exact_at(bytemuck::cast_slice_mut(&mut words), 0).unwrap();
    assert!(words.iter().all(|&word| word == COLOUR));
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_place_is_free_again_after_a_refusal_and_after_a_reset() {
    let (_backend, mut vm) = start();
    vm.offer(&map_blob(4, 0));
    vm.vmm.answer_request(1);
    assert_eq!(vm.take().code, UNSPECIFIED);
    map(&mut vm, 4, 0);
    vm.vmm.reset();
    vm.run([create_vulkan_context(1), host_blob(1, 5, 4096)]);
    map(&mut vm, 5, 0);
}

#[track_caller]
fn map(vm: &mut Vm, blob: u32, offset: u64) {
    vm.offer(&map_blob(blob, offset));
    vm.vmm.answer_mapping();
    assert_eq!(vm.take().code, RESP_OK_MAP_INFO);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn malformed_host_blob_commands() {
    let (backend, mut vm) = start();
    set_scene(&mut vm);
    vm.run([create_context(2), host_blob(1, 5, 8192)]);
    map(&mut vm, 4, 8192);
    let cases = [
        (BAD_PARAMETER, create_context(3).with(1, 5)),
        (BAD_CONTEXT, host_blob(3, 9, 4096)),
        (BAD_PARAMETER, host_blob(2, 9, 4096)),
        (BAD_PARAMETER, host_blob(1, 9, 100)),
        (OUT_OF_MEMORY, host_blob(1, 9, 1 << 40)),
        (BAD_RESOURCE, attach_backing(4, &[(1 << 20, 4096)])),
        (BAD_RESOURCE, transfer_2d(4, [0, 0, 1, 1], 0)),
        (BAD_RESOURCE, map_blob(4, 1 << 20)),
        (BAD_RESOURCE, map_blob(1, 1 << 20)),
        (BAD_PARAMETER, map_blob(5, 4096)),
        (BAD_PARAMETER, map_blob(5, 8192 + u64::from(BYTES) - 4096)),
        (BAD_PARAMETER, map_blob(5, (1 << 20) + 1)),
        (BAD_PARAMETER, map_blob(5, (1 << 30) - 4096)),
        (BAD_PARAMETER, map_blob(5, !4095)),
        (BAD_RESOURCE, unmap_blob(5)),
    ];
    assert_refused(&backend, &mut vm, cases);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn each_ring_is_a_timeline_of_its_own() {
    let (backend, mut vm) = start();
    vm.run([create_vulkan_context(2), create_context(3)]);
    // Stopped, the processes of contexts 1 and 2 hold their fences back.
    support::signal(family(backend.render_server())[2], rustix::process::Signal::STOP);
    let first = family(backend.render_server())[1];
    let signal = |signal| support::signal(first, signal);
    signal(rustix::process::Signal::STOP);
    for (context, ring, fence) in [(1, 0, 10), (1, 0, 11), (2, 0, 20), (3, 5, 30)] {
        vm.offer(&submit(context, &[]).on_ring(ring, fence));
    }
    vm.offer(&display_info().fenced(40));
    let unhindered = [vm.take().fence, vm.take().fence];
    assert!(unhindered.contains(&Some(30)) && unhindered.contains(&Some(40)), "{unhindered:?}");
    vm.offer(&destroy_context(2));
    assert_eq!([vm.take().fence, vm.take().fence].into_iter().flatten().collect::<Vec<_>>(), [20]);
    signal(rustix::process::Signal::CONT);
    assert_eq!([vm.take().fence, vm.take().fence], [Some(10), Some(11)]);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_vulkan_context_with_a_bad_stream_fails_alone() {
    let (_backend, mut vm) = start();
    vm.run([create_vulkan_context(2)]);
    assert_eq!(vm.ask(submit(2, &[!0; 8]).on_ring(0, 1)).fence, Some(1));
    vm.run([host_blob(1, 5, 4096), destroy_context(2), submit(1, &[]).on_ring(0, 2)]);
}
