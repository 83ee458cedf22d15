//! What the supervisor is started with.

use std::path::PathBuf;

use virtgpud_base::descriptor::Fd;
use virtgpud_ipc::device::{DeviceSocket, VmmSocket};
use virtgpud_ipc::encoder::EncoderChoice;
use virtgpud_ipc::evdev::ByKind;
use virtgpud_ipc::{console, device};
use virtgpud_net::{Address, SocketMode};

use crate::secrets::SecretFiles;

/// All settings of a backend.
pub struct Settings {
    pub addresses: Addresses,
    pub device: device::Options,
    pub console: console::Options,
    pub renderer: virtgpud_host::Preferences,
    pub encoder: EncoderChoice,
    pub secrets: SecretFiles,
    /// The folder from which viewers may download.
    pub downloads: Option<Fd>,
    pub sandbox: virtgpud_sandbox::Mode,
}

/// Where a backend listens.
pub struct Addresses {
    pub vmm: VmmSocket<PathBuf>,
    pub inputs: ByKind<Option<DeviceSocket<PathBuf>>>,
    /// Where QEMU connects its monitor.
    pub qmp: Option<PathBuf>,
    /// Where QEMU connects the agent's port.
    pub agent: Option<PathBuf>,
    /// Where we serve the agent's port ourselves, over vfio-user.
    pub agent_port: Option<PathBuf>,
    /// Where cloud-hypervisor asks for the state of the vfio-user devices.
    pub state_device: Option<PathBuf>,
    pub sound: Option<DeviceSocket<PathBuf>>,
    /// The first head's VNC address, from which those of the others follow.
    pub vnc: Option<Address>,
    pub web: Option<Address>,
    pub control: Option<PathBuf>,
    /// The name in the list of VMs.
    pub listed_as: Option<String>,
    /// The `instance` of the VM that will migrate here. It has the name only once it has arrived.
    pub incoming: Option<String>,
    /// Who may connect to the Unix sockets.
    pub socket_mode: SocketMode,
    /// libvirt has started us, and has chosen the name.
    pub is_under_libvirt: bool,
}
