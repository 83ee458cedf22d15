//! Booting under cloud-hypervisor, from `CLOUD_HYPERVISOR` or the PATH.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::{Guest, IMAGE, KERNEL_OPTIONS, SHARE, VMM_LOG};
use crate::support::{Backend, Process, artifact, stdout};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    VhostUser,
    VfioUser,
}

/// A guest with a keyboard and a tablet. `options` are virtgpud's.
pub fn boot(route: Route, options: &str) -> Guest {
    let transport = if route == Route::VfioUser { "--vfio-user" } else { "--socket-path" };
    let options = format!("--keyboard-socket keyboard.sock --tablet-socket tablet.sock {options}");
    let backend = Backend::start_on(transport, tempfile::tempdir().unwrap(), &options);
    let (shell, console) = UnixStream::pair().unwrap();
    let program = std::env::var_os("CLOUD_HYPERVISOR").unwrap_or("cloud-hypervisor".into());
    let disk =
        |path: std::path::PathBuf| format!("path={},readonly=on,image_type=raw", path.display());
    let mut vmm = Command::new(program);
    vmm.current_dir(backend.path(""))
        .args(["--api-socket", "api.sock", "--memory", "size=768M,shared=on"])
        .arg("--kernel")
        .arg(IMAGE.join("vmlinux"))
        .arg("--initramfs")
        .arg(IMAGE.join("initrd"))
        .args(["--cmdline", &format!("{KERNEL_OPTIONS} terminal=/dev/hvc0")])
        .args([
            "--disk",
            &disk(IMAGE.join("root.squashfs")),
            &disk(SHARE.with_extension("squashfs")),
        ])
        .args([
            "--console",
            "tty",
            "--serial",
            &format!("file={}", artifact("-inner.console").display()),
        ])
        .arg("--generic-vhost-user")
        .args(
            ["keyboard", "tablet"]
                .map(|name| format!("socket={name}.sock,device_type=18,queue_sizes=[64,64]")),
        )
        .args(match route {
            Route::VhostUser => &["socket=gpu.sock,device_type=16,queue_sizes=[256,16]"][..],
            Route::VfioUser => &["--user-device", "socket=gpu.sock"],
        })
        .stdin(terminal_fed_by(console.try_clone().unwrap()))
        .stdout(OwnedFd::from(console))
        .stderr(File::create(backend.path(VMM_LOG)).unwrap());
    Guest::new(Some(Process::start(&mut vmm)), backend, None, shell).booted()
}

/// cloud-hypervisor reads its console's input only from a terminal.
fn terminal_fed_by(mut socket: UnixStream) -> OwnedFd {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keys = openpt(flags).unwrap();
    unlockpt(&keys).unwrap();
    let terminal = ioctl_tiocgptpeer(&keys, flags).unwrap();
    std::thread::spawn(move || std::io::copy(&mut socket, &mut File::from(keys)));
    terminal
}

/// Calls a route of its API, such as `vm.pause`.
#[track_caller]
pub fn call(guest: &Guest, route: &str) {
    let mut curl = Command::new("curl");
    curl.args(["--fail-with-body", "-sS", "-X", "PUT", "--unix-socket"])
        .arg(guest.backend.path("api.sock"));
    stdout(curl.arg(format!("http://localhost/api/v1/{route}")).output().unwrap());
}
