//! Each cap is reached, under a cap on the process's own memory, and the refusal is clear.

use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use sha2::{Digest, Sha256};

use crate::input::INPUT;
use crate::support::{Backend, Picture, descriptors, family, figure, inspectable, wait_until};
use crate::vmm::command::*;
use crate::vmm::pci::PciVm;
use crate::vmm::{Flavour, Frontend, RAM_BYTES, Vm, bytes_of};

pub fn set_limit(pid: u32, resource: Resource, limit: u64) {
    let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
    prlimit(Pid::from_raw(pid.cast_signed()), resource, limit).unwrap();
}

/// A backend of which each process dies if its private memory grows by more than `mebibytes`.
fn start(options: &str, mebibytes: u64) -> (Backend, Vm) {
    let (backend, vm) = Vm::start(options);
    for pid in family(backend.process.0.id()) {
        set_limit(pid, Resource::Data, (figure(pid, "VmData") << 10) + (mebibytes << 20));
    }
    (backend, vm)
}

/// `make` works `cap` times and is then refused. After a reset, all is as new.
fn check_cap(backend: &Backend, vm: &mut Vm, cap: u32, make: impl Fn(u32) -> Command, why: &str) {
    vm.run((1..=cap).map(&make));
    assert_eq!(vm.ask(make(cap + 1)).code, OUT_OF_MEMORY);
    assert!(backend.log().contains(why), "{why}");
    check_picture_after_reset(backend, vm);
}

fn check_picture_after_reset(backend: &Backend, vm: &mut Vm) {
    vm.vmm.reset();
    vm.show(0, 1, &Picture::pattern(100, 80, 0));
    backend.screenshot().equals(&Picture::pattern(100, 80, 0)).unwrap();
}

#[test]
fn resources() {
    let (backend, mut vm) = start("--renderer 2d", 256);
    check_cap(&backend, &mut vm, 1 << 18, |id| create_2d(id, BGRX, 1, 1), "too many resources");
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn contexts() {
    // Mesa 25 reserves 29 MiB for each.
    let (backend, mut vm) = start("--renderer software --max-memory 8G", 20 << 10);
    check_cap(&backend, &mut vm, 512, create_context, "too many contexts");
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn vulkan_contexts_and_blob_mappings() {
    let (backend, mut vm) = start("--vulkan --max-memory 8G", 1024);
    vm.vmm.offer_shared_memory();
    vm.run(
        [create_vulkan_context(1)].into_iter().chain((1..=449).map(|id| host_blob(1, id, 4096))),
    );
    for id in 1..=448 {
        vm.offer(&map_blob(id, u64::from(id) * 4096));
        vm.vmm.answer_mapping();
        assert_eq!(vm.take().code, 0x1106);
    }
    assert_eq!(vm.ask(map_blob(449, 0)).code, OUT_OF_MEMORY);
    check_cap(&backend, &mut vm, 63, |id| create_vulkan_context(1 + id), "too many contexts");
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn host_blobs() {
    let (backend, mut vm) = start("--vulkan", 256);
    vm.vmm.offer_shared_memory();
    vm.run([create_vulkan_context(1)]);
    check_cap(&backend, &mut vm, 8192, |id| host_blob(1, id, 4096), "too many host blobs");
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn attachments() {
    const RESOURCES: u32 = 1 << 17;
    let (backend, mut vm) = start("--renderer software", 1024);
    vm.run((1..=9).map(create_context).chain((1..=RESOURCES).map(|id| create_2d(id, BGRX, 1, 1))));
    let attach = |n: u32| attach_resource(n.div_ceil(RESOURCES), 1 + n % RESOURCES);
    check_cap(&backend, &mut vm, 1 << 20, attach, "too many resources are attached");
}

#[test]
fn command_size() {
    let (backend, mut vm) = start("--renderer 2d", 64);
    let (ram, ring) = (&vm.vmm.ram, &mut vm.vmm.rings[0]);
    let header = (ring.place(ram, &bytes_of(&display_info().0)), 24, false);
    // Nearly 4 GiB, of the same pages over and over.
    let buffers = [vec![header], vec![(0, 16 << 20, false); 250], vec![(1 << 27, 4096, true)]];
    ring.offer_buffers(ram, &buffers.concat());
    assert_eq!(vm.take().code, UNSPECIFIED);
    check_picture_after_reset(&backend, &mut vm);
}

#[test]
fn backing_entries() {
    let (backend, mut vm) = start("--renderer 2d", 384);
    let entries = [(1 << 20, 4); 512];
    check_cap(
        &backend,
        &mut vm,
        8192,
        |id| guest_blob(id, 4, &entries),
        "too many backing entries",
    );
}

#[test]
fn backing_entries_count_once_for_each_region() {
    let (backend, mut vm) = start("--renderer 2d", 384);
    (0..32).for_each(|index| vm.vmm.add_region(RAM_BYTES + (index << 20), 1 << 20));
    let entries = [(RAM_BYTES, 32 << 20); 512];
    vm.run((1..=256).map(|id| guest_blob(id, 4, &entries)).chain([create_2d(300, BGRX, 1, 1)]));
    for command in [guest_blob(257, 4, &entries), attach_backing(300, &entries)] {
        assert_eq!(vm.ask(command).code, OUT_OF_MEMORY);
    }
    vm.run([detach_backing(1), attach_backing(300, &entries)]);
    check_picture_after_reset(&backend, &mut vm);
}

#[test]
fn buffers_of_an_input_device() {
    let backend = Backend::start(&format!("--renderer 2d {INPUT}"));
    let mut keyboard =
        Frontend::new(UnixStream::connect(backend.path("keyboard")).unwrap(), Flavour::Qemu);
    keyboard.start();
    let before = backend.process.figure("VmHWM");
    keyboard.rings[1].offer_buffers(&keyboard.ram, &[(1 << 27, 16 << 20, false)]);
    keyboard.rings[1].take(&keyboard.ram);
    assert!(backend.process.figure("VmHWM") < before + (8 << 10));
}

#[test]
fn saved_state_that_would_unpack_to_gigabytes() {
    let (backend, mut vm) = start("--snapshots --renderer 2d", 1024);
    vm.vmm.stop();
    // 2^24 resources of six bytes each.
    let mut state =
        [&b"virtgpud"[..], &bytes_of(&[1, 0x0880_8080]), &vec![0; 6 << 24], &[0]].concat();
    state.extend(Sha256::digest(&state));
    assert_eq!(vm.vmm.transfer_state(Some(&state)), None);
    assert!(backend.log().contains("damaged"));
    check_picture_after_reset(&backend, &mut vm);
}

#[test]
fn memory_that_is_longer_than_its_file() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    vm.vmm.stop();
    vm.vmm.ram.file.set_len(4096).unwrap();
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| vm.vmm.start())).is_err());
    let backend = backend.ready("longer than its file");
    check_picture_after_reset(&backend, &mut Vm::connect(&backend, Flavour::Qemu));
}

#[test]
fn without_descriptors_newcomers_wait_and_the_guest_goes_on() {
    let (backend, mut vm) = Vm::start(&inspectable("--renderer 2d --vnc 127.0.0.1:0 --insecure"));
    let console = backend.child("console");
    // Counted first, as the connection that asks for the address closes a moment after its answer.
    let (in_use, address) = (descriptors(console).len() as u64, backend.vnc_address(0));
    set_limit(console, Resource::Nofile, in_use + 1);
    let crowd: Vec<_> = (0..20).map(|_| TcpStream::connect(&address).unwrap()).collect();
    let backend = backend.ready("Too many open files");
    vm.show(0, 1, &Picture::pattern(100, 80, 1));
    drop(crowd);
    backend.screenshot().equals(&Picture::pattern(100, 80, 1)).unwrap();
}

#[test]
fn viewers_leave_the_vmm_its_descriptors() {
    let (backend, mut vm) = Vm::start("--renderer 2d --vnc 127.0.0.1:0 --insecure");
    let address = backend.vnc_address(0);
    family(backend.process.0.id()).into_iter().for_each(|pid| set_limit(pid, Resource::Nofile, 64));
    vm.vmm.stop();
    let _crowd: Vec<_> = (0..60).map(|_| TcpStream::connect(&address).unwrap()).collect();
    let backend = backend.ready("too many are open");
    vm.vmm.start();
    check_picture_after_reset(&backend, &mut vm);
    drop(vm);
    check_picture_after_reset(&backend, &mut Vm::connect(&backend, Flavour::Qemu));
}

#[test]
fn a_failed_accept_only_keeps_the_vmm_waiting() {
    for transport in ["--socket-path", "--vfio-user"] {
        let backend = Backend::start_on(transport, tempfile::tempdir().unwrap(), "--renderer 2d");
        let set = |current| {
            let limit = Rlimit { current: Some(current), maximum: Some(1024) };
            prlimit(Pid::from_raw(backend.child("device").cast_signed()), Resource::Nofile, limit)
                .unwrap();
        };
        // An accept that is waiting already has its descriptor, so the next one fails.
        set(3);
        drop(UnixStream::connect(backend.path("gpu.sock")));
        wait_until("an accept fails", || backend.log().contains("cannot accept a VMM"));
        set(1024);
        match transport {
            "--vfio-user" => PciVm::connect_to(&backend.path("gpu.sock")).start(),
            _ => check_picture_after_reset(&backend, &mut Vm::connect(&backend, Flavour::Qemu)),
        }
    }
}

#[test]
fn the_failure_of_the_gpu_thread_ends_the_process() {
    let (mut backend, mut vm) = Vm::start("--renderer 2d");
    // The thread's `poll` is refused when it names more descriptors than the process may have.
    set_limit(backend.child("device"), Resource::Nofile, 0);
    vm.offer(&display_info());
    assert_eq!(backend.process.wait().code(), Some(1));
    assert!(backend.log().contains("the gpu thread failed"));
    assert!(backend.log().contains("the VM has lost its screen"));
}
