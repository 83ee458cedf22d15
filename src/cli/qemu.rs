//! `virtgpud qemu`

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::ArgMatches;
use virtgpud_config::file::Mistake;
use virtgpud_config::{RenderOptions, VmOptions};
use virtgpud_launch::{
    ARCH, Folders, GpuDevice, Origin, Requirements, ShareRequest, UserVm, UserVmRequest, shell,
};
use virtgpud_net::LinkAddress;

use super::{config, print};

const EXAMPLES: &str = "\
It starts a backend, and adds the GPU, the input devices and shared memory to QEMU's arguments.
Exits with QEMU's status.

Examples:
  virtgpud qemu --desktop --web 127.0.0.1:8080 -- -accel kvm -cpu host -m 4G -drive file=disk.qcow2,if=virtio
  virtgpud qemu --vnc 127.0.0.1:5900 -- -accel kvm -bios /usr/share/ovmf/OVMF.fd -cdrom installer.iso";

const VULKAN_HELP: &str = "Give the guest Vulkan, or exit with an error. This takes vfio-user, from QEMU 10.1. \
    If the host's driver cannot work there, it takes QEMU 11.1's generic device, on which Xorg starts only as root";

/// Run your own QEMU VM, with a GPU and a screen added
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("vulkan", |flag| flag.help(VULKAN_HELP)))]
pub struct Qemu {
    /// The guest runs a desktop: add sound, a pen, a touchscreen, a gamepad, and spice-vdagent's port for the clipboard, files and resizing
    #[arg(long)]
    desktop: bool,
    /// Let the guest mount this folder, which systemd does at /mnt/NAME; with :ro, it can only read it
    #[arg(long, value_name = "PATH[:ro]", conflicts_with = "print")]
    share: Vec<ShareRequest>,
    /// Send all input through QEMU's own keyboard and a USB tablet, for guests without virtio-input
    #[arg(long)]
    qmp_input: bool,
    /// Go on with the VM that `virtgpud save` has put in this file; give the other options as they were
    #[arg(long, value_name = "FILE", conflicts_with = "print")]
    restore: Option<PathBuf>,
    /// Wait at HOST:PORT or unix:PATH for the VM that `virtgpud migrate` sends; give the other options as they are there
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["restore", "print"])]
    incoming: Option<LinkAddress>,
    /// With --incoming, a folder with ca-cert.pem, server-cert.pem and server-key.pem; needed beyond this host
    #[arg(long, value_name = "FOLDER", requires = "incoming")]
    migration_tls: Option<PathBuf>,
    /// Print the backend's and QEMU's command lines, with their sockets in this folder, and run nothing
    #[arg(long)]
    print: bool,
    /// QEMU's arguments
    #[arg(last = true)]
    arguments: Vec<OsString>,
    #[command(flatten)]
    qemu: QemuFlags,
    #[command(flatten)]
    backend: VmOptions,
}

#[derive(clap::Args)]
pub struct QemuProgramFlag {
    /// The QEMU program
    #[arg(long = "qemu", value_name = "PROGRAM", env = "VIRTGPUD_QEMU", default_value = ARCH.qemu)]
    pub path: OsString,
}

#[derive(clap::Args)]
#[command(next_help_heading = "QEMU")]
pub struct QemuFlags {
    #[command(flatten)]
    pub program: QemuProgramFlag,
    /// The QEMU device that carries the GPU [default: the best that this QEMU has]
    #[arg(long, value_name = "DEVICE", ignore_case = true)]
    gpu_device: Option<GpuDevice>,
}

impl QemuFlags {
    /// What these flags and the backend's options ask of QEMU's device.
    pub fn requirements(&self, rendering: &RenderOptions) -> Requirements {
        Requirements {
            device: self.gpu_device,
            needs_vulkan: rendering.vulkan,
            ..Requirements::default()
        }
    }
}

impl Qemu {
    pub async fn run(self, matches: &ArgMatches) -> Result<u8> {
        let config = config::of_launcher(&self.backend, matches)?;
        let origin = match self.incoming {
            Some(address) => {
                address.check(self.migration_tls.as_deref()).map_err(Mistake)?;
                Some(Origin::Link(address, self.migration_tls))
            }
            None => self.restore.map(Origin::File),
        };
        let request = UserVmRequest {
            requirements: self.qemu.requirements(&config.vm.rendering),
            is_desktop: self.desktop,
            folders: Folders::choose("/".as_ref(), false, &self.share)?,
            config,
            qemu: self.qemu.program.path,
            arguments: self.arguments,
            has_qmp_input: self.qmp_input,
            origin,
        };
        let vm = UserVm::plan(request).await?;
        if !self.print {
            return vm.run().await;
        }
        let [backend, qemu] = vm.command_lines().map(shell::line);
        print([&backend[..], b" &\n", &qemu, b"\n"].concat())?;
        Ok(0)
    }
}
