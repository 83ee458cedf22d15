//! Booting the domain in `qemu-configs/` with libvirt's own QEMU driver, which then starts virtgpud.
//!
//! The driver runs embedded in virsh, as an ordinary user, so that no daemon and no file of the
//! system is involved.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use super::{Guest, IMAGE, KERNEL_OPTIONS, SHARE, VMM_LOG};
use crate::support::{Backend, Process, SOURCE, artifact};

pub fn boot() -> Guest {
    let folder = tempfile::tempdir().unwrap();
    let (here, image) = (folder.path().display().to_string(), IMAGE.display());
    let install = |name: &str, target: &str, changes: &[(&str, &str)]| {
        let mut text = fs::read_to_string(format!("{SOURCE}/qemu-configs/{name}")).unwrap();
        for (old, new) in changes {
            assert!(text.contains(old), "{name} has no {old}");
            text = text.replace(old, new);
        }
        let path = folder.path().join(target);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    let binary = ("/usr/local/bin/virtgpud", env!("CARGO_BIN_EXE_virtgpud"));
    install("10-virtgpud.json", ".config/qemu/vhost-user/10-virtgpud.json", &[binary]);
    let sockets = ("/run/virtgpud", here.as_str());
    install("libvirt.toml", ".config/virtgpud/config.toml", &[sockets, (":5900", ":0")]);
    let kernel = format!(
        "<kernel>{image}/kernel</kernel><initrd>{image}/initrd</initrd><cmdline>{KERNEL_OPTIONS}</cmdline></os>"
    );
    let devices = format!(
        "<readonly/></disk>
         <disk type='file'><source file='{}'/><target dev='vdb' bus='virtio'/><readonly/></disk>
         <serial type='file'><source path='{}'/></serial>
         <channel type='unix'>
           <source mode='connect' path='{here}/shell.sock'/><target type='virtio' name='shell'/>
         </channel>",
        SHARE.with_extension("squashfs").display(),
        artifact(".console").display(),
    );
    let changes = [
        sockets,
        (r#"type="kvm""#, r#"type="qemu""#),
        ("/var/lib/libvirt/images/desktop.qcow2", &format!("{image}/root.squashfs")),
        ("qcow2", "raw"),
        ("</os>", &kernel),
        ("</disk>", &devices),
    ];
    install("libvirt.xml", "domain.xml", &changes);
    fs::create_dir_all(folder.path().join("root/etc")).unwrap();
    fs::write(folder.path().join("root/etc/qemu.conf"), "stdio_handler = \"file\"\n").unwrap();
    std::os::unix::fs::symlink("desktop.control", folder.path().join("control.sock")).unwrap();
    std::os::unix::fs::symlink(
        "root/log/qemu/desktop-vhost-user-gpu.log",
        folder.path().join("log"),
    )
    .unwrap();
    let listener = UnixListener::bind(folder.path().join("shell.sock")).unwrap();

    // In a process namespace, all that libvirt starts ends with virsh. The shell reaps orphans.
    let mut virsh = Command::new("unshare");
    let log = File::create(folder.path().join(VMM_LOG)).unwrap();
    virsh
        .args([
            "--user",
            "--map-user=1000",
            "--map-group=1000",
            "--pid",
            "--mount-proc",
            "--kill-child",
        ])
        .args([
            "sh",
            "-c",
            r#"virsh --connect "$0"; exit"#,
            &format!("qemu:///embed?root={here}/root"),
        ])
        .env("HOME", &here)
        .env("XDG_CONFIG_HOME", format!("{here}/.config"))
        .env("XDG_CACHE_HOME", format!("{here}/.cache"))
        .stdin(Stdio::piped())
        .stdout(log.try_clone().unwrap())
        .stderr(log);
    let mut virsh = Process::start(&mut virsh);
    writeln!(virsh.0.stdin.as_ref().unwrap(), "create {here}/domain.xml").unwrap();
    let shell = super::qemu::accept(&listener, &mut virsh, &folder.path().join(VMM_LOG));
    Guest::new(None, Backend { process: virsh, folder }, None, shell).booted()
}

/// Gives virsh a command, without waiting for it.
pub fn virsh(guest: &Guest, command: &str) {
    writeln!(guest.backend.process.0.stdin.as_ref().unwrap(), "{command}").unwrap();
}
