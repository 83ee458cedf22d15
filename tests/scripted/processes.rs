//! The supervisor and its children: what each holds, and what the end of each costs.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::Signal;

use crate::input::{self, INPUT};
use crate::rfb::Viewer;
use crate::support::{
    Backend, Picture, SOURCE, descriptors, family, figure, inspectable, signal, stdout,
    virtgpud_behind, virtgpud_in_namespace, wait_until,
};
use crate::vmm::command::*;
use crate::vmm::{Flavour, Vm};

fn is_gone(pid: u32) -> bool {
    figure(pid, "VmSize") == 0
}

#[test]
fn a_killed_console_is_back_on_the_same_sockets_and_its_keys_are_released() {
    let (backend, mut vm, [mut keyboard, mut tablet, _], mut viewer) = input::start("");
    let (address, url) = (backend.vnc_address(0), backend.url());
    for round in 1..=3 {
        viewer.scancode(29, true);
        viewer.pointer(1, 1, 1);
        keyboard.expect_keys("+29");
        tablet.until((1, 0x110, 1));
        signal(backend.child("console"), Signal::KILL);
        keyboard.expect_keys("-29");
        tablet.until((1, 0x110, 0));
        viewer.expect_close();

        let picture = Picture::pattern(512, 256, 1 + round);
        vm.update(1, 0, 0, &picture);
        viewer = Viewer::connect_to(&address, &[]);
        viewer.wait_for(&picture);
        let status = backend.status();
        assert_eq!(
            (&status["web"], &status["pid"]),
            (&url.clone().into(), &backend.process.0.id().into())
        );
        assert_eq!(status["processes"]["console"]["last_failure"], "was killed");
        assert_eq!(backend.metric("console_restarts_total"), f64::from(round));
    }
    assert!(backend.log().contains("the console was killed; a new one starts now"));
}

#[test]
fn a_stopped_console_costs_the_guest_and_its_window_nothing() {
    let (backend, mut vm) = Vm::start("--renderer 2d --vnc 127.0.0.1:0 --insecure");
    vm.show(0, 1, &Picture::pattern(640, 480, 0));
    let (mut viewer, mut window) = (Viewer::connect(&backend, &[]), vm.open_window(&[]));
    viewer.wait_for(&Picture::pattern(640, 480, 0));
    signal(backend.child("console"), Signal::STOP);
    for seed in 1..=30 {
        vm.update(1, 0, 0, &Picture::pattern(640, 480, seed));
        window.wait_for(0, &Picture::pattern(640, 480, seed));
    }
    assert!(figure(backend.child("device"), "RssShmem") < 16 << 10, "frames pile up for it");
    signal(backend.child("console"), Signal::CONT);
    viewer.wait_for(&Picture::pattern(640, 480, 30));
}

#[test]
fn children_end_with_the_supervisor_however_it_ends() {
    for (ending, code) in [(Signal::TERM, Some(0)), (Signal::KILL, None)] {
        let (mut backend, mut vm) = Vm::start(INPUT);
        if vm.vmm.offered_features & 1 != 0 {
            vm.vmm.offer_shared_memory();
            vm.run([create_vulkan_context(1), create_context(2)]);
            crate::venus::hang(&backend, &mut vm, 1);
            vm.offer(&submit(2, &virtgpud_test_streams::faults::hang()));
        }
        let all = family(backend.process.0.id());
        assert!(all.len() >= 3);
        backend.process.signal(ending);
        assert_eq!(backend.process.wait().code(), code);
        wait_until("all have ended", || all.iter().all(|&pid| is_gone(pid)));
    }
}

#[test]
fn a_signal_to_all_at_once_is_a_clean_end() {
    // The children end in no fixed order.
    for _ in 0..20 {
        let (mut backend, _vm) = Vm::start("");
        backend.status();
        let before = backend.log();
        family(backend.process.0.id()).into_iter().rev().for_each(|pid| signal(pid, Signal::TERM));
        assert_eq!(backend.process.wait().code(), Some(0));
        assert_eq!(backend.log(), before);
        assert!(!backend.path("gpu.sock").exists());
    }
}

#[test]
fn the_end_of_the_device_ends_all_loudly() {
    let (mut backend, _vm) = Vm::start("");
    let all = family(backend.process.0.id());
    signal(backend.child("device"), Signal::KILL);
    assert_eq!(backend.process.wait().code(), Some(1));
    assert!(backend.log().ends_with("the device was killed, so the VM has lost its screen\n"));
    wait_until("all have ended", || all.iter().all(|&pid| is_gone(pid)));
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn each_process_holds_only_its_own() {
    let backend = Backend::start(&inspectable(
        "--renderer software --vnc 127.0.0.1:0 --insecure --qmp-input qmp.sock",
    ));
    let (mut vm, _qemu) =
        (Vm::connect(&backend, Flavour::Qemu), UnixStream::connect(backend.path("qmp.sock")));
    vm.show(0, 1, &Picture::pattern(100, 80, 1));
    vm.run([create_context(1), attach_resource(1, 1), submit(1, &[])]);
    Viewer::connect(&backend, &[]).wait_for(&Picture::pattern(100, 80, 1));

    let roles = ["device", "renderer", "console"].map(|role| (role, backend.child(role)));
    let all = [("supervisor", backend.process.0.id())].into_iter().chain(roles);
    let holders = |holds: &dyn Fn(u32) -> bool| {
        all.clone().filter(|it| holds(it.1)).map(|it| it.0).collect::<Vec<_>>()
    };
    let mapping = |permissions: &str, name: &str| {
        holders(&|pid| {
            let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
            maps.lines().any(|line| line.contains(permissions) && line.contains(name))
        })
    };
    assert_eq!(mapping("", "memfd:guest"), ["device", "renderer"]);
    assert_eq!([mapping("", "libEGL"), mapping("", "libLLVM")], [["renderer"]; 2]);
    assert_eq!(
        [mapping("rw-s", "memfd:tiles"), mapping("r--s", "memfd:tiles")],
        [["device"], ["console"]]
    );

    // A listener and the connections that it has accepted are all listed under its path.
    let socket = |name: &str| {
        holders(&|pid| {
            let table = fs::read_to_string("/proc/net/unix").unwrap();
            let inodes = table
                .lines()
                .filter(|line| line.ends_with(name))
                .map(|line| line.split(' ').rev().nth(1));
            let names: Vec<_> =
                inodes.map(|inode| format!("socket:[{}]", inode.unwrap())).collect();
            let mut files = descriptors(pid).into_iter().filter_map(|fd| fs::read_link(fd).ok());
            files.any(|file| names.contains(&file.display().to_string()))
        })
    };
    assert_eq!([socket("qmp.sock"), socket("gpu.sock")], [["supervisor"], ["device"]]);
    assert_eq!(socket("control.sock"), ["supervisor", "console"]);
}

#[test]
fn a_2d_backend_has_no_renderer() {
    let backend = Backend::start("--renderer 2d");
    let children = format!(
        "children   device {}, console {}\n",
        backend.child("device"),
        backend.child("console")
    );
    assert!(stdout(backend.run(&["status"])).contains(&children));
    assert_eq!(family(backend.process.0.id()).len(), 3);
}

/// A process's crate exports its entry point and its settings, which only the program may use.
#[test]
fn no_crate_depends_on_the_crate_of_a_process() {
    let manifest = |folder: &Path| fs::read_to_string(folder.join("Cargo.toml")).unwrap();
    for role in ["supervisor", "device", "renderer", "console", "gateway"] {
        let dependency = format!("\nvirtgpud-{role}.workspace");
        assert!(manifest(Path::new(SOURCE)).contains(&dependency));
        for folder in fs::read_dir(Path::new(SOURCE).join("crates")).unwrap() {
            let folder = folder.unwrap().path();
            assert!(!manifest(&folder).contains(&dependency), "{folder:?} uses the {role}");
        }
    }
}

#[test]
fn sockets_are_the_users_alone_whatever_the_umask() {
    let sockets = format!(
        "--socket-path gpu.sock --control control.sock --renderer 2d --vnc unix:vnc --web unix:web \
         --qmp qmp --agent-socket agent --sound-socket sound {INPUT}"
    );
    for (umask, options, mode) in [("0", "", 0o600), ("077", "--socket-mode=660", 0o660)] {
        let mut command = virtgpud_behind(&format!(r#"umask {umask}; exec "$0" "$@""#));
        command.args(sockets.split_whitespace()).args(options.split_whitespace());
        let backend =
            Backend::spawn(&mut command, tempfile::tempdir().unwrap()).ready("waiting for a VMM");
        let files = fs::read_dir(backend.path("")).unwrap();
        let files = files.map(|file| file.unwrap().metadata().unwrap());
        let sockets = files.filter(|file| file.file_type().is_socket());
        assert_eq!(sockets.map(|file| file.mode() & 0o777).collect::<Vec<_>>(), [mode; 10]);
    }
}

#[test]
fn under_libvirt_no_child_starts_before_the_cgroup_is_set() {
    // libvirt leaves the pid file open, and lets QEMU speak only once it has moved the backend.
    let script = r#"exec "$0" "$@" 3<&0 </dev/null 4>1-vm-video0-vhost-user-gpu.pid"#;
    let (qemu, theirs) = UnixStream::pair().unwrap();
    let mut command = virtgpud_behind(script);
    command
        .args(["--fd=3", "--renderer=2d", "--control=control.sock"])
        .stdin(OwnedFd::from(theirs));
    let backend = Backend::spawn(&mut command, tempfile::tempdir().unwrap());
    wait_until("it has begun", || !backend.log().is_empty());
    assert_eq!(family(backend.process.0.id()).len(), 1);
    assert!(backend.log().contains("waiting for libvirt"));

    let (mut vm, picture) = (Vm::on(qemu, Flavour::Qemu), Picture::pattern(100, 80, 1));
    vm.show(0, 1, &picture);
    backend.screenshot().equals(&picture).unwrap();
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn children_start_again_after_an_update_has_replaced_the_loader() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mut files = maps.lines().filter_map(|line| line.split_whitespace().nth(5));
    let loader = files.find(|path| path.contains("/ld-linux")).unwrap();
    // Each bind mount puts another file in the loader's place, as a package manager's rename does.
    let script = format!(
        r#"cp {loader} old && cp {loader} new && mkfifo update && mount --bind old {loader} || exit
           (read -r _ <update && mount --bind new {loader} && touch updated) &
           exec "$0" "$@""#
    );
    let mut command = virtgpud_in_namespace(&script);
    command.args("--socket-path gpu.sock --control control.sock --renderer software".split(' '));
    let backend =
        Backend::spawn(&mut command, tempfile::tempdir().unwrap()).ready("waiting for a VMM");
    let mut vm = Vm::connect(&backend, Flavour::Qemu);
    fs::write(backend.path("update"), "\n").unwrap();
    wait_until("the loader is replaced", || backend.path("updated").exists());

    let old = ["console", "renderer"].map(|role| backend.child(role));
    old.iter().for_each(|&pid| signal(pid, Signal::KILL));
    wait_until("both are missed", || backend.log().matches("was killed").count() == 2);
    crate::recovery::check_new_context(&backend, &mut vm, 1, 0x00ff00);
}
