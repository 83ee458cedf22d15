//! Saving the device, and restoring it in another process.

use std::os::unix::net::UnixStream;

use sha2::{Digest, Sha256};

use crate::support::{Backend, Picture, SOURCE, artifact, stdout};
use crate::vmm::command::*;
use crate::vmm::{Flavour, Frontend, Vm};

const OPTIONS: &str = "--snapshots --renderer 2d --resolution 100x80 --resolution 64x64";

fn socket(backend: &Backend) -> UnixStream {
    UnixStream::connect(backend.path("gpu.sock")).unwrap()
}

/// What `set_up` shows, and so what the fixtures hold.
fn check_screens(backend: &Backend) {
    let first = Picture::pattern(100, 80, 1).with_cursor(&Picture::cursor(), -3, 20);
    backend.try_screenshot(&["--cursor"]).unwrap().equals(&first).unwrap();
    backend
        .try_screenshot(&["--head", "1"])
        .unwrap()
        .equals(&Picture::pattern(40, 30, 2).crop([4, 2, 32, 24]))
        .unwrap();
    assert_eq!(
        backend.status()["heads"][1]["mode"],
        serde_json::json!({ "width": 72, "height": 66 })
    );
}

fn set_up() -> (Backend, Vm) {
    let backend = Backend::start(OPTIONS);
    let mut vm = Vm::connect(&backend, Flavour::CloudHypervisor);
    vm.show(0, 1, &Picture::pattern(100, 80, 1));
    vm.create(2, &Picture::pattern(40, 30, 2));
    vm.run([set_scanout(1, 2, [4, 2, 32, 24]), flush(2, [0, 0, 40, 30])]);
    vm.create(3, &Picture::cursor());
    vm.cursor(update_cursor(0, -3, 20, 3, 5, 7));
    stdout(backend.run(&["resize", "--no-wait", "--head", "1", "72x66"]));
    vm.vmm.stop();
    (backend, vm)
}

#[test]
fn a_guest_goes_on_in_a_new_process() {
    let (_source, mut vm) = set_up();
    let state = vm.vmm.transfer_state(None).unwrap();
    std::fs::write(artifact(".state"), &state).unwrap();
    let target = Backend::start(OPTIONS);
    vm.vmm.move_to(socket(&target));
    vm.vmm.transfer_state(Some(&state)).unwrap();
    check_screens(&target);
    vm.vmm.start();
    vm.update(1, 0, 0, &Picture::pattern(100, 80, 9));
    target.screenshot().equals(&Picture::pattern(100, 80, 9)).unwrap();
    vm.vmm.reset();
    vm.show(0, 1, &Picture::pattern(70, 70, 3));
    assert!(!target.log().contains("WARN"));
}

#[test]
fn the_state_of_every_release_is_read() {
    let files = std::fs::read_dir(format!("{SOURCE}/tests/fixtures")).unwrap().map(Result::unwrap);
    let fixtures: Vec<_> =
        files.filter(|it| it.file_name().to_string_lossy().starts_with("device-state-")).collect();
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        let (backend, state) = (Backend::start(OPTIONS), std::fs::read(fixture.path()).unwrap());
        let vmm = Frontend::new(socket(&backend), Flavour::CloudHypervisor);
        vmm.transfer_state(Some(&state)).unwrap();
        check_screens(&backend);
    }
}

#[test]
fn damaged_state_is_refused_whole() {
    let good = set_up().1.vmm.transfer_state(None).unwrap();
    let changed = |at: usize, byte: u8, is_sealed: bool| {
        let mut state = good.clone();
        state[at] = byte;
        let end = state.len() - 32;
        if is_sealed {
            let sum = Sha256::digest(&state[..end]);
            state[end..].copy_from_slice(&sum);
        }
        state
    };
    // The second head's scanout is the last thing but its cursor: resource, x, y, width, height.
    let last_resource = good.len() - 32 - 6;
    for (options, state, complaint) in [
        (OPTIONS, Vec::new(), "damaged"),
        (OPTIONS, good[..good.len() - 1].to_vec(), "damaged"),
        (OPTIONS, changed(5000, !good[5000], false), "damaged"),
        (OPTIONS, changed(8, 200, true), "format 200, from a later virtgpud"),
        (OPTIONS, changed(last_resource, 77, true), "resource 77 does not exist"),
        ("--snapshots --renderer 2d", good.clone(), "it has 2 heads"),
    ] {
        let backend = Backend::start(options);
        let vmm = Frontend::new(socket(&backend), Flavour::CloudHypervisor);
        assert_eq!(vmm.transfer_state(Some(&state)), None);
        assert!(backend.log().contains(complaint), "{complaint}");
        assert!(
            backend.try_screenshot(&[]).is_err() && backend.figure("/device/resources") == 0,
            "{complaint}"
        );
    }
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_guest_with_3d_is_not_saved_and_goes_on() {
    let (backend, mut vm) = Vm::start("--snapshots --renderer software");
    vm.run([create_context(1), create_3d(1, 100, 80), attach_resource(1, 1)]);
    vm.vmm.stop();
    assert_eq!(vm.vmm.transfer_state(None), None);
    assert!(backend.log().contains("cannot save the device's state: the guest uses 3D"));
    vm.vmm.start();
    vm.run([clear(1, 1, 0x445566)]);
}

#[test]
fn without_snapshots_a_restored_guest_is_explained() {
    let ((_source, mut vm), target) = (set_up(), Backend::start("--renderer 2d"));
    vm.vmm.move_to(socket(&target));
    assert!(!vm.vmm.offers_state());
    vm.vmm.start();
    target.ready("with --snapshots");
}
