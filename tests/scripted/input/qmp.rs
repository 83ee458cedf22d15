//! `--qmp-input`, with a real QEMU that has no guest.

use std::fs::{self, File};
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Backend, Process, signal, stderr, stdout, wait_until};

/// QEMU notes each key that it takes in `keys`.
fn start(options: &str, devices: &[&str]) -> (Backend, Process) {
    let backend = Backend::start("--renderer 2d --qmp-input qmp.sock");
    let usual = "-nodefaults -display none -qmp unix:qmp.sock -trace input_event_key_qcode";
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(usual.split(' ').chain(options.split(' '))).current_dir(backend.path(""));
    let qemu = Process::start(qemu.stderr(File::create(backend.path("keys")).unwrap()));
    wait_until("its devices are known", || backend.status()["input"] == json!(devices));
    (backend, qemu)
}

#[test]
fn typing_allows_for_caps_lock() {
    let (backend, _qemu) = start("-machine q35", &["keyboard"]);
    for arguments in [["key", "Caps_Lock"], ["type", "aB"], ["key", "Caps_Lock"], ["type", "c"]] {
        stdout(backend.run(&arguments));
    }
    let trace = fs::read_to_string(backend.path("keys")).unwrap();
    let pressed =
        trace.lines().filter_map(|line| line.strip_suffix(", down 1")?.rsplit(' ').next());
    assert_eq!(pressed.collect::<Vec<_>>(), ["caps_lock", "shift", "a", "b", "caps_lock", "c"]);
    assert!(stderr(backend.run(&["key", "F23"]), 1).contains("QEMU's keyboard has no key"));
}

#[test]
fn a_machine_without_a_keyboard_is_not_said_to_have_one() {
    let (backend, _qemu) = start("-machine q35,i8042=off -usb -device usb-tablet", &["tablet"]);
    assert!(stderr(backend.run(&["key", "a"]), 1).contains("-device usb-kbd"));
}

#[test]
fn the_keys_of_a_killed_console_are_released() {
    let (backend, _qemu) = start("-machine q35", &["keyboard"]);
    let has = |line| fs::read_to_string(backend.path("keys")).unwrap().contains(line);
    let _holder = Process::start(&mut backend.command(&["key", "--hold", "1h", "x"]));
    wait_until("the key is down", || has("x, down 1"));
    signal(backend.child("console"), Signal::KILL);
    wait_until("it is up", || has("x, down 0"));
    stdout(backend.run(&["key", "y"]));
    assert!(has("y, down 0"));
}
