//! The boot screen and the power switches, with a real QEMU that has only its firmware.

use std::fs;
use std::os::unix::net::UnixStream;
use std::process::Command;

use rustix::process::Signal;

use crate::input::{Device, INPUT};
use crate::remote::SERVE;
use crate::rfb::{DESKTOP_SIZE, Viewer};
use crate::support::{Backend, Picture, Process, ensure, signal, stderr, stdout, wait_until};
use crate::vmm::command::set_scanout;
use crate::vmm::{Flavour, Frontend, Vm};

pub fn start_qemu(backend: &Backend, options: &str) -> Process {
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(
        "-nodefaults -display none -qmp unix:qmp.sock".split(' ').chain(options.split_whitespace()),
    );
    let qemu = Process::start(qemu.current_dir(backend.path("")));
    backend.wait_for_status("/qmp", true);
    qemu
}

/// SeaBIOS's lines of text, below its first.
fn has_text(screen: &Picture) -> Result<(), String> {
    screen.has_size(720, 400)?;
    ensure(screen.crop([0, 32, 720, 368]).count(0xa8a8a8) > 1000, || "it has no text".into())
}

#[test]
fn viewers_screenshots_and_recordings_go_from_the_boot_screen_to_the_gpu_and_back() {
    let backend = Backend::start(&format!("{SERVE} --qmp qmp.sock"));
    let _qemu = start_qemu(&backend, "-device VGA");
    let mut viewer = Viewer::connect(&backend, &[DESKTOP_SIZE]);
    viewer.wait_until(|viewer| has_text(&viewer.picture).is_ok());
    backend.wait_for_screen(&[], has_text);
    assert!(stdout(backend.run(&["status"])).contains("shows the boot screen"));
    let _recorder = Process::start(&mut backend.command(&["record", "--frames", "frames"]));
    let has_recorded = |check: &dyn Fn(&Picture) -> bool| {
        let files =
            fs::read_dir(backend.path("frames")).into_iter().flatten().map(|it| it.unwrap().path());
        files
            .filter(|path| path.extension().is_some())
            .any(|path| check(&Picture::from_png(&fs::read(path).unwrap())))
    };
    wait_until("the boot screen is recorded", || has_recorded(&|frame| has_text(frame).is_ok()));

    let (mut vm, desktop) = (Vm::connect(&backend, Flavour::Qemu), Picture::pattern(300, 200, 1));
    vm.show(0, 1, &desktop);
    viewer.wait_until(|viewer| {
        assert_ne!(viewer.picture.at(0, 0), 0x14161a, "there was no signal in between");
        viewer.picture == desktop
    });
    backend.screenshot().equals(&desktop).unwrap();
    wait_until("the desktop is recorded", || has_recorded(&|frame| *frame == desktop));

    // A screen that is asleep is not the boot screen, and neither is a pause.
    vm.run([set_scanout(0, 0, [0; 4])]);
    wait_until("it is off", || backend.try_screenshot(&[]).is_err());
    vm.show(0, 2, &desktop);
    vm.vmm.stop();
    backend.screenshot().equals(&desktop).unwrap();

    // The generic device stops its rings at a reset, and says no more.
    stdout(backend.run(&["power", "Reset"]));
    viewer.wait_until(|viewer| has_text(&viewer.picture).is_ok());
    signal(backend.child("console"), Signal::KILL);
    backend.wait_for_screen(&[], has_text);
}

#[test]
fn a_driver_without_optional_features_is_told_from_firmware_by_its_cursor_queue() {
    const VERSION_1_AND_PROTOCOL_FEATURES: u64 = 1 << 32 | 1 << 30;
    let backend = Backend::start("--renderer 2d --qmp qmp.sock");
    let _qemu = start_qemu(&backend, "-device VGA");
    backend.wait_for_screen(&[], has_text);
    let picture = Picture::pattern(300, 200, 1);
    let show_with_queues = |count| {
        let socket = UnixStream::connect(backend.path("gpu.sock")).unwrap();
        let mut vmm = Frontend::with_rings(socket, Flavour::Qemu, count);
        vmm.offered_features &= VERSION_1_AND_PROTOCOL_FEATURES;
        vmm.rings.iter_mut().for_each(|ring| ring.has_event_index = false);
        let mut vm = Vm::behind(vmm);
        vm.show(0, 1, &picture);
        backend.screenshot()
    };
    show_with_queues(2).equals(&picture).unwrap();
    has_text(&show_with_queues(1)).unwrap();
}

#[test]
fn a_qemu_whose_memory_is_not_shared_is_told_so() {
    let backend = Backend::start("--renderer 2d --qmp qmp.sock");
    // OVMF is the smallest guest that has a driver.
    let _qemu = start_qemu(
        &backend,
        "-m 256 -bios /usr/share/ovmf/OVMF.fd -chardev socket,id=g,path=gpu.sock -device vhost-user-gpu-pci,chardev=g",
    );
    wait_until("it has complained", || backend.log().contains("WARN"));
    assert!(backend.log().contains("memory-backend-memfd,id=ram,size=SIZE,share=on"));
}

#[test]
fn no_signal_says_why() {
    let backend = Backend::start(&format!("{SERVE} --qmp qmp.sock --resolution 640x480"));
    let (mut viewer, mut seen) = (Viewer::connect(&backend, &[]), Vec::new());
    let mut expect = |signal: &str, reason: &str| {
        backend.wait_for_status("/heads/0/signal", signal);
        wait_until(reason, || {
            backend.try_screenshot(&[]).is_err_and(|error| error.contains(reason))
        });
        viewer.wait_until(|it| it.picture.count(0x8a919c) > 100 && !seen.contains(&it.picture));
        seen.push(viewer.picture.clone().checked(&format!("-{signal}.png"), |_| Ok(())).unwrap());
    };
    expect("no-vmm", "no VMM has connected yet");
    // Without VGA, QEMU has only its own notice to show.
    let memory =
        "-m 64 -object memory-backend-memfd,id=m,size=64M,share=on -machine memory-backend=m";
    let qemu = start_qemu(
        &backend,
        &format!(
            "{memory} -chardev socket,id=g,path=gpu.sock -device vhost-user-gpu-pci,chardev=g"
        ),
    );
    expect("no-driver", "no display driver yet");
    drop(qemu);
    let mut vm = Vm::connect(&backend, Flavour::Qemu);
    vm.show(0, 1, &Picture::solid(640, 480, 1));
    vm.run([set_scanout(0, 0, [0; 4])]);
    expect("off", "has turned the screen off");
}

#[test]
fn a_stopped_qemu_gives_a_stale_screenshot_and_leaves_status_alone() {
    let backend = Backend::start("--renderer 2d --qmp qmp.sock");
    let qemu = start_qemu(&backend, "-device VGA");
    backend.wait_for_screen(&[], has_text);
    qemu.signal(Signal::STOP);
    assert!(stderr(backend.run(&["screenshot", "a.png"]), 1).contains("stale"));
    assert_eq!(backend.status()["heads"][0]["signal"], "boot-screen");
    drop(qemu);
    backend.wait_for_status("/heads/0/signal", "no-vmm");
    assert!(backend.try_screenshot(&[]).is_err());
}

#[test]
fn keys_go_to_qemu_until_the_guest_reads_our_keyboard() {
    let backend = Backend::start(&format!("{SERVE} {INPUT} --qmp qmp.sock"));
    let _qemu = start_qemu(&backend, "-trace input_event_key_qcode -D keys");
    backend.wait_for_status("/input/0", "keyboard");
    let has = |line| fs::read_to_string(backend.path("keys")).unwrap().contains(line);
    let mut viewer = Viewer::connect(&backend, &[]);
    viewer.keysym('x'.into(), true);
    wait_until("QEMU has the key", || has("x, down 1"));

    let mut keyboard = Device::connect(&backend, "keyboard");
    // Its lights show that the console has heard of it.
    viewer.set_encodings(&[crate::rfb::LEDS]);
    keyboard.set_light(1, true);
    while viewer.notice(crate::rfb::LEDS).1 != [4] {}
    viewer.scancode(48, true);
    keyboard.expect_keys("+48");
    wait_until("the held key is released where it was pressed", || has("x, down 0"));
    assert!(!has("b, down 1"));
}

#[test]
fn without_a_monitor_the_power_button_is_a_key_and_a_reset_is_refused() {
    let backend = Backend::start(&format!("--renderer 2d {INPUT}"));
    let mut keyboard = Device::connect(&backend, "keyboard").with_room();
    stdout(backend.run(&["power", "button"]));
    keyboard.expect_keys("+116 -116");
    assert!(stderr(backend.run(&["power", "reset"]), 1).contains("--qmp"));
}
