//! Boots a guest with one of the files in `qemu-configs/`, and gives tests a shell in it.

mod files;
mod qmp;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};

use serde_json::json;

pub use self::files::{IMAGE, SHARE};
use self::qmp::Qmp;
use crate::support::{Backend, DEADLINE, Picture, Process, SOURCE, artifact, eventually};

#[derive(Clone, Copy)]
pub struct Setup<'a> {
    /// virtgpud's options.
    pub backend: &'a str,
    pub config: &'a str,
    /// QEMU's options beyond the config's and the harness's.
    pub qemu: &'a str,
}

pub const HEADLESS: Setup = Setup { backend: "", config: "headless.cfg", qemu: "-display none" };

pub struct Guest {
    // QEMU is dropped first, so that it never sees its backend vanish.
    qemu: Process,
    pub backend: Backend,
    qmp: Qmp,
    shell: BufReader<UnixStream>,
}

impl Guest {
    /// A headless guest, up and running. `options` are virtgpud's.
    pub fn boot(options: &str) -> Self {
        Self::launch(Setup { backend: options, ..HEADLESS }).booted()
    }

    /// Starts QEMU, and does not wait for Linux.
    pub fn launch(setup: Setup) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::copy(format!("{SOURCE}/qemu-configs/remote.toml"), folder.path().join("remote.toml"))
            .unwrap();
        let backend = Backend::start_in(folder, setup.backend);
        for (target, name) in [(&*IMAGE, "image"), (&*SHARE, "share")] {
            std::os::unix::fs::symlink(target, backend.path(name)).unwrap();
        }
        let listeners =
            ["qmp.sock", "shell.sock"].map(|name| UnixListener::bind(backend.path(name)).unwrap());
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.current_dir(backend.path(""))
            .args([
                "-nodefaults",
                "-readconfig",
                &format!("{SOURCE}/qemu-configs/{}", setup.config),
            ])
            .args(setup.qemu.split_whitespace())
            .args([
                "-accel",
                "tcg",
                "-cpu", "max,la57=off,erms=off,fsrm=off",
                "-kernel",
                "image/kernel",
                "-initrd",
                "image/initrd",
            ])
            .args(["-append", "console=ttyS0 quiet mitigations=off cryptomgr.notests init_on_alloc=0 vt.global_cursor_default=0"])
            .args(["-drive", "file=image/root.squashfs,format=raw,if=virtio,readonly=on"])
            .args([
                "-virtfs",
                "local,path=share/,mount_tag=virtgpud,security_model=none,readonly=on",
            ])
            .args([
                "-serial",
                &format!("file:{}", artifact(".console").display()),
                "-qmp",
                "unix:qmp.sock",
            ])
            .args(["-chardev", "socket,id=shell,path=shell.sock", "-device", "virtio-serial-pci"])
            .args(["-device", "virtserialport,chardev=shell"])
            .stdin(Stdio::null())
            .stderr(File::create(backend.path("qemu.log")).unwrap());
        let mut qemu = Process::start(&mut qemu);
        let [qmp, shell] = listeners.map(|listener| {
            listener.set_nonblocking(true).unwrap();
            let socket = eventually(|| {
                assert!(
                    qemu.is_running(),
                    "{}",
                    fs::read_to_string(backend.path("qemu.log")).unwrap()
                );
                listener.accept().map_err(|_| "QEMU has not connected".to_owned())
            });
            socket.0.set_read_timeout(Some(DEADLINE)).unwrap();
            socket.0
        });
        Self { qemu, backend, qmp: Qmp::new(qmp), shell: BufReader::new(shell) }
    }

    /// Waits for Linux, the first time or after a reboot.
    pub fn booted(mut self) -> Self {
        while self.read_until_mark().1 != "booted" {}
        self
    }

    /// The shell's output up to a line `@@ WORD`, and the word.
    #[track_caller]
    fn read_until_mark(&mut self) -> (String, String) {
        let mut output = String::new();
        loop {
            let mut line = String::new();
            let read = self.shell.read_line(&mut line);
            assert!(
                matches!(read, Ok(1..)),
                "the guest is silent after: {output}\nsee {}",
                artifact(".console").display()
            );
            match line.strip_prefix("@@ ") {
                Some(word) => return (output.trim_end().to_owned(), word.trim_end().to_owned()),
                None => output.push_str(&line),
            }
        }
    }

    /// Sends a command to the guest's shell, without waiting for it.
    pub fn send(&mut self, command: &str) {
        writeln!(self.shell.get_mut(), "{command}").unwrap();
    }

    #[track_caller]
    pub fn try_run(&mut self, command: &str) -> Result<String, String> {
        self.send(&format!("({command}\n) </dev/null; printf '\\n@@ %s\\n' $?"));
        let (output, status) = self.read_until_mark();
        if status == "0" {
            Ok(output)
        } else {
            Err(format!("`{command}` exited with {status}: {output}"))
        }
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) -> String {
        self.try_run(command).unwrap()
    }

    /// Repeats a command until it succeeds.
    #[track_caller]
    pub fn wait_for(&mut self, command: &str) -> String {
        eventually(|| self.try_run(command))
    }

    /// Starts a command in the background. It reads `/tmp/NAME.in` and writes `/tmp/NAME.log`.
    pub fn spawn(&mut self, name: &str, command: &str) {
        self.run(&format!(
            "mkfifo /tmp/{name}.in; {command} <>/tmp/{name}.in >/tmp/{name}.log 2>&1 &"
        ));
    }

    /// Sends a line to `programs/kms.c`, which is started if need be.
    pub fn kms(&mut self, line: &str) {
        if self.try_run("test -p /tmp/kms.in").is_err() {
            self.spawn("kms", "kms");
        }
        self.run(&format!("echo {line} >/tmp/kms.in"));
    }

    pub fn start_udev(&mut self) {
        self.run("/usr/lib/systemd/systemd-udevd --daemon >/dev/null 2>&1");
        self.run(
            "udevadm trigger --settle --action=add --subsystem-match=drm --subsystem-match=input",
        );
    }

    #[track_caller]
    pub fn qmp(&mut self, command: &str) {
        self.qmp.call(command, json!({})).unwrap();
    }

    #[track_caller]
    pub fn wait_for_screen(&self, check: impl Fn(&Picture) -> Result<(), String>) -> Picture {
        self.backend.wait_for_screen(&[], check)
    }

    /// Waits until QEMU's own `screendump` of a head passes `check`.
    #[track_caller]
    pub fn wait_for_screendump(
        &mut self,
        head: u32,
        check: impl Fn(&Picture) -> Result<(), String>,
    ) -> Picture {
        eventually(|| {
            self.qmp.call("screendump", json!({ "filename": "dump.png", "format": "png", "device": "display", "head": head }))?;
            Picture::from_png(&fs::read(self.backend.path("dump.png")).unwrap())
                .checked("-qemu.png", &check)
        })
    }

    /// Waits until both a screenshot and QEMU show exactly `picture` on a head.
    #[track_caller]
    pub fn expect(&mut self, head: u32, picture: &Picture) {
        self.backend
            .wait_for_screen(&["--head", &head.to_string()], |screen| screen.equals(picture));
        self.wait_for_screendump(head, |screen| screen.equals(picture));
    }
}

impl Drop for Guest {
    /// Every test also shows that neither side died, and that a real driver had nothing refused.
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "QEMU's log:\n{}",
                fs::read_to_string(self.backend.path("qemu.log")).unwrap()
            );
            let _ = writeln!(self.shell.get_mut(), "tail -n 25 /tmp/*.log; echo @@ end");
            let _ = self.shell.get_ref().set_read_timeout(Some(DEADLINE / 20));
            let lines = (&mut self.shell)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.ends_with("@@ end"));
            lines.for_each(|line| eprintln!("{line}"));
        } else {
            assert!(self.qemu.is_running());
            assert_eq!(self.backend.figure("/device/errors"), 0);
        }
    }
}
