//! Flags, exit statuses and socket files.

use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Output};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Backend, Picture, stderr, stdout, virtgpud};
use crate::vmm::{Flavour, Vm};

fn run(arguments: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let mut command = virtgpud();
    // The guests of whoever runs the tests are registered in the cache.
    command.env("XDG_CACHE_HOME", folder.path());
    command.current_dir(folder.path()).args(arguments.split_whitespace()).output().unwrap()
}

#[test]
fn print_capabilities_ignores_all_other_options() {
    let printed: Value =
        serde_json::from_str(&stdout(run("--unknown --print-capabilities --fd=x"))).unwrap();
    let features =
        match (cfg!(feature = "virgl"), std::path::Path::new("/dev/dri/renderD128").exists()) {
            (true, true) => json!(["virgl", "render-node"]),
            (true, false) => json!(["virgl"]),
            (false, _) => json!([]),
        };
    assert_eq!(printed, json!({ "type": "gpu", "features": features }));
}

#[test]
fn alone_it_prints_the_short_help() {
    let help = stdout(run("--help"));
    assert!(help.contains("Look at the screen:") && !help.contains("--socket-path"), "{help}");
    assert_eq!(stderr(run(""), 2), help);
    assert_eq!(stdout(run("--virgl --help")), stdout(run("serve --help")));
}

#[test]
fn fd_serves_one_vmm_and_exits_with_it() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut backend = {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", r#"exec "$0" --fd=7 --control control.sock 7<&0 </dev/null"#])
            .arg(virtgpud().get_program());
        Backend::spawn(shell.stdin(OwnedFd::from(theirs)), tempfile::tempdir().unwrap())
    };
    let mut vm = Vm::on(ours, Flavour::Qemu);
    vm.show(0, 1, &Picture::pattern(64, 64, 1));
    backend.screenshot().equals(&Picture::pattern(64, 64, 1)).unwrap();
    drop(vm);
    assert_eq!(backend.process.wait().code(), Some(0));
}

#[test]
fn signals_end_it_cleanly() {
    for signal in [Signal::TERM, Signal::INT] {
        let (mut backend, mut vm) = Vm::start("");
        let _stalled = vm.open_window(&[]);
        vm.show(0, 1, &Picture::pattern(1920, 1080, 1));
        backend.process.signal(signal);
        assert_eq!(backend.process.wait().code(), Some(0));
        assert!(!backend.path("gpu.sock").exists() && !backend.path("control.sock").exists());
    }
}

#[test]
fn the_sockets_of_a_killed_process_are_replaced() {
    let mut killed = Backend::start("--renderer 2d");
    killed.process.signal(Signal::KILL);
    killed.process.wait();
    let mut command = virtgpud();
    command
        .arg("--socket-path")
        .arg(killed.path("gpu.sock"))
        .arg("--control")
        .arg(killed.path("control.sock"));
    let second =
        Backend::spawn(&mut command, tempfile::tempdir().unwrap()).ready("waiting for a VMM");
    Vm::connect(&killed, Flavour::Qemu);
    assert_eq!(killed.figure("/pid"), u64::from(second.process.0.id()));
}

#[test]
fn a_live_socket_or_a_file_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (socket, file) = (folder.path().join("live"), folder.path().join("file"));
    let owner = UnixListener::bind(&socket).unwrap();
    std::fs::write(&file, "precious").unwrap();
    let refusal = |path| stderr(virtgpud().arg("--socket-path").arg(path).output().unwrap(), 1);
    assert!(refusal(&socket).contains("in use by a running process"));
    assert!(refusal(&file).contains("is not a socket"));
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "precious");
    owner.set_nonblocking(true).unwrap();
    assert!(owner.accept().is_err(), "the owner was not disturbed");
    UnixStream::connect(&socket).unwrap();
}

#[test]
fn mistakes_are_explained() {
    let seventeen = format!("--socket-path s {}", "--resolution 64x64 ".repeat(17));
    for (arguments, code, words) in [
        ("--virgl", 2, "--socket-path"),
        ("--socket-path s --fd 3", 2, "cannot be used with"),
        ("--socket-path s --virgl --renderer 2d", 2, "--virgl"),
        ("--socket-path s --resolution 1920", 2, "WIDTHxHEIGHT"),
        ("--socket-path s --resolution 9000x100", 2, "8192"),
        ("--socket-path s --max-memory lots", 2, "such as 512M"),
        (&seventeen, 2, "16"),
        ("--fd 0", 1, "not a connected Unix socket"),
        ("--fd 99", 1, "not a connected Unix socket"),
        ("--socket-path missing/s", 1, "cannot listen on missing/s"),
        ("serve", 2, "--socket-path"),
        ("status", 2, "--name NAME, --control PATH or the variable VIRTGPUD_CONTROL"),
        ("key a", 2, "--name NAME, --control PATH or the variable VIRTGPUD_CONTROL"),
        ("exec -- true", 2, "--name NAME, --control PATH or the variable VIRTGPUD_CONTROL"),
        ("start", 2, "--name NAME or --control PATH, or set the variable VIRTGPUD_CONTROL"),
        ("run --vnc 0.0.0.0:5900 -- true", 2, "other hosts could reach --vnc"),
        ("status --control nothing", 1, "cannot reach virtgpud at nothing"),
    ] {
        let complaint = stderr(run(arguments), code);
        assert!(complaint.contains(words), "{arguments}: {complaint}");
    }
}

#[test]
fn without_egl_auto_settles_for_2d_and_the_others_fail() {
    let broken = |options: &[&str]| {
        let mut command = virtgpud();
        command.env("__EGL_VENDOR_LIBRARY_FILENAMES", "/nonexistent");
        command.args(["--socket-path", "gpu.sock", "--control", "control.sock"]).args(options);
        Backend::spawn(&mut command, tempfile::tempdir().unwrap())
    };
    let auto = broken(&[]).ready("waiting for a VMM");
    assert_eq!(auto.status()["renderer"]["kind"], "2d");
    assert!(auto.log().contains("3D is unavailable"));
    assert_eq!(Vm::connect(&auto, Flavour::Qemu).vmm.offered_features & 1, 0);
    for options in [&["--virgl"][..], &["--renderer", "software"]] {
        let mut backend = broken(options);
        assert_eq!(backend.process.wait().code(), Some(1));
        assert!(backend.log().contains("cannot render 3D"));
    }
}
