//! A throw-away guest as the user has asked for it: the files that tell it so, and the VM around it.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use virtgpud_control::Status;
use virtgpud_host::kvm::{GpuMemory, HONOR_PAT};
use virtgpud_ipc::console::LayoutName;

use super::arch::ARCH;
use super::qemu::Arguments;
use super::share::{self, Share};
use super::{Folders, Kernel, User, Virtiofsd, Wiring, blank_cursor, shell};

/// The sockets of the executor's virtio port and of the serial console.
pub const PORT: &str = "port";
pub const CONSOLE: &str = "console";
/// The folder that the guest sees as `/run/virtgpud`.
const SETUP: &str = "setup";
const OWN_INITRD: &str = "initrd";
const PROGRAMS: [(&str, &[u8]); 5] = [
    ("init", include_bytes!("guest/init.sh")),
    ("files.sh", include_bytes!("guest/files.sh")),
    ("desktop.sh", include_bytes!("guest/desktop.sh")),
    ("follow-monitors", include_bytes!("guest/follow-monitors.sh")),
    ("executor", include_bytes!(concat!(env!("OUT_DIR"), "/executor"))),
];
const GUEST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/usr/games";
/// With no framebuffer console, a head shows only what the command puts there.
const KERNEL_OPTIONS: &str = "quiet drm_kms_helper.fbdev_emulation=0 net.ifnames=0";
/// These protect nothing in a guest that is thrown away, and cost an emulated one over a second.
const QUICK_BOOT_OPTIONS: &str = "mitigations=off cryptomgr.notests init_on_alloc=0 rodata=off lsm=landlock noreplace-smp \
     rcupdate.rcu_expedited=1 no_timer_check audit=0 nowatchdog";
/// The image's kernel has no use for these. The user's own may insist on signed modules.
const IMAGE_KERNEL_OPTIONS: &str = "initcall_blacklist=jent_mod_init,load_system_certificate_list";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Desktop {
    /// Weston with Xwayland, which gives each window the whole screen
    Wayland,
    /// Xorg, with no window manager
    X11,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum GlDriver {
    /// OpenGL goes to the host's OpenGL; up to 4.3
    Virgl,
    /// OpenGL goes through Vulkan; up to 4.6. It implies --vulkan
    Zink,
}

pub struct GuestSpec {
    /// The user's variables, as `NAME=VALUE`. They may be secrets, so they go with each command and
    /// into no file.
    pub environment: Vec<OsString>,
    /// The host's folder from which the guest is started, whether or not it is shared.
    pub working_folder: PathBuf,
    pub folders: Folders,
    pub virtiofsd: Virtiofsd,
    pub desktop: Option<Desktop>,
    pub gl: GlDriver,
    pub needs_vulkan: bool,
    /// QEMU can give the guest Vulkan, if the backend has it.
    pub has_vulkan_route: bool,
    /// The pointer is wanted in pictures.
    pub cursor: bool,
    /// `None` is root.
    pub user: Option<User>,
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
    /// `None` is the image's.
    pub kernel: Option<Kernel>,
    pub kernel_options: Vec<String>,
}

fn assignment(name: &str, value: &OsStr) -> Vec<u8> {
    [name.as_bytes(), b"=", &shell::quote(value), b"\n"].concat()
}

impl GuestSpec {
    /// Writes into `folder` what the guest boots with, beyond its image.
    pub fn write(&self, folder: &Path, share: &Share, backend: &Status) -> Result<()> {
        self.folders.save(folder)?;
        let setup = folder.join(SETUP);
        fs::create_dir(&setup)?;
        fs::set_permissions(&setup, PermissionsExt::from_mode(0o755))?;
        for (name, contents) in PROGRAMS {
            fs::write(setup.join(name), contents)?;
            fs::set_permissions(setup.join(name), PermissionsExt::from_mode(0o755))?;
        }
        fs::write(setup.join("settings"), self.settings(share, backend)?)?;
        fs::write(setup.join("environment"), self.exports(share, backend))?;
        let has_3d = backend.renderer.name.is_some();
        if self.desktop == Some(Desktop::Wayland) && !has_3d && !self.cursor {
            blank_cursor::write_theme(&setup.join("icons"))?;
        }
        if let Some(kernel) = &self.kernel {
            kernel.write_initrd(&self.image.join("initrd"), &folder.join(OWN_INITRD))?;
            if kernel.modules.is_some() {
                kernel.write_index(&setup.join("modules"))?;
            }
        }
        Ok(())
    }

    /// The variables that steer `guest/init.sh`.
    fn settings(&self, share: &Share, backend: &Status) -> Result<Vec<u8>> {
        let switch = |is_on: bool| OsString::from(if is_on { "yes" } else { "" });
        let desktop = self.desktop.map(|it| if it == Desktop::X11 { "x11" } else { "wayland" });
        let LayoutName { layout, variant } =
            backend.keyboard_layout.parse().map_err(anyhow::Error::msg)?;
        let mut settings = vec![
            ("folder", self.folders.start.clone().into()),
            ("shares", OsString::from_vec(shell::line(self.mounts()))),
            ("virtiofs", switch(share.is_virtiofs())),
            ("desktop", desktop.unwrap_or_default().into()),
            ("has_3d", switch(backend.renderer.name.is_some())),
            ("needs_vulkan", switch(self.needs_vulkan)),
            ("layout", layout.into()),
            ("variant", variant.into()),
            ("network", switch(self.network)),
            ("host_root", switch(self.host_root)),
            ("host_uid", rustix::process::getuid().as_raw().to_string().into()),
            ("host_home", std::env::home_dir().unwrap_or("/root".into()).into()),
        ];
        if let Some(account) = self.user.as_ref().map(|user| user.account(&self.working_folder)) {
            settings.extend([
                ("user", account.key.into()),
                ("name", account.name.into()),
                ("uid", account.id.to_string().into()),
                ("gid", account.group.to_string().into()),
                ("has_own_group", switch(account.has_own_group)),
            ]);
        }
        Ok(settings.iter().flat_map(|(name, value)| assignment(name, value)).collect())
    }

    /// Three words for each shared folder: its tag, its place in the guest, and `rw` or `ro`.
    fn mounts(&self) -> impl Iterator<Item = OsString> {
        self.folders.shared.iter().enumerate().flat_map(|(index, folder)| {
            let access = if folder.is_writable { "rw" } else { "ro" };
            [share::tag(index).into(), folder.guest.clone().into(), access.into()]
        })
    }

    fn mesa_variables(&self, backend: &Status) -> impl Iterator<Item = (&str, &str)> {
        let is_zink = self.gl == GlDriver::Zink;
        let variables = [
            // The compositor's OpenGL may be unable to import what Venus draws, so that goes as pixels.
            (true, "MESA_VK_WSI_DEBUG", "sw"),
            (is_zink, "MESA_LOADER_DRIVER_OVERRIDE", "zink"),
            // Only then does zink accept a Vulkan device that is a CPU.
            (is_zink && backend.renderer.gpu.is_none(), "LIBGL_ALWAYS_SOFTWARE", "1"),
        ];
        variables.into_iter().filter_map(|(is_set, name, value)| is_set.then_some((name, value)))
    }

    /// What commands get beyond the variables of `guest/init.sh`.
    fn exports(&self, share: &Share, backend: &Status) -> Vec<u8> {
        let path = std::env::var_os("PATH").filter(|_| self.host_root).unwrap_or(GUEST_PATH.into());
        let mut variables = vec![("PATH", path)];
        variables.extend(self.mesa_variables(backend).map(|(name, value)| (name, value.into())));
        let host_user = rustix::process::getuid();
        if !host_user.is_root() && self.user.is_none() {
            // The command is root on the user's behalf, as under sudo, so git trusts the user's files.
            variables.push(("SUDO_UID", host_user.as_raw().to_string().into()));
            // tar as root gives files away, which 9p cannot do with the user's rights.
            variables
                .extend((!share.is_virtiofs()).then(|| ("TAR_OPTIONS", "--no-same-owner".into())));
        }
        let export =
            |(name, value): (_, OsString)| [b"export ", &assignment(name, &value)[..]].concat();
        variables.into_iter().flat_map(export).collect()
    }

    pub fn gpu_memory(&self, backend: &Status) -> Option<GpuMemory> {
        GpuMemory::of(&backend.renderer).filter(|_| self.has_vulkan_route)
    }

    /// `folder` holds the sockets, and what [`Self::write`] has made.
    pub fn qemu_arguments(&self, folder: &Path, share: &Share, backend: &Status) -> Arguments {
        let mut qemu = Arguments::default();
        let memory = format!("{}M", self.memory_bytes >> 20);
        qemu.add("-nodefaults -no-user-config -no-reboot -display none");
        let has_vulkan = self.has_vulkan_route && backend.renderer.vulkan.device.is_some();
        // QEMU makes an emulated CPU's atomic instructions atomic only if the VM could have two.
        // Venus shares its rings with the host through them.
        let room = if has_vulkan && !self.has_kvm { self.cpus.max(2) } else { self.cpus };
        qemu.add(&format!(
            "-machine {} -m {memory} -smp {},maxcpus={room}",
            ARCH.machine, self.cpus
        ));
        qemu.add(&match (self.has_kvm, self.gpu_memory(backend)) {
            (false, _) => format!("-accel tcg -cpu {}", ARCH.emulated_cpu),
            (_, Some(it)) if it.needs_pat => format!("-accel kvm,{HONOR_PAT}=auto -cpu host"),
            _ => "-accel kvm -cpu host".into(),
        });
        qemu.add_shared_memory(&memory);
        qemu.add_devices(folder, backend.heads.len(), self.wiring);
        self.add_kernel(&mut qemu, folder);
        let disk = self.image.join("root.squashfs");
        qemu.add_with_path("-drive", "if=virtio,format=raw,readonly=on,file=", disk);

        qemu.add_9p("virtgpud", &folder.join(SETUP), false);
        share.add_to(&mut qemu, &self.folders, folder);
        if self.host_root {
            qemu.add_9p("host", Path::new("/"), false);
        }
        if let Some(modules) = self.kernel.as_ref().and_then(|kernel| kernel.modules.as_ref()) {
            qemu.add_9p("modules", modules, false);
        }

        [CONSOLE, PORT].iter().for_each(|name| qemu.add_socket(name, &folder.join(name)));
        qemu.add(&format!("-serial chardev:{CONSOLE} -device virtio-serial-pci,max_ports=2"));
        qemu.add(&format!("-device virtserialport,chardev={PORT},nr=1"));
        if self.network {
            qemu.add("-netdev user,id=network -device virtio-net-pci,netdev=network,romfile=");
        }
        qemu
    }

    fn add_kernel(&self, qemu: &mut Arguments, folder: &Path) {
        let (kernel, initrd, more) = match &self.kernel {
            Some(kernel) => (kernel.file.clone(), folder.join(OWN_INITRD), ""),
            None => (self.image.join("vmlinux"), self.image.join("initrd"), IMAGE_KERNEL_OPTIONS),
        };
        // The user's come last, and so count.
        let (port, own) = (ARCH.serial_port, self.kernel_options.join(" "));
        let options = format!("console={port} {KERNEL_OPTIONS} {QUICK_BOOT_OPTIONS} {more} {own}");
        qemu.words.extend(["-kernel".into(), kernel.into(), "-initrd".into(), initrd.into()]);
        qemu.words.extend(["-append".into(), options.into()]);
    }
}
