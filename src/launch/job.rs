//! A command for a throw-away guest: the files that tell the guest about it, and the VM around it.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::qemu::Arguments;
use super::{Wiring, shell};
use crate::control::Status;
use crate::ipc::console::LayoutName;

/// The virtio ports, in the order in which `guest/run.sh` numbers them.
pub const PORTS: [&str; 4] = ["lines", "stdout", "stderr", "stdin"];
pub const CONSOLE: &str = "console";
const GUEST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/usr/games";
/// With no framebuffer console, a head shows only what the command puts there.
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet drm_kms_helper.fbdev_emulation=0 net.ifnames=0";
/// These protect nothing in a guest where all runs as root, and cost an emulated one over a second.
const QUICK_BOOT_OPTIONS: &str = "mitigations=off cryptomgr.notests init_on_alloc=0 rodata=off lsm=landlock noreplace-smp \
     rcupdate.rcu_expedited=1 no_timer_check audit=0 nowatchdog";
/// Without the features that cost more to emulate than they give, such as byte-wise string copies.
const EMULATED_CPU: &str =
    "-accel tcg -cpu max,la57=off,smap=off,pku=off,pks=off,erms=off,fsrm=off";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Desktop {
    /// Weston, which gives each window the whole screen
    Wayland,
    /// Xorg, with no window manager
    X11,
}

pub struct Job {
    pub command: Vec<OsString>,
    pub environment: Vec<(String, OsString)>,
    pub working_folder: PathBuf,
    pub desktop: Option<Desktop>,
    pub network: bool,
    pub host_root: bool,
    pub memory_bytes: u64,
    pub cpus: u32,
    pub has_kvm: bool,
    /// The QEMU program.
    pub qemu: OsString,
    pub wiring: Wiring,
    /// The folder of the guest image.
    pub image: PathBuf,
}

impl Job {
    /// The Wayland compositor that will run, if it is one whose way with several heads we know.
    pub fn compositor(&self) -> Option<&'static str> {
        let program = self.command.first().and_then(|program| Path::new(program).file_name());
        let own = ["weston", "sway"].into_iter().find(|&name| program.is_some_and(|it| it == name));
        self.desktop.map_or(own, |desktop| (desktop == Desktop::Wayland).then_some("weston"))
    }

    /// The working folder keeps its path, unless it would hide part of the guest's own system.
    fn guest_folder(&self) -> &Path {
        let folder = self.working_folder.as_path();
        let hides = ["/", "/tmp", "/var", "/host"].map(Path::new).contains(&folder)
            || ["/dev", "/proc", "/sys", "/run", "/etc", "/usr/bin", "/usr/lib", "/usr/sbin"]
                .iter()
                .any(|system| folder.starts_with(system) || Path::new(system).starts_with(folder));
        if hides { Path::new("/work") } else { folder }
    }

    /// Fills `share`, which the guest sees as `/run/virtgpud`.
    pub fn write(&self, share: &Path, backend: &Status) -> Result<()> {
        let assignment = |name: &str, value: &OsString| {
            [name.as_bytes(), b"=", &shell::quote(value), b"\n"].concat()
        };
        let switch = |is_on: bool| if is_on { "yes" } else { "" };
        let (desktop, display) = match self.desktop {
            None => ("", None),
            Some(Desktop::Wayland) => ("wayland", Some(("WAYLAND_DISPLAY", "wayland-0".into()))),
            Some(Desktop::X11) => ("x11", Some(("DISPLAY", ":0".into()))),
        };
        let LayoutName { layout, variant } =
            backend.keyboard_layout.parse().map_err(anyhow::Error::msg)?;
        let settings = [
            ("folder", self.guest_folder().into()),
            ("desktop", desktop.into()),
            (
                "weston_renderer",
                if backend.renderer.name.is_some() { "gl" } else { "pixman" }.into(),
            ),
            ("layout", layout.into()),
            ("variant", variant.into()),
            ("network", switch(self.network).into()),
            ("host_root", switch(self.host_root).into()),
        ];

        let path = std::env::var_os("PATH").filter(|_| self.host_root).unwrap_or(GUEST_PATH.into());
        let chosen = self.environment.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let mut command =
            [b"cd ", &shell::quote(self.guest_folder())[..], b" || exit 125\n"].concat();
        // Without dma-bufs on the host, what Venus draws can reach a window only as plain pixels.
        let presenting = ("MESA_VK_WSI_DEBUG", "sw".into());
        for (name, value) in [("PATH", path), presenting].into_iter().chain(display).chain(chosen) {
            command.extend([b"export ", &assignment(name, &value)[..]].concat());
        }
        command.extend([b"exec ", &shell::line(&self.command)[..], b"\n"].concat());

        fs::create_dir(share)?;
        fs::write(share.join("init"), include_str!("guest/run.sh"))?;
        fs::write(
            share.join("settings"),
            settings.map(|(name, value)| assignment(name, &value)).concat(),
        )?;
        Ok(fs::write(share.join("command"), command)?)
    }

    /// `folder` holds the sockets of the backend, of the console and of the ports.
    pub fn qemu_arguments(&self, folder: &Path, share: &Path, heads: usize) -> Arguments {
        let mut qemu = Arguments::default();
        let memory = format!("{}M", self.memory_bytes >> 20);
        qemu.add(&format!("-nodefaults -no-user-config -no-reboot -display none -machine q35,sata=off,smbus=off,i8042=off,smm=off -m {memory} -smp {}", self.cpus));
        qemu.add(if self.has_kvm { "-accel kvm -cpu host" } else { EMULATED_CPU });
        qemu.add_shared_memory(&memory);
        qemu.add_devices(folder, heads, self.wiring);
        qemu.0.extend([
            "-kernel".into(),
            self.image.join("vmlinux").into(),
            "-initrd".into(),
            self.image.join("initrd").into(),
        ]);
        qemu.0.extend(["-append".into(), format!("{KERNEL_OPTIONS} {QUICK_BOOT_OPTIONS}").into()]);
        qemu.add_with_path(
            "-drive",
            "if=virtio,format=raw,readonly=on,file=",
            self.image.join("root.squashfs"),
        );

        let shares = [
            ("virtgpud", share, "on"),
            ("work", &self.working_folder, "off"),
            ("host", Path::new("/"), "on"),
        ];
        for (tag, path, read_only) in &shares[..if self.host_root { 3 } else { 2 }] {
            let settings = format!(
                "local,id={tag},security_model=none,multidevs=remap,readonly={read_only},path="
            );
            qemu.add_with_path("-fsdev", &settings, path);
            qemu.add(&format!("-device virtio-9p-pci,fsdev={tag},mount_tag={tag}"));
        }

        qemu.add_socket(CONSOLE, &folder.join(CONSOLE));
        qemu.add(&format!("-serial chardev:{CONSOLE} -device virtio-serial-pci,max_ports=8"));
        for (number, port) in (1..).zip(PORTS) {
            qemu.add_socket(port, &folder.join(port));
            qemu.add(&format!("-device virtserialport,chardev={port},nr={number}"));
        }
        if self.network {
            qemu.add("-netdev user,id=network -device virtio-net-pci,netdev=network,romfile=");
        }
        qemu
    }
}
