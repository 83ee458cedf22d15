//! What a thread can do once an attacker has it, and what is left when the renderer is stuck.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::rfb::Viewer;
use crate::support::{Backend, Picture, SOURCE, stdout, virtgpud, wait_until};
use crate::vmm::command::*;
use crate::vmm::{Flavour, Vm, words_of};

static INTRUDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("intruder.so");
    let mut compiler = Command::new("cc");
    compiler.args([
        "-shared",
        "-fPIC",
        "-Wall",
        "-Werror",
        &format!("{SOURCE}/tests/support/intruder.c"),
        "-o",
    ]);
    stdout(compiler.arg(&library).output().unwrap());
    library
});

fn start(options: &str, prepare: impl FnOnce(&mut Command) -> &mut Command) -> (Backend, Vm) {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), virtgpud());
    ["secret", "precious"].iter().for_each(|name| fs::write(folder.path().join(name), "").unwrap());
    command
        .args("--socket-path gpu.sock --control control.sock".split(' '))
        .args(options.split(' '));
    let backend = Backend::spawn(prepare(command.env("LD_PRELOAD", &*INTRUDER)), folder)
        .ready("waiting for a VMM");
    let mut vm = Vm::connect(&backend, Flavour::Qemu);
    vm.show(0, 1, &Picture::pattern(100, 80, 0));
    (backend, vm)
}

/// Each with its name.
fn threads(pid: u32) -> Vec<(u32, String)> {
    let describe = |task: PathBuf| {
        let name = fs::read_to_string(task.join("comm")).unwrap_or_default();
        (task.file_name().unwrap().to_str().unwrap().parse().unwrap(), name.trim().to_owned())
    };
    fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .map(|task| describe(task.unwrap().path()))
        .collect()
}

#[allow(unsafe_code)]
fn take_over(pid: u32, thread: u32) {
    // SAFETY: it takes only numbers, and the process is our child.
    assert_eq!(unsafe { libc::syscall(libc::SYS_tgkill, pid, thread, libc::SIGSYS) }, 0);
}

/// What each thread could do, with its name.
fn intrude(options: &str) -> Vec<(String, String)> {
    let (backend, mut vm) = start(options, |command| command);
    if options.contains("enforce") {
        assert_eq!(
            backend.status()["sandbox"]["gaps"],
            serde_json::json!([]),
            "this test needs Linux 6.12"
        );
    }
    let pid = backend.process.0.id();
    let reports = || {
        backend
            .log()
            .lines()
            .filter_map(|line| Some(line.strip_prefix("intruder can:")?.to_owned()))
            .collect::<Vec<_>>()
    };
    let report = |(index, (thread, name))| {
        take_over(pid, thread);
        wait_until(&format!("{name} has reported"), || reports().len() > index);
        (name, reports().remove(index))
    };
    let found = threads(pid).into_iter().enumerate().map(report).collect();
    vm.update(1, 0, 0, &Picture::pattern(100, 80, 1));
    backend.screenshot().equals(&Picture::pattern(100, 80, 1)).unwrap();
    found
}

#[test]
fn no_thread_can_do_what_is_forbidden() {
    for renderer in ["2d", "auto"] {
        let found = intrude(&format!("--sandbox enforce --renderer {renderer}"));
        assert!(found.len() >= 6 && found.iter().all(|(_, can)| can == "."), "{found:?}");
    }
}

#[test]
fn the_same_attempts_work_when_it_is_not_enforced() {
    for mode in ["off", "log"] {
        let found = intrude(&format!("--sandbox {mode} --renderer 2d"));
        assert_eq!(found[0].1, " read create remove chmod network connect exec signal.");
    }
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn the_render_server_is_confined_too() {
    let (backend, _vm) =
        start("--renderer software --vulkan", |command| command.env("LD_LIBRARY_PATH", &*INTRUDER));
    let server = backend.render_server();
    take_over(server, server);
    wait_until("it has reported", || backend.log().contains("intruder can:"));
    // It cannot lose the call by which it was started; Landlock leaves it no other program.
    assert!(backend.log().contains("intruder can: exec."), "{}", backend.log());
}

#[test]
fn a_stuck_renderer_shows_and_stops_nothing_else() {
    let (backend, mut vm) = start("--renderer 2d --vnc 127.0.0.1:0", |command| {
        command.env("INTRUDER", "stall").stdin(Stdio::piped())
    });
    let (pid, picture) = (backend.process.0.id(), Picture::pattern(100, 80, 0));
    let gpu = threads(pid).into_iter().find(|(_, name)| name == "gpu").unwrap().0;
    backend.screenshot().equals(&picture).unwrap();
    take_over(pid, gpu);
    vm.offer(&flush(1, [0, 0, 100, 80]));
    wait_until("status says so", || stdout(backend.run(&["status"])).contains("STUCK"));

    let mut curl = Command::new("curl");
    let metrics = stdout(
        curl.args(["-sS", "--unix-socket"])
            .arg(backend.path("control.sock"))
            .arg("http://localhost/metrics")
            .output()
            .unwrap(),
    );
    let stalled =
        metrics.lines().find_map(|line| line.strip_prefix("virtgpud_stalled_seconds ")).unwrap();
    assert!(stalled.parse::<f64>().unwrap() > 5.0);
    assert_eq!(words_of(&vm.vmm.read_config(8, 4)), [1]);
    Viewer::connect(&backend, &[]).wait_for(&picture);

    backend.process.0.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    assert_eq!(vm.take().code, OK);
    wait_until("it has recovered", || !stdout(backend.run(&["status"])).contains("STUCK"));
}

#[test]
fn systemd_is_told_once_it_serves() {
    let folder = tempfile::tempdir().unwrap();
    let manager = std::os::unix::net::UnixDatagram::bind(folder.path().join("notify")).unwrap();
    let (_backend, _vm) = start("--renderer 2d", |command| {
        command.env("NOTIFY_SOCKET", folder.path().join("notify"))
    });
    manager.set_read_timeout(Some(crate::support::DEADLINE)).unwrap();
    let mut message = [0; 7];
    manager.recv(&mut message).unwrap();
    assert_eq!(&message, b"READY=1");
}
