//! How QEMU and the backend are connected: which devices there are, and where their sockets lie.

use std::path::{Path, PathBuf};

use virtgpud_config::Config;
use virtgpud_ipc::device::Protocol;
use virtgpud_ipc::evdev::Kind;

use crate::gpu_device::GpuDevice;
use crate::qemu_program::DesktopDevices;

// The names of the sockets in a backend's folder.
pub const GPU_SOCKET: &str = "gpu.sock";
pub const CONTROL_SOCKET: &str = "control.sock";
pub const QMP_SOCKET: &str = "qmp-input.sock";
pub const AGENT_SOCKET: &str = "agent.sock";
pub const SOUND_SOCKET: &str = "sound.sock";

/// The input devices of every VM that has ours.
pub const BASIC_INPUTS: [Kind; 3] = [Kind::Keyboard, Kind::Tablet, Kind::Mouse];
/// Those that only the web viewer can work, and that only a desktop gets.
pub const PAGE_INPUTS: [Kind; 3] = [Kind::Pen, Kind::Touchscreen, Kind::Gamepad];

pub fn input_socket(folder: &Path, kind: Kind) -> PathBuf {
    folder.join(format!("{}.sock", kind.name()))
}

#[derive(Clone, Copy)]
pub struct Wiring {
    pub gpu: GpuDevice,
    pub input: InputRoute,
    /// How our input devices and the sound card are attached. QEMU cannot save a VM that has any over vhost-user.
    pub protocol: Protocol,
    /// The backend gets QEMU's monitor.
    pub has_monitor: bool,
    pub boot_card: Option<BootCard>,
    /// The agent's port and a sound card, if the VM gets those.
    pub desktop: Option<DesktopDevices>,
    /// The VM has the [`PAGE_INPUTS`].
    pub has_page_inputs: bool,
}

/// The way by which keys and pointer events reach the guest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputRoute {
    /// The backend's own virtio-input devices.
    Virtio,
    /// QEMU's own devices, through its monitor. Some machines have no keyboard among them.
    Qmp { needs_keyboard: bool },
}

/// A card for firmware to draw on. Neither takes a PCI address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BootCard {
    /// For SeaBIOS. Linux's text mode, and so its first prompts, would not show on a ramfb.
    IsaVga,
    /// For OVMF, which has no driver for the ISA card.
    Ramfb,
}

impl Wiring {
    /// The GPU and virtio-input, and no more.
    pub fn plain(gpu: GpuDevice) -> Self {
        Self {
            gpu,
            input: InputRoute::Virtio,
            protocol: Protocol::VhostUser,
            has_monitor: false,
            boot_card: None,
            desktop: None,
            has_page_inputs: false,
        }
    }

    /// The devices of [`Self::plain`], attached so that the VM can be saved, if its GPU allows that.
    pub fn savable(gpu: GpuDevice) -> Self {
        match gpu.facts().is_vfio_user {
            true => Self { protocol: Protocol::VfioUser, has_monitor: true, ..Self::plain(gpu) },
            false => Self::plain(gpu),
        }
    }

    pub(crate) fn page_inputs(&self) -> impl Iterator<Item = Kind> + use<> {
        self.has_page_inputs.then_some(PAGE_INPUTS).into_iter().flatten()
    }

    /// Sets the backend's side of this wiring in `config`, with the sockets in `folder`. It overrules
    /// what a config file says about the same connections.
    pub fn apply(&self, config: &mut Config, folder: &Path) {
        let socket_if = |is_wired: bool, name: &str| is_wired.then(|| folder.join(name));
        let connections = &mut config.connections;

        let is_vfio_user = self.gpu.facts().is_vfio_user;
        connections.socket_path = socket_if(!is_vfio_user, GPU_SOCKET);
        connections.vfio_user = socket_if(is_vfio_user, GPU_SOCKET);
        connections.vga_class |= is_vfio_user && self.boot_card.is_some();
        connections.snapshots &= !is_vfio_user;
        connections.state_socket = None;

        let is_virtio = self.input == InputRoute::Virtio;
        let is_vhost_user = self.protocol == Protocol::VhostUser;
        for kind in BASIC_INPUTS.into_iter().chain(self.page_inputs()) {
            let socket = is_virtio.then(|| input_socket(folder, kind));
            let [vhost_user, vfio_user] = connections.input_sockets(kind);
            (*vhost_user, *vfio_user) = if is_vhost_user { (socket, None) } else { (None, socket) };
        }
        connections.qmp_input = socket_if(!is_virtio, QMP_SOCKET);
        connections.qmp = socket_if(is_virtio && self.has_monitor, QMP_SOCKET);

        // Without a desktop, the user may have wired an agent or a sound card by hand.
        if let Some(desktop) = self.desktop {
            connections.agent_socket = Some(folder.join(AGENT_SOCKET));
            connections.agent_vfio_user = None;
            connections.sound_socket = socket_if(desktop.has_sound && is_vhost_user, SOUND_SOCKET);
            connections.sound_vfio_user = socket_if(!is_vhost_user, SOUND_SOCKET);
        }
        config.vm.general.control.get_or_insert_with(|| folder.join(CONTROL_SOCKET));
    }
}
