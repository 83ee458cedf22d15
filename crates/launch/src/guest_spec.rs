//! A throw-away guest as the user has asked for it, and QEMU's command line for it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use virtgpud_control::Status;
use virtgpud_host::kvm::{GpuMemory, HONOR_PAT};
use virtgpud_ipc::files::Kind;

use super::arch::ARCH;
use super::folders::{Folders, SharedFolder};
use super::kernel::Kernel;
use super::monitor::Monitor;
use super::publish::PublishedPort;
use super::qemu::{Arguments, HOTPLUG_BUS};
use super::root::Root;
use super::share::Export;
use super::user::User;
use super::wiring::Wiring;

/// The folder for the sockets and files of one QEMU, in the backend's private folder.
pub const MACHINE_FOLDER: &str = "vm";
/// The socket of the executor's virtio port, in that folder.
pub const PORT: &str = "port";
/// The same for its port of notices.
pub const NOTICES: &str = "notices";
/// The same for the serial console.
pub const CONSOLE: &str = "console";
/// With no framebuffer console, a head shows only what the command puts there.
const KERNEL_OPTIONS: &str = "quiet drm_kms_helper.fbdev_emulation=0 net.ifnames=0";
/// These turn off protections and self-tests, which gain nothing in a guest that is thrown away, and
/// cost an emulated one over a second.
const QUICK_BOOT_OPTIONS: &str = "mitigations=off cryptomgr.notests init_on_alloc=0 rodata=off lsm=landlock noreplace-smp \
     rcupdate.rcu_expedited=1 no_timer_check audit=0 nowatchdog";
/// These skip slow steps that the image's kernel has no use for. A kernel of the user's own does not get
/// them, since it may insist on signed modules.
const IMAGE_KERNEL_OPTIONS: &str = "initcall_blacklist=jent_mod_init,load_system_certificate_list";

/// The built-in desktop that a guest runs.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Desktop {
    /// Weston with Xwayland, which gives each window the whole screen
    Wayland,
    /// Xorg, with no window manager
    X11,
}

/// The Mesa driver that gives a guest OpenGL.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum GlDriver {
    /// OpenGL goes to the host's OpenGL; up to 4.5
    Virgl,
    /// OpenGL goes through Vulkan; up to 4.6. It implies --vulkan
    Zink,
}

/// Which of the devices that we serve a QEMU has from its start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Devices {
    All,
    /// For the boot of a bare template.
    None,
    /// For a guest that begins from one. It has the GPU, and the others are plugged in after the restore.
    Hotplugged,
}

/// Everything that decides what a throw-away guest is like.
pub struct GuestSpec {
    /// The user's variables, as `NAME=VALUE`. They may be secrets, so they go with each command and
    /// into no file.
    pub environment: Vec<OsString>,
    /// The host's folder from which the guest is started, whether or not it is shared.
    pub working_folder: PathBuf,
    pub folders: Folders,
    /// How strictly the file servers are confined.
    pub sandbox: virtgpud_sandbox::Mode,
    pub desktop: Option<Desktop>,
    pub gl: GlDriver,
    /// Whether the user has asked for Vulkan.
    pub needs_vulkan: bool,
    /// Whether QEMU can give the guest Vulkan, if the backend has it.
    pub has_vulkan_route: bool,
    /// Whether pictures should show the pointer.
    pub cursor: bool,
    /// Who runs the commands. `None` is root.
    pub user: Option<User>,
    pub network: bool,
    pub ports: Vec<PublishedPort>,
    /// Whether the guest boots from the start, and not from a template.
    pub cold_boot: bool,
    pub root: Root,
    pub memory_bytes: u64,
    pub cpus: u32,
    pub has_kvm: bool,
    /// The QEMU program.
    pub qemu: OsString,
    pub wiring: Wiring,
    /// The folder of the guest image.
    pub image: PathBuf,
    /// A kernel of the user's own. `None` is the image's kernel.
    pub kernel: Option<Kernel>,
    /// The user's additions to the kernel's command line.
    pub kernel_options: Vec<String>,
}

impl GuestSpec {
    /// What KVM must do for the guest to map the memory of the backend's GPU, if the guest will map any.
    pub fn gpu_memory(&self, backend: &Status) -> Option<GpuMemory> {
        GpuMemory::of(&backend.renderer)
            .filter(|_| self.has_vulkan_route && self.wiring.gpu.maps_gpu_memory())
    }

    /// The folders of the host that the guest mounts.
    pub(crate) fn exports(&self) -> Vec<Export> {
        let root = self.root.folder().map(|folder| ("root", folder.into()));
        let modules = self.kernel.as_ref().and_then(|it| Some(("modules", it.modules.clone()?)));
        let system =
            |(tag, folder): (&str, _)| Export { tag: tag.into(), folder, kind: Kind::System };
        self.folders.exports().chain(root.into_iter().chain(modules).map(system)).collect()
    }

    /// QEMU takes the memory in whole mebibytes.
    pub(crate) fn ram_bytes(&self) -> u64 {
        self.memory_bytes >> 20 << 20
    }

    pub(crate) fn image_disk(&self) -> PathBuf {
        self.image.join("root.squashfs")
    }

    /// QEMU's command line for this guest, as far as its template depends on that. `folder` is the backend's.
    pub(crate) fn qemu_arguments(
        &self,
        folder: &Path,
        backend: &Status,
        devices: Devices,
    ) -> Arguments {
        let mut qemu = Arguments::default();
        let memory = format!("{}B", self.ram_bytes());
        qemu.add("-nodefaults -no-user-config -no-reboot -display none");
        let has_vulkan = self.has_vulkan_route && backend.renderer.vulkan.device.is_some();
        // QEMU makes an emulated CPU's atomic instructions atomic only if the VM could have two.
        // Venus shares its rings with the host through them.
        let max_cpus = if has_vulkan && !self.has_kvm { self.cpus.max(2) } else { self.cpus };
        qemu.add(&format!(
            "-machine {},{} -m {memory} -smp {},maxcpus={max_cpus}",
            ARCH.machine_type, ARCH.machine_settings, self.cpus
        ));
        qemu.add(&match (self.has_kvm, self.gpu_memory(backend)) {
            (false, _) => format!("-accel tcg -cpu {}", ARCH.emulated_cpu),
            (_, Some(it)) if it.needs_pat => format!("-accel kvm,{HONOR_PAT}=auto -cpu host"),
            _ => "-accel kvm -cpu host".into(),
        });
        self.add_kernel(&mut qemu);

        // The devices of a bare template come first, so that those after them do not move their PCI addresses.
        let own_folder = folder.join(MACHINE_FOLDER);
        qemu.add_disk("image", &self.image_disk());
        // QEMU makes its sockets in order, so the monitor is there once the others have connected.
        Monitor::add_to(&mut qemu, &own_folder);
        for name in [CONSOLE, PORT, NOTICES] {
            qemu.add_socket(name, &own_folder.join(name));
        }
        qemu.add(&format!(
            "-serial chardev:{CONSOLE} -device virtio-serial-pci,id=ports,max_ports=4"
        ));
        qemu.add(&format!("-device virtserialport,chardev={PORT},nr=1"));
        qemu.add(&format!("-device virtserialport,chardev={NOTICES},nr=2"));
        if let Some(desktop) = self.wiring.desktop {
            qemu.add_agent_port(folder, desktop, "ports");
        }
        if self.network {
            qemu.add("-netdev user,id=network -device virtio-net-pci,netdev=network,romfile=");
        }
        if devices != Devices::All {
            qemu.add(&format!("-device pci-bridge,id={HOTPLUG_BUS},chassis_nr=1,shpc=off"));
        }
        match devices {
            Devices::All => {}
            Devices::Hotplugged => qemu.hotplugged = Some(Vec::new()),
            Devices::None => return qemu,
        }
        qemu.add_devices(folder, backend.heads.len(), self.wiring);
        if let Some(disk) = self.root.disk() {
            qemu.add_disk("root", disk);
        }
        for export in self.exports() {
            export.add_to(&mut qemu, &own_folder);
        }
        qemu
    }

    /// The options that a guest keeps for life, so that it can be restored only with the same ones.
    pub(crate) fn lasting_options(&self, backend: &Status) -> Vec<String> {
        let share = |(index, folder): (usize, &SharedFolder)| {
            let access = if folder.is_writable { "" } else { ":ro" };
            format!("--share {}{access} as folder {}", folder.host.display(), index + 1)
        };
        let account = self.user.as_ref().map(|user| user.account(&self.working_folder));
        let optional = [
            self.desktop.map(|desktop| format!("--desktop {}", name_of(desktop))),
            account.map(|it| format!("--user {} ({}:{})", it.name, it.id, it.group)),
            self.kernel.as_ref().map(|kernel| format!("--kernel {}", kernel.file.display())),
            self.needs_vulkan.then(|| "--vulkan".into()),
            self.network.then(|| "--network".into()),
            self.root.option(),
        ];
        let mut options: Vec<_> = self.folders.shared.iter().enumerate().map(share).collect();
        options.extend(optional.into_iter().flatten());
        options.extend([
            format!("the working folder {}", self.folders.start.display()),
            format!("the image {}", self.image.file_name().unwrap_or_default().display()),
            format!("--gl {}", name_of(self.gl)),
            format!("--keyboard-layout {}", backend.keyboard_layout),
            format!("--cpus {}", self.cpus),
            if self.has_kvm { "KVM" } else { "an emulated CPU" }.into(),
        ]);
        options
    }

    fn add_kernel(&self, qemu: &mut Arguments) {
        let (kernel, image_options) = match &self.kernel {
            Some(kernel) => (kernel.file.clone(), ""),
            None => (self.image.join("vmlinux"), IMAGE_KERNEL_OPTIONS),
        };
        let port = ARCH.serial_port;
        // The user's options come last, and so override ours.
        let user_options = self.kernel_options.join(" ");
        let options = format!(
            "console={port} {KERNEL_OPTIONS} {QUICK_BOOT_OPTIONS} {image_options} {user_options}"
        );
        qemu.words.extend(["-kernel".into(), kernel.into(), "-append".into(), options.into()]);
    }
}

/// A choice as the command line spells it.
pub fn name_of(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}
