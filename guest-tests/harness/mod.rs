//! A guest under a real VMM, and a shell in it.

pub mod cloud_hypervisor;
mod files;
pub mod hosts;
pub mod libvirt;
pub mod nested;
pub mod own_vm;
pub mod peers;
mod place;
mod qemu;
mod qmp;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::json;

pub use self::files::{
    DESKTOP_IMAGE, DESKTOP_PACKAGES, GNOME_IMAGE, IMAGE, NEW_QEMU, PLASMA_IMAGE, SHARE,
    VULKAN_DESKTOP_IMAGE, VULKAN_IMAGE, image, package, run, tool,
};
pub use self::place::{Place, Started};
pub use self::qemu::{HEADLESS, Setup, VFIO_USER, VULKAN};
pub use self::qmp::Qmp;
use crate::support::{
    Backend, DEADLINE, Picture, Process, artifact, eventually, eventually_within,
};

const KERNEL_OPTIONS: &str = "console=ttyS0 quiet mitigations=off cryptomgr.notests init_on_alloc=0 vt.global_cursor_default=0";
const VMM_LOG: &str = "vmm.log";

pub struct Guest {
    // The VMM is dropped first, so that it never sees its backend vanish.
    /// `None` under libvirt, which starts both.
    vmm: Option<Process>,
    pub backend: Backend,
    pub qmp: Option<Qmp>,
    shell: BufReader<UnixStream>,
    /// Its programs send bad commands on purpose.
    pub may_be_refused: bool,
}

impl Guest {
    fn new(vmm: Option<Process>, backend: Backend, qmp: Option<Qmp>, shell: UnixStream) -> Self {
        shell.set_read_timeout(Some(DEADLINE)).unwrap();
        Self { vmm, backend, qmp, shell: BufReader::new(shell), may_be_refused: false }
    }

    /// Gives each command, and each wait for the screen, this long.
    pub fn be_patient(&self, deadline: Duration) {
        self.shell.get_ref().set_read_timeout(Some(deadline)).unwrap();
    }

    fn deadline(&self) -> Duration {
        self.shell.get_ref().read_timeout().unwrap().unwrap()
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
        self.try_run(command).unwrap_or_else(|complaint| panic!("{complaint}"))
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

    /// Reboots from within, and waits for Linux.
    pub fn reboot(mut self) -> Self {
        self.send("busybox reboot -f");
        self.booted()
    }

    /// The evdev node of our keyboard, tablet or mouse.
    #[track_caller]
    pub fn input_node(&mut self, device: &str) -> String {
        self.input_node_named(&format!("virtgpud {device}"))
    }

    /// The evdev node of the input device whose name begins so.
    #[track_caller]
    pub fn input_node_named(&mut self, name: &str) -> String {
        let node = self.run(&format!(
            "basename $(dirname $(grep -l '^{name}' /sys/class/input/*/name))/event*"
        ));
        format!("/dev/input/{node}")
    }

    /// The node of the agent's port, once it has its name.
    #[track_caller]
    pub fn agent_port(&mut self) -> String {
        let port = self.wait_for(
            "basename $(dirname $(grep -lx com.redhat.spice.0 /sys/class/virtio-ports/*/name))",
        );
        format!("/dev/{port}")
    }

    pub fn start_udev(&mut self) {
        self.run("/usr/lib/systemd/systemd-udevd --daemon >/dev/null 2>&1");
        self.run(
            "udevadm trigger --settle --action=add --subsystem-match=drm --subsystem-match=input",
        );
    }

    #[track_caller]
    pub fn qmp(&mut self, command: &str) -> serde_json::Value {
        self.qmp_with(command, json!({}))
    }

    #[track_caller]
    pub fn qmp_with(&mut self, command: &str, arguments: serde_json::Value) -> serde_json::Value {
        self.qmp.as_mut().unwrap().call(command, arguments).unwrap()
    }

    #[track_caller]
    pub fn wait_for_screen(&self, check: impl Fn(&Picture) -> Result<(), String>) -> Picture {
        let look = || self.backend.try_screenshot(&[])?.checked(".png", &check);
        eventually_within(self.deadline(), look)
    }

    /// Waits until QEMU's own `screendump` of a head passes `check`.
    #[track_caller]
    pub fn wait_for_screendump(
        &mut self,
        head: u32,
        check: impl Fn(&Picture) -> Result<(), String>,
    ) -> Picture {
        eventually(|| {
            self.qmp.as_mut().unwrap().call("screendump", json!({ "filename": "dump.png", "format": "png", "device": "display", "head": head }))?;
            Picture::from_png(&fs::read(self.backend.path("dump.png")).unwrap())
                .checked("-qemu.png", &check)
        })
    }

    /// Waits until a screenshot, and QEMU's window if there is one, show exactly `picture` on a head.
    #[track_caller]
    pub fn expect(&mut self, head: u32, picture: &Picture) {
        self.backend
            .wait_for_screen(&["--head", &head.to_string()], |screen| screen.equals(picture));
        if self.backend.status()["vmm"]["window"] == true {
            self.wait_for_screendump(head, |screen| screen.equals(picture));
        }
    }
}

/// What a guest is asked after its test has failed: its programs' logs, and what tells whether it
/// waits for the GPU.
const POST_MORTEM: &str = "tail -n 25 /tmp/*.log; dmesg | tail -n 10; grep virtio /proc/interrupts; \
    mount -t debugfs none /sys/kernel/debug; cat /sys/kernel/debug/dri/0/virtio-gpu-irq-fence; \
    grep -s -H drm /proc/[0-9]*/stack";

impl Drop for Guest {
    /// Every test also shows that neither side died, and that a real driver had nothing refused.
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "the VMM's log:\n{}",
                fs::read_to_string(self.backend.path(VMM_LOG)).unwrap()
            );
            eprintln!("its exit: {:?}", self.vmm.as_mut().map(|vmm| vmm.0.try_wait()));
            let status = self.backend.run(&["status", "--json"]);
            eprintln!("virtgpud's status: {}", String::from_utf8_lossy(&status.stdout));
            let _ = writeln!(self.shell.get_mut(), "{POST_MORTEM}; echo @@ end");
            let _ = self.shell.get_ref().set_read_timeout(Some(DEADLINE / 20));
            let lines = (&mut self.shell)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.ends_with("@@ end"));
            lines.for_each(|line| eprintln!("{line}"));
        } else {
            assert!(self.vmm.as_mut().is_none_or(Process::is_running));
            let is_ours = self.backend.path("control.sock").exists();
            assert!(!is_ours || self.may_be_refused || self.backend.figure("/device/errors") == 0);
        }
    }
}
