//! The picture survives whatever the VMM does.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::support::{Backend, Picture, inspectable, wait_until};
use crate::vmm::command::*;
use crate::vmm::{Flavour, Vm, bytes_of, words_of};

fn for_each_vmm(test: impl Fn(&Backend, Vm)) {
    let backend = Backend::start("--renderer auto");
    for flavour in [Flavour::Qemu, Flavour::CloudHypervisor] {
        eprintln!("as {flavour:?}");
        test(&backend, Vm::connect(&backend, flavour));
    }
}

#[test]
fn a_pause_keeps_resources_and_requests() {
    for_each_vmm(|backend, mut vm| {
        vm.show(0, 1, &Picture::pattern(100, 80, 0));
        for seed in 1..20 {
            vm.vmm.stop();
            backend.screenshot().equals(&Picture::pattern(100, 80, seed - 1)).unwrap();
            vm.paint(1, 0, 0, &Picture::pattern(100, 80, seed));
            vm.offer(&transfer_2d(1, [0, 0, 100, 80], 0));
            vm.offer(&flush(1, [0, 0, 100, 80]));
            assert_eq!(backend.status()["vmm"]["running"], false);
            assert_eq!(
                vm.vmm.rings[0].replies_waiting(&vm.vmm.ram),
                0,
                "a stopped ring was served"
            );
            vm.vmm.start();
            assert_eq!([vm.take().code, vm.take().code], [OK; 2]);
        }
    });
}

#[test]
fn replies_made_before_qemu_sends_the_interrupt_line_are_announced() {
    let (_backend, mut vm) = Vm::start("--renderer 2d");
    vm.run([create_2d(1, BGRX, 1, 1)]);
    vm.vmm.stop();
    let _ = rustix::io::read(&vm.vmm.rings[0].call, &mut [0; 8]);
    vm.offer(&unref(1));
    vm.vmm.start();
    wait_until("an interrupt comes", || {
        rustix::io::read(&vm.vmm.rings[0].call, &mut [0; 8]).is_ok()
    });
}

#[test]
fn a_pause_as_the_ring_index_wraps_is_not_a_reset() {
    let backend = Backend::start("--renderer 2d");
    let mut vm = Vm::connect(&backend, Flavour::CloudHypervisor);
    vm.show(0, 1, &Picture::pattern(64, 64, 1));
    vm.run((vm.vmm.rings[0].next_available..=u16::MAX).map(|_| flush(1, [0, 0, 1, 1])));
    assert_eq!(vm.vmm.rings[0].next_available, 0);
    vm.vmm.stop();
    vm.vmm.start();
    vm.update(1, 0, 0, &Picture::pattern(64, 64, 2));
    backend.screenshot().equals(&Picture::pattern(64, 64, 2)).unwrap();
}

#[test]
fn a_reset_frees_everything_for_the_next_driver() {
    for_each_vmm(|backend, mut vm| {
        for seed in 0..5 {
            let picture = Picture::pattern(100 + seed, 80, seed);
            vm.show(0, 1, &picture);
            assert_eq!(backend.try_screenshot(&["--cursor"]).unwrap().equals(&picture), Ok(()));
            vm.create(2, &Picture::cursor());
            vm.cursor(update_cursor(0, 0, 0, 2, 0, 0));
            vm.vmm.reset();
        }
        wait_until("the head goes off", || backend.try_screenshot(&[]).is_err());
        assert_eq!(backend.figure("/device/memory_bytes"), 0);
    });
}

#[test]
fn backings_follow_a_new_memory_table() {
    for_each_vmm(|backend, mut vm| {
        vm.show(0, 1, &Picture::pattern(300, 200, 1));
        vm.vmm.replace_memory();
        vm.update(1, 0, 0, &Picture::pattern(300, 200, 2));
        backend.screenshot().equals(&Picture::pattern(300, 200, 2)).unwrap();
    });
}

#[test]
fn each_new_window_gets_the_whole_picture_and_the_cursor() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    let picture = Picture::pattern(300, 200, 1);
    vm.show(0, 1, &picture);
    vm.create(2, &Picture::cursor());
    vm.cursor(update_cursor(0, 9, 8, 2, 1, 2));
    for _ in 0..3 {
        let mut window = vm.open_window(&[]);
        window.wait_for(0, &picture);
        window.wait_until(|window| window.cursor_position == Some((9, 8)));
        assert_eq!(backend.status()["vmm"]["window"], true);
        drop(window);
        vm.vmm.stop();
        vm.vmm.start();
    }
}

#[test]
fn a_window_that_stops_reading_delays_nothing() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    let mut window = vm.open_window(&[(800, 600)]);
    vm.show(0, 1, &Picture::pattern(1920, 1080, 0));
    for seed in 1..=10 {
        vm.update(1, 0, 0, &Picture::pattern(1920, 1080, seed));
        backend.screenshot().equals(&Picture::pattern(1920, 1080, seed)).unwrap();
        assert_eq!(vm.modes()[0], (1280, 800));
        assert_eq!(words_of(&vm.vmm.read_config(8, 4)), [1]);
        vm.vmm.stop();
        vm.vmm.start();
    }
    window.wait_for(0, &Picture::pattern(1920, 1080, 10));
    assert!(window.pixels_received <= 2 * 1920 * 1080, "it skips the frames that it missed");
}

#[test]
fn connections_leave_nothing_behind() {
    let backend = Backend::start(&inspectable("--renderer 2d"));
    let process = std::path::PathBuf::from(format!("/proc/{}", backend.child("device")));
    let before = backend.process.usage();
    for seed in 0..20 {
        let mut vm = Vm::connect(&backend, Flavour::Qemu);
        let mut window = vm.open_window(&[]);
        vm.show(0, 1, &Picture::pattern(64, 64, seed));
        window.wait_for(0, &Picture::pattern(64, 64, seed));
    }
    backend.process.wait_for_usage(before, 16.0);
    assert!(!std::fs::read_to_string(process.join("maps")).unwrap().contains("memfd:guest"));
    assert_eq!(backend.status()["vmm"]["connected"], false);
}

#[test]
fn a_client_that_is_no_vmm_is_dropped() {
    let backend = Backend::start("--renderer 2d");
    for nonsense in [
        b"GET /v1/status HTTP/1.1\r\n\r\n".to_vec(),
        bytes_of(&[999, 1, 0]),
        bytes_of(&[2, 1, 8, !0, !0]),
    ] {
        let mut socket = UnixStream::connect(backend.path("gpu.sock")).unwrap();
        socket.write_all(&nonsense).unwrap();
        assert!(!matches!(socket.read(&mut [0; 64]), Ok(1..)));
    }
    let mut vm = Vm::connect(&backend, Flavour::Qemu);
    vm.run([create_2d(1, BGRX, 1, 1)]);
    assert_eq!(backend.log().matches("dropped the VMM").count(), 3);
}
