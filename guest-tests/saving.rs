//! `virtgpud save`, and `virtgpud qemu --restore`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::own_vm::OwnVm;
use crate::harness::{Guest, IMAGE, NEW_QEMU, Qmp};
use crate::scene::{self, frame_number, from_frame};
use crate::support::{Backend, SOURCE, artifact, signal, stderr, stdout, virtgpud, wait_until};

pub const OPTIONS: &str = "--renderer software --no-vulkan --resolution 640x480";

pub fn own_vm(qemu: &str) -> OwnVm<'_> {
    OwnVm { options: OPTIONS, qemu, new_qemu: true, image: &IMAGE }
}

/// Waits until the scene has drawn more frames, and returns the number of the last.
pub fn wait_for_more_frames(guest: &Guest) -> u32 {
    let first = frame_number(&guest.wait_for_screen(from_frame(0))).unwrap();
    frame_number(&guest.wait_for_screen(from_frame(first + 20))).unwrap()
}

pub fn check_keyboard(guest: &mut Guest) {
    let node = guest.input_node("keyboard");
    guest.run(&format!("rm -f /tmp/key; exec 3<{node}; head -c 24 <&3 >/tmp/key 2>&1 &"));
    stdout(guest.backend.run(&["key", "shift"]));
    guest.wait_for("test -s /tmp/key");
}

/// Prints the keys that the guest has got: `+30 -30` is a press and a release of key 30.
const KEYS: &str = r#"od -An -v -td2 -w24 /tmp/keys | awk '$9 == 1 && $11 < 2 { print ($11 ? "+" : "-") $10 }' | xargs"#;

fn hold_key_under_caps_lock(guest: &mut Guest) {
    let node = guest.input_node("keyboard");
    guest.run("echo 1 | tee /sys/class/leds/*capslock/brightness");
    guest.run(&format!("exec 3<{node}; cat <&3 >/tmp/keys 2>&1 &"));
    stdout(guest.backend.run(&["hold", "ctrl"]));
    guest.wait_for(&format!("{KEYS} | grep -x -- +29"));
}

fn check_key_is_up_and_caps_lock_is_known(guest: &mut Guest) {
    stdout(guest.backend.run(&["type", "a"]));
    guest.wait_for(&format!("{KEYS} | grep -x -- '+29 -29 +42 +30 -30 -42'"));
}

/// Kills the device in the middle of a save that nobody reads.
fn check_death_of_backend(mut guest: Guest) {
    let mut client = UnixStream::connect(guest.backend.path("control.sock")).unwrap();
    client.write_all(b"POST /v1/save HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    wait_until("it is paused", || guest.qmp("query-status")["running"] == false);
    signal(guest.backend.child("device"), Signal::KILL);
    guest.wait_for_launcher("goes on here");
    assert_eq!(guest.run("echo alive"), "alive");
}

/// Checks that the folder has no file whose saving was broken off.
fn check_no_draft(folder: &Path) {
    let mut names = fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name());
    assert!(!names.any(|name| name.to_string_lossy().starts_with(".unfinished")));
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_program_draws_on_in_new_processes_but_only_in_the_same_machine() {
    let folder = tempfile::tempdir().unwrap();
    let [file, disk] = ["saved.vm", "disk.raw"].map(|name| folder.path().join(name));
    File::create(&disk).unwrap().set_len(1 << 20).unwrap();
    let qemu = &format!("-m 512M -drive file={},format=raw,if=ide", disk.display());
    let vm = own_vm(qemu);
    let mut guest = vm.boot();
    scene::start(&mut guest);
    let last_frame = wait_for_more_frames(&guest);
    hold_key_under_caps_lock(&mut guest);
    guest.save_and_end(&file);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let refusal = |vm: OwnVm, file: &Path, cause: &str| {
        let message = vm.fail_to_restore(file);
        assert!(message.contains("cannot restore") && message.contains(cause), "{message}");
    };
    refusal(own_vm(&qemu.replace("512M", "768M")), &file, "it has 512 MiB of memory");
    refusal(own_vm(&format!("{qemu} -machine pc")), &file, "its machine type is \"pc-q35-");
    refusal(OwnVm { options: "--renderer 2d", ..vm }, &file, "its guest uses 3D");
    refusal(own_vm("-m 512M"), &file, "disk.raw\", which this VM lacks");
    let (mut bytes, damaged) = (fs::read(&file).unwrap(), folder.path().join("damaged.vm"));
    let middle = bytes.len() / 2;
    fs::write(&damaged, &bytes[..middle]).unwrap();
    refusal(vm, &damaged, "it is cut short");
    bytes[middle] ^= 1;
    fs::write(&damaged, &bytes).unwrap();
    refusal(vm, &damaged, "it is damaged");

    let mut guest = vm.restore(&file);
    assert!(wait_for_more_frames(&guest) > last_frame);
    check_key_is_up_and_caps_lock_is_known(&mut guest);
    check_keyboard(&mut guest);
    guest.run("modprobe -a ahci sd_mod");
    guest.wait_for("test -b /dev/sda");
    guest.run("echo changed | dd of=/dev/sda conv=fsync status=none");
    drop(guest);
    refusal(vm, &file, "disk.raw\" has changed since the VM was saved");
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_vm_goes_on_after_a_copy_and_after_any_save_that_fails() {
    let vm = own_vm("-m 512M");
    let mut guest = vm.boot();
    scene::start(&mut guest);

    let answer = guest.qmp_with("human-monitor-command", json!({ "command-line": "savevm" }));
    assert!(answer.as_str().unwrap().contains("use-virtgpud-save"), "{answer}");

    for blocks in [1, 100_000] {
        let output = guest.backend.command_on_full_disk(blocks, &["save", "full.vm"]).output();
        assert!(stderr(output.unwrap(), 1).contains("cannot write full.vm"));
        wait_for_more_frames(&guest);
    }
    assert!(!guest.backend.path("full.vm").exists());
    check_no_draft(guest.backend.folder.path());

    stdout(guest.backend.run(&["save", "--keep-running", "copy.vm"]));
    wait_for_more_frames(&guest);
    check_keyboard(&mut guest);
    guest.qmp("stop");
    let mut curl = Command::new("curl");
    curl.args(["-sSf", "-XPOST", "--unix-socket", "control.sock", "-o", "paused.vm"]);
    curl.arg("http://localhost/v1/save").current_dir(guest.backend.folder.path());
    stdout(curl.output().unwrap());
    assert_eq!(guest.qmp("query-status")["status"], "paused");
    let answer = guest.qmp_with("human-monitor-command", json!({ "command-line": "savevm" }));
    assert!(answer.as_str().unwrap().contains("use-virtgpud-save"), "{answer}");

    let mut restored = vm.restore(&guest.backend.path("paused.vm"));
    assert_eq!(restored.qmp("query-status")["status"], "paused");
    let still = frame_number(&restored.backend.screenshot()).unwrap();
    stdout(restored.backend.run(&["resume"]));
    assert!(wait_for_more_frames(&restored) > still);
    check_death_of_backend(restored);
}

#[test]
fn a_vm_that_cannot_be_saved_is_told_why() {
    let options = "--renderer 2d";
    let vm = OwnVm { options, qemu: "", new_qemu: true, image: &IMAGE };
    let qemu = "-virtfs local,path=image/,mount_tag=image,security_model=none,readonly=on";
    let mut with_9p = OwnVm { qemu, ..vm }.boot();
    with_9p.run("mount -t 9p -o trans=virtio image /mnt");
    for (mut guest, cause) in [
        (OwnVm { new_qemu: false, ..vm }.boot(), "attached over vhost-user"),
        (with_9p, "VirtFS"),
        (OwnVm { qemu: "-snapshot", ..vm }.boot(), "as with -snapshot"),
    ] {
        let message = stderr(guest.backend.run(&["save", "no.vm"]), 1);
        assert!(message.contains(cause), "{message}");
        guest.run("true");
        check_no_draft(guest.backend.folder.path());
    }
}

/// A PC with no program but a firmware that counts in memory, so that its file is small.
fn start_counter(options: &[&str], more_for_qemu: &str) -> Backend {
    /// `inc dword [0x500]`, and a jump back to that.
    const COUNT: [u8; 7] = [0x66, 0xff, 0x06, 0x00, 0x05, 0xeb, 0xf9];
    const RESET_VECTOR: usize = 0xfff0;
    let folder = tempfile::tempdir().unwrap();
    let mut firmware = vec![0; 0x1_0000];
    firmware[RESET_VECTOR..][..COUNT.len()].copy_from_slice(&COUNT);
    fs::write(folder.path().join("counter.rom"), firmware).unwrap();
    let qemu = "-machine q35 -m 16M -nodefaults -bios counter.rom -global apic-common.vapic=off \
        -device ramfb,use-legacy-x86-rom=off -qmp unix:qmp.sock,server=on,wait=off";
    let mut command = virtgpud();
    command.args(["qemu", "--control", "control.sock", "--renderer", "2d", "--desktop"]);
    command.arg("--qemu").arg(&*NEW_QEMU).args(options).arg("--").args(qemu.split_whitespace());
    command.args(more_for_qemu.split_whitespace());
    Backend::spawn(&mut command, folder)
}

fn count(qmp: &mut Qmp) -> u64 {
    let line = qmp.call("human-monitor-command", json!({ "command-line": "xp /1wu 0x500" }));
    line.unwrap().as_str().unwrap().split_whitespace().last().unwrap().parse().unwrap()
}

/// The fixture is this test's own artifact.
#[test]
fn the_file_of_every_release_is_restored() {
    const LEAST_COUNT: u64 = 1_000_000;
    let source = start_counter(&[], "");
    let mut qmp = Qmp::connect(&source.path("qmp.sock"));
    wait_until("it has counted", || count(&mut qmp) > LEAST_COUNT);
    qmp.call("stop", json!({})).unwrap();
    wait_until("it is saved", || source.run(&["save", "new.vm"]).status.success());
    let mut packed = GzEncoder::new(File::create(artifact(".vm.gz")).unwrap(), Compression::best());
    packed.write_all(&fs::read(source.path("new.vm")).unwrap()).unwrap();
    packed.finish().unwrap();

    let fixture = File::open(format!("{SOURCE}/tests/fixtures/saved-1.vm.gz")).unwrap();
    let mut unpacked = File::create(source.path("old.vm")).unwrap();
    std::io::copy(&mut GzDecoder::new(fixture), &mut unpacked).unwrap();
    for file in ["new.vm", "old.vm"].map(|name| source.path(name)) {
        let target = start_counter(&["--restore", file.to_str().unwrap()], "").ready("is restored");
        let mut qmp = Qmp::connect(&target.path("qmp.sock"));
        let saved_count = count(&mut qmp);
        assert!(saved_count > LEAST_COUNT);
        stdout(target.run(&["resume"]));
        wait_until("it counts on", || count(&mut qmp) > saved_count);
    }
}

/// The launcher cannot preload such memory. So the backend loads the first file's records of it, as it does for any
/// client of the API, and the second file has it in QEMU's stream.
#[test]
fn a_vm_is_restored_into_and_saved_from_memory_of_the_users_own() {
    const OWN_MEMORY: &str = "-object memory-backend-memfd,id=virtgpud-ram,share=on,size=16M \
        -machine memory-backend=virtgpud-ram";
    let mut vm = start_counter(&[], "");
    for _ in 0..2 {
        let mut qmp = Qmp::connect(&vm.path("qmp.sock"));
        let before = count(&mut qmp);
        wait_until("it counts on", || count(&mut qmp) > before);
        qmp.call("stop", json!({})).unwrap();
        let saved_count = count(&mut qmp);
        wait_until("it is saved", || vm.run(&["save", "new.vm"]).status.success());
        let file = vm.path("new.vm");
        vm = start_counter(&["--restore", file.to_str().unwrap()], OWN_MEMORY).ready("is restored");
        assert_eq!(count(&mut Qmp::connect(&vm.path("qmp.sock"))), saved_count);
        stdout(vm.run(&["resume"]));
    }
}
