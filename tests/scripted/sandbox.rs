//! What a thread of each process can do once an attacker has it.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{Backend, Picture, SOURCE, stderr, stdout, virtgpud, wait_until};
use crate::vmm::command::create_vulkan_context;
use crate::vmm::{Flavour, Vm};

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

fn preload_intruder(command: &mut Command) {
    command.env("OUTSIDER", std::process::id().to_string());
    command.env("LD_PRELOAD", &*INTRUDER).env("LD_LIBRARY_PATH", &*INTRUDER);
}

pub fn start(options: &str, prepare: impl FnOnce(&mut Command) -> &mut Command) -> (Backend, Vm) {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), virtgpud());
    fs::write(folder.path().join("secret"), "").unwrap();
    std::mem::forget(UnixListener::bind(folder.path().join("c.sock")).unwrap());
    preload_intruder(&mut command);
    command
        .args("--socket-path gpu.sock --control control.sock".split(' '))
        .args(options.split(' '));
    let backend = Backend::spawn(prepare(&mut command), folder).ready("waiting for a VMM");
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
pub fn take_over(pid: u32, thread: u32) {
    // SAFETY: it takes only numbers, and the process is one that we have started.
    assert_eq!(unsafe { libc::syscall(libc::SYS_tgkill, pid, thread, libc::SIGSYS) }, 0);
}

/// What every thread of a process can do, which must be the same for all.
fn intrude(backend: &Backend, pid: u32) -> String {
    let reports = || {
        let log = backend.log();
        log.lines()
            .filter_map(|line| Some(line.split_once("intruder can:")?.1.to_owned()))
            .collect::<Vec<_>>()
    };
    let report = |(thread, name): (u32, String)| {
        let index = reports().len();
        take_over(pid, thread);
        wait_until(&format!("{name} has reported"), || reports().len() > index);
        (name, reports().remove(index))
    };
    let found: Vec<_> = threads(pid).into_iter().map(report).collect();
    assert!(found.iter().all(|(_, can)| *can == found[0].1), "{found:?}");
    found[0].1.trim().into()
}

/// The supervisor, the device and the console, which then still serve.
fn intrude_2d(
    options: &str,
    prepare: impl FnOnce(&mut Command) -> &mut Command,
) -> ([String; 3], Gaps) {
    let (backend, mut vm) = start(&format!("--renderer 2d {options}"), prepare);
    let pids = [backend.process.0.id(), backend.child("device"), backend.child("console")];
    let found = pids.map(|pid| intrude(&backend, pid));
    vm.update(1, 0, 0, &Picture::pattern(100, 80, 1));
    backend.screenshot().equals(&Picture::pattern(100, 80, 1)).unwrap();
    (found, Gaps::of(&backend))
}

/// What `status` says that this kernel cannot confine.
struct Gaps {
    files: bool,
    signals: bool,
}

impl Gaps {
    fn of(backend: &Backend) -> Self {
        let gaps = backend.status()["sandbox"]["gaps"].to_string();
        assert!(!gaps.contains("failed"), "{gaps}");
        Self { files: gaps.contains("files"), signals: gaps.contains("signals") }
    }

    /// Of `abilities`, those in brackets are left only by a gap.
    fn leave(&self, abilities: &str) -> String {
        let left = abilities.split(' ').filter_map(|word| match word.strip_prefix('[') {
            Some("signal]") => self.signals.then_some("signal"),
            Some(word) => self.files.then_some(word.trim_end_matches(']')),
            None => Some(word),
        });
        left.collect::<Vec<_>>().join(" ") + "."
    }
}

/// As this kernel is, and as one without Landlock.
const KERNELS: [&str; 2] = ["AS_IT_IS", "WITHOUT_LANDLOCK"];

#[test]
fn the_device_and_the_console_can_do_nothing_on_any_kernel() {
    for kernel in KERNELS {
        let ([supervisor, device, console], gaps) =
            intrude_2d("--sandbox best-effort", |it| it.env(kernel, "1"));
        assert_eq!([device, console], ["."; 2], "{kernel}");
        assert_eq!(supervisor, gaps.leave("read stat [create] connect exec fork code [signal]"));
        assert!(gaps.files || kernel == "AS_IT_IS");
    }
}

#[test]
#[cfg_attr(not(feature = "h264"), ignore = "built without H.264")]
fn the_encoder_can_do_nothing_with_x264_on_any_kernel() {
    for kernel in KERNELS {
        let options = "--renderer 2d --vnc unix:vnc.sock --sandbox best-effort";
        let (backend, _vm) = start(options, |it| it.env(kernel, "1"));
        backend.wait_for_status("/video_encoder/name", "x264");
        assert_eq!(intrude(&backend, backend.child("encoder")), ".", "{kernel}");
    }
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn the_renderers_and_the_render_server_can_do_only_what_drivers_need() {
    for kernel in KERNELS {
        let (backend, mut vm) =
            start("--renderer software --vulkan --sandbox best-effort", |it| it.env(kernel, "1"));
        vm.vmm.offer_shared_memory();
        vm.run([create_vulkan_context(1)]);
        let gaps = Gaps::of(&backend);
        for role in ["renderer", "vulkan"] {
            assert_eq!(
                intrude(&backend, backend.child(role)),
                gaps.leave("[read] stat [create] code")
            );
        }
        // It cannot lose the call by which it was started; Landlock leaves it no other program.
        let server = gaps.leave("[read] stat [create] exec fork code [signal]");
        assert_eq!(intrude(&backend, backend.render_server()), server);
    }
}

#[test]
fn by_default_nothing_starts_on_a_kernel_that_cannot_confine_it() {
    let gateway = "gateway --config /dev/null --state state --listen 127.0.0.1:0";
    for words in ["--socket-path gpu.sock --renderer 2d", gateway] {
        let mut command = virtgpud();
        command.args(words.split(' ')).env("WITHOUT_LANDLOCK", "1");
        preload_intruder(&mut command);
        let mut backend = Backend::spawn(&mut command, tempfile::tempdir().unwrap());
        wait_until("it has decided", || backend.log().contains("Landlock"));
        assert!(backend.log().contains("choose the sandbox mode best-effort"));
        assert_eq!(backend.process.wait().code(), Some(1));
    }
}

#[test]
fn tesseract_reaches_no_file_of_the_user_and_no_network() {
    const STAND_IN: &str = r#"
        #include <fcntl.h>
        #include <stdio.h>
        #include <sys/socket.h>
        int main(void) {
            fprintf(stderr, "read %d, create %d, network %d", open("log", O_RDONLY) >= 0,
                    creat("made", 0600) >= 0, socket(AF_INET, SOCK_STREAM, 0) >= 0);
            return 1;
        }"#;
    let (backend, mut vm) = Vm::start("--renderer 2d");
    vm.show(0, 1, &Picture::test_card(256, 128));
    fs::write(backend.path("tesseract.c"), STAND_IN).unwrap();
    fs::create_dir(backend.path("bin")).unwrap();
    let mut compiler = Command::new("cc");
    compiler.current_dir(backend.path("")).args(["tesseract.c", "-o", "bin/tesseract"]);
    stdout(compiler.output().unwrap());
    let abilities = |options: &[&str]| {
        let mut find = backend.command(&["find", "--text", "Save"]);
        stderr(find.args(options).env("PATH", backend.path("bin")).output().unwrap(), 1)
    };
    let files = u8::from(Gaps::of(&backend).files);
    let confined = abilities(&[]);
    assert!(confined.contains(&format!("read {files}, create {files}, network 0")), "{confined}");
    assert!(abilities(&["--sandbox", "off"]).contains("read 1, create 1, network 1"));
}

#[test]
fn the_same_attempts_work_when_it_is_not_enforced() {
    let all = "read stat create chmod touch network fastopen datagram connect exec fork code signal sigio trace terminal.";
    for mode in ["off", "log"] {
        assert_eq!(intrude_2d(&format!("--sandbox {mode}"), |command| command).0, [all; 3]);
    }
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
