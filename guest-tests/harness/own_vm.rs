//! Booting as users do: `virtgpud qemu`, with a disc that has GRUB on it.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::files::{NEW_QEMU, SHARE, run};
use super::qemu::{EMULATED_CPU, accept, add_disk_and_shell};
use super::{Guest, KERNEL_OPTIONS, Qmp, VMM_LOG};
use crate::support::{Backend, virtgpud};

pub const OVMF: &str = "-bios /usr/share/ovmf/OVMF.fd";
/// The background of the boot menu, and that of its chosen entry.
pub const MENU_COLOUR: u32 = 0x0000a8;
pub const CHOICE_COLOUR: u32 = 0x00a800;
/// As in Debian's own initramfs, the drivers of our devices come only with the root file system.
const LATE_DRIVERS: &str = "rdinit=/bin/busybox -- sh -c 'busybox sed -i s/virtio_gpu.virtio_input// /modules; exec /init'";

#[derive(Clone, Copy)]
pub struct OwnVm<'a> {
    /// The options of `virtgpud qemu`.
    pub options: &'a str,
    /// QEMU's.
    pub qemu: &'a str,
    /// QEMU 11.1, and not the one on the PATH.
    pub new_qemu: bool,
    pub image: &'a Path,
}

impl OwnVm<'_> {
    /// Stops at a boot menu, of which the second entry starts Linux.
    pub fn power_on(self) -> Guest {
        let folder = tempfile::tempdir().unwrap();
        let disc = make_disc(self.image, folder.path());
        self.start(folder, &["-cdrom", disc.to_str().unwrap()])
    }

    /// Skips the menu, and waits for Linux.
    pub fn boot(self) -> Guest {
        let kernel =
            ["-kernel", "image/kernel", "-initrd", "image/initrd", "-append", KERNEL_OPTIONS];
        self.start(tempfile::tempdir().unwrap(), &kernel).booted()
    }

    fn start(self, folder: tempfile::TempDir, medium: &[&str]) -> Guest {
        let here = folder.path().to_owned();
        for (target, name) in [(self.image, "image"), (&*SHARE, "share"), ("log".as_ref(), VMM_LOG)]
        {
            std::os::unix::fs::symlink(target, here.join(name)).unwrap();
        }
        let listeners =
            ["qmp.sock", "shell.sock"].map(|name| UnixListener::bind(here.join(name)).unwrap());
        let mut command = virtgpud();
        command.args(["qemu", "--control", "control.sock"]).args(self.options.split_whitespace());
        if self.new_qemu {
            command.arg("--qemu").arg(&*NEW_QEMU);
        }
        command
            .args(["--", "-machine", "q35", "-nic", "none"])
            .args(EMULATED_CPU)
            .args(self.qemu.split_whitespace())
            .args(medium);
        add_disk_and_shell(&mut command);
        let mut backend = Backend::spawn(&mut command, folder);
        let [qmp, shell] =
            listeners.map(|listener| accept(&listener, &mut backend.process, &here.join(VMM_LOG)));
        Guest::new(None, backend, Some(Qmp::new(qmp)), shell)
    }
}

/// For both BIOS and UEFI, with a graphical menu, as distributions have it.
fn make_disc(image: &Path, folder: &Path) -> PathBuf {
    let menu = format!(
        "insmod all_video
         loadfont unicode
         terminal_output gfxterm
         set menu_color_normal=white/blue
         set menu_color_highlight=black/green
         menuentry 'Not this one' {{ true }}
         menuentry Linux {{
             linux /kernel {KERNEL_OPTIONS} {LATE_DRIVERS}
             initrd /initrd
         }}"
    );
    let (config, disc) = (folder.join("grub.cfg"), folder.join("boot.iso"));
    fs::write(&config, menu).unwrap();
    let mut command = Command::new("grub-mkrescue");
    command.args(["--locales=", "--themes=", "-o"]).arg(&disc);
    command.arg(format!("boot/grub/grub.cfg={}", config.display()));
    run(command.args(["kernel", "initrd"].map(|name| format!("{name}={}/{name}", image.display()))));
    disc
}
