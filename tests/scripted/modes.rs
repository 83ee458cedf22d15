//! What the guest is told about its monitors.

use std::process::Command;

use crate::support::{Backend, Picture, Process, signal, stderr, stdout, wait_until};
use crate::vmm::command::*;
use crate::vmm::{Flavour, Vm, words_of};

/// What edid-decode makes of our EDID. It must find no fault but the lack of a video capability
/// block, which Windows' driver would misread.
fn decoded_edid(options: &str) -> String {
    let backend = Backend::start(&format!("--renderer 2d {options}"));
    let reply = Vm::connect(&backend, Flavour::CloudHypervisor).ask(edid(0));
    assert_eq!((reply.code, reply.body.len()), (0x1104, 8 + 1024));
    std::fs::write(backend.path("edid"), &reply.body[8..][..words_of(&reply.body)[0] as usize])
        .unwrap();
    let output = Command::new("edid-decode")
        .args(["--check", "--preferred-timings"])
        .arg(backend.path("edid"))
        .output();
    let text = String::from_utf8(output.expect("edid-decode is missing; run scripts/setup").stdout)
        .unwrap();
    let failures = text.split("Failures:").skip(1).flat_map(str::lines);
    let mut faults =
        failures.filter(|line| line.starts_with("  ") && !line.contains("Missing VCDB"));
    assert!(text.contains("EDID conformity: ") && faults.next().is_none(), "{options}:\n{text}");
    text
}

#[test]
fn the_edid_prefers_the_configured_mode() {
    for mode in [
        "64x64",
        "640x480",
        "1366x768",
        "1081x1921",
        "3840x2160",
        "4095x4095",
        "5120x2880",
        "8192x64",
        "8192x8192",
    ] {
        for options in ["", "--exact-mode", "--refresh-rate 1", "--refresh-rate 240"] {
            let text = decoded_edid(&format!("--resolution {mode} {options}"));
            let preferred = text.rsplit("Preferred Video Timing").next().unwrap();
            assert!(
                preferred.lines().nth(1).unwrap().contains(&format!(" {mode} ")),
                "{mode} {options}:\n{text}"
            );
        }
    }
}

#[test]
fn the_edid_lists_standard_modes_unless_exact() {
    let (usual, exact) =
        (decoded_edid("--resolution 1366x768"), decoded_edid("--resolution 1366x768 --exact-mode"));
    for mode in [
        "640x480",
        "800x600",
        "1024x768",
        "1280x720",
        "1920x1080",
        "1920x1200",
        "2560x1440",
        "3840x2160",
    ] {
        assert!(usual.contains(mode) && !exact.contains(mode), "{mode}");
    }
}

#[test]
fn the_first_extension_has_4k_where_windows_looks_for_it() {
    for mode in ["1280x800", "5120x2880"] {
        let (_backend, mut vm) = Vm::start(&format!("--renderer 2d --resolution {mode}"));
        let block = vm.ask(edid(0)).body.split_off(8 + 128);
        assert_eq!(block[..2], [2, 3], "CTA-861, revision 3");
        let numbers = &block[4..usize::from(block[2]) - 1];
        assert!(numbers.contains(&97) && !numbers.contains(&0), "{numbers:?}");
    }
}

#[test]
fn without_a_resolution_the_heads_follow_qemus_window() {
    let (_backend, mut vm) = Vm::start("--renderer 2d");
    assert_eq!(vm.modes()[..2], [(1280, 800), (0, 0)]);
    let mut window = vm.open_window(&[]);
    for sizes in [[(1000, 700), (640, 480)], [(1111, 777), (0, 0)]] {
        window.sizes = sizes.to_vec();
        vm.offer(&display_info());
        window.serve_one();
        let info = words_of(&vm.take().body);
        assert_eq!([(info[2], info[3]), (info[8], info[9])], sizes);
    }
}

#[test]
fn resolutions_win_over_the_window() {
    let (backend, mut vm) = Vm::start("--renderer 2d --resolution 1024x600 --resolution 800X600");
    let _window = vm.open_window(&[(640, 480)]);
    assert_eq!(vm.modes()[..3], [(1024, 600), (800, 600), (0, 0)]);
    assert!(stdout(backend.run(&["status"])).contains("prefers 800x600"));
}

#[test]
fn any_range_of_the_config_space_can_be_read_and_written() {
    let (_backend, vm) = Vm::start("--renderer 2d --resolution 640x480 --resolution 640x480");
    vm.vmm.write_config(0, &[0xff; 20]);
    assert_eq!(words_of(&vm.vmm.read_config(0, 20)), [0, 0, 2, 0, 0]);
    assert_eq!(vm.vmm.read_config(8, 1), [2]);
    assert_eq!(vm.vmm.read_config(250, 3), [0; 3]);
}

#[test]
fn a_replugged_monitor_comes_back_also_if_the_console_dies_meanwhile() {
    let (backend, mut vm) = Vm::start("--renderer 2d --replug --resolution 640x480");
    vm.show(0, 1, &Picture::solid(640, 480, 1));
    let mut resizer = Process::start(&mut backend.command(&["resize", "--wait", "800x600"]));
    wait_until("it is unplugged", || vm.modes()[0] == (0, 0));
    vm.run([set_scanout(0, 0, [0; 4])]);
    wait_until("it is back", || vm.modes()[0] == (800, 600));
    vm.show(0, 2, &Picture::solid(800, 600, 1));
    assert!(resizer.wait().success());

    let console = backend.child("console");
    let _resizer = Process::start(&mut backend.command(&["resize", "320x200"]));
    wait_until("it is unplugged", || vm.modes()[0] == (0, 0));
    signal(console, rustix::process::Signal::KILL);
    wait_until("it is back", || vm.modes()[0] != (0, 0));
}

#[test]
fn a_monitor_comes_and_goes_and_outlasts_the_console() {
    let backend = Backend::start("--renderer 2d --resolution 640x480 --heads 2");
    let mut vm = Vm::connect(&backend, Flavour::CloudHypervisor);
    // Each head is a rectangle, whether it has a monitor, and flags.
    let mut second_head = || words_of(&vm.ask(display_info()).body)[6..][2..5].to_vec();
    assert_eq!(second_head()[2], 0);
    stdout(backend.run(&["plug", "--head", "1", "800x600"]));
    assert_eq!(second_head(), [800, 600, 1]);
    stdout(backend.run(&["unplug", "--head", "1", "--wait"]));
    let console = backend.child("console");
    signal(console, rustix::process::Signal::KILL);
    wait_until("another console runs", || backend.child("console") != console);
    let unseen = backend.run(&["plug", "--head", "2"]);
    assert!(stderr(unseen, 1).contains("there is no head 2"));
    assert_eq!(second_head()[2], 0);
    let ignored = stderr(backend.run(&["plug", "--head", "1", "--wait", "--timeout", "10ms"]), 1);
    assert!(ignored.contains("has not turned head 1 on"), "{ignored}");
    assert_eq!(second_head(), [800, 600, 1]);
}
