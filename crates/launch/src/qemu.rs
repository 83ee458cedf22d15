//! The parts of QEMU's command line that wire the backend in.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use virtgpud_ipc::device::{AGENT_PORT_NAME, Protocol};
use virtgpud_ipc::evdev::Kind;
use virtgpud_ipc::saving::{DEVICE_ID_PREFIX, GUEST_OPTIONS, RAM_ID};

use super::gpu_device::GpuDevice;
use super::qemu_program::DesktopDevices;
use super::wiring::{
    AGENT_SOCKET, BASIC_INPUTS, BootCard, GPU_SOCKET, InputRoute, QMP_SOCKET, SOUND_SOCKET, Wiring,
    input_socket,
};

// What QEMU's generic device must be told about a virtio GPU.
const VIRTIO_ID_GPU: u32 = 16;
/// The control queue and the cursor queue.
const GPU_QUEUES: u32 = 2;
const GPU_QUEUE_SIZE: u32 = 256;
/// The size of `struct virtio_gpu_config`.
const GPU_CONFIG_BYTES: u32 = 20;

/// The bus into which a bare template's devices are plugged.
pub const HOTPLUG_BUS: &str = "virtgpud-hotplug";

/// Words for QEMU's command line.
#[derive(Default)]
pub struct Arguments {
    pub words: Vec<OsString>,
    /// QEMU makes the devices that are given as JSON after all others. With this, ours are given so
    /// too, and take no PCI address that one of the user's has named.
    pub puts_devices_last: bool,
    /// If this is set, the vhost-user devices beside the GPU are not among the words. They gather here, as arguments
    /// of `device_add`, since QEMU restores no VM while it has one of them.
    pub hotplugged: Option<Vec<Value>>,
    pub has_agent_port: bool,
}

impl Arguments {
    /// Adds words that are separated by spaces.
    pub fn add(&mut self, words: &str) {
        self.words.extend(words.split(' ').map(OsString::from));
    }

    /// Adds `option SETTINGS`, with a path at the end of the settings. There, a comma is written twice.
    pub fn add_with_path(&mut self, option: &str, settings: &str, path: impl AsRef<OsStr>) {
        let escaped = path
            .as_ref()
            .as_bytes()
            .split(|&byte| byte == b',')
            .collect::<Vec<_>>()
            .join(&b",,"[..]);
        self.words
            .extend([option.into(), OsString::from_vec([settings.as_bytes(), &escaped].concat())]);
    }

    /// Adds a character device that connects to a socket.
    pub fn add_socket(&mut self, id: &str, path: &Path) {
        self.add_with_path("-chardev", &format!("socket,id={id},path="), path);
    }

    /// Adds a disk that the guest can only read.
    pub fn add_disk(&mut self, id: &str, file: &Path) {
        self.add_with_path(
            "-drive",
            &format!("if=none,id={id},format=raw,readonly=on,file="),
            file,
        );
        self.add(&format!("-device virtio-blk-pci,drive={id}"));
    }

    /// Adds guest RAM that the backend can map. `backend` is its class, and `size` is as QEMU writes it.
    pub fn add_memory(&mut self, backend: &str, size: &str) {
        let object = format!("{backend},id={RAM_ID},share=on,size={size}");
        self.words.extend(["-object".into(), object.into()]);
        self.add(&format!("-machine memory-backend={RAM_ID}"));
    }

    /// Has QEMU wait for a saved VM. The machine types `q35` and `pc` mean another version in each QEMU, so such an
    /// `own_type` is replaced by the one that was saved.
    pub fn await_restore(&mut self, own_type: &str, saved_type: &str) {
        self.add("-S -incoming defer");
        let family = match own_type {
            "q35" => "pc-q35-",
            "pc" => "pc-i440fx-",
            _ => return,
        };
        let is_version = |text: &str| text.chars().all(|it| it.is_ascii_digit() || it == '.');
        if saved_type.strip_prefix(family).is_some_and(is_version) {
            self.add(&format!("-machine type={saved_type}"));
        }
    }

    fn add_json_device(&mut self, device: Value) {
        self.words.extend(["-device".into(), device.to_string().into()]);
    }

    /// Adds one of our devices over vfio-user. Only JSON can give such a device its address.
    fn add_vfio_user(&mut self, name: &str, socket: &Path) {
        self.add_json_device(json!({
            "driver": GpuDevice::VfioUser.facts().driver,
            "id": format!("{DEVICE_ID_PREFIX}{name}"),
            "socket": { "type": "unix", "path": socket.to_string_lossy() },
        }));
    }

    /// No value in `properties` may have a comma or a space.
    fn add_device(&mut self, driver: &str, properties: &[(&str, Value)]) {
        if self.puts_devices_last {
            let driver = [("driver", driver.into())];
            return self.add_json_device(driver.iter().chain(properties).cloned().collect());
        }
        let property = |(key, value): &(&str, Value)| match value {
            Value::String(text) => format!(",{key}={text}"),
            number => format!(",{key}={number}"),
        };
        let properties: String = properties.iter().map(property).collect();
        self.add(&format!("-device {driver}{properties}"));
    }

    /// Like [`Self::add_device`], for one that may be among the [`Self::hotplugged`].
    pub fn add_pluggable(&mut self, driver: &str, properties: &[(&str, Value)]) {
        let Some(hotplugged) = &mut self.hotplugged else {
            return self.add_device(driver, properties);
        };
        let place = [("driver", driver.into()), ("bus", HOTPLUG_BUS.into())];
        hotplugged.push(place.iter().chain(properties).cloned().collect());
    }

    /// Adds the agent's port to the virtio-serial controller with the id `controller`.
    pub fn add_agent_port(&mut self, folder: &Path, desktop: DesktopDevices, controller: &str) {
        let settings = format!("socket,id=virtgpud-agent,{},path=", desktop.reconnect);
        self.add_with_path("-chardev", &settings, folder.join(AGENT_SOCKET));
        self.add_json_device(json!({
            "driver": "virtserialport",
            // Without an id, the monitor would not tell when the agent leaves.
            "id": "virtgpud-agent",
            "bus": format!("{controller}.0"),
            "chardev": "virtgpud-agent",
            "name": AGENT_PORT_NAME,
        }));
        self.has_agent_port = true;
    }

    /// Adds what a desktop has. QEMU makes these devices last, so no other's PCI address moves.
    fn add_desktop(&mut self, folder: &Path, desktop: DesktopDevices, wiring: Wiring) {
        self.puts_devices_last = true;
        if !self.has_agent_port {
            let id = "virtgpud-serial";
            self.add_device("virtio-serial-pci", &[("id", json!(id)), ("max_ports", json!(2))]);
            self.add_agent_port(folder, desktop, id);
        }
        if wiring.protocol == Protocol::VfioUser {
            self.add_vfio_user("sound", &folder.join(SOUND_SOCKET));
        } else if desktop.has_sound {
            let id = "virtgpud-sound";
            self.add_socket(id, &folder.join(SOUND_SOCKET));
            self.add_pluggable(DesktopDevices::SOUND_DRIVER, &[("chardev", json!(id))]);
        }
        for kind in wiring.page_inputs() {
            self.add_input_device(folder, kind, wiring.protocol);
        }
    }

    fn add_gpu(&mut self, wiring: Wiring, socket: &Path, heads: usize) {
        let facts = wiring.gpu.facts();
        let mut driver = facts.driver;
        match (facts.vga_driver, wiring.boot_card) {
            (_, None) => {}
            (Some(vga_driver), Some(_)) => driver = vga_driver,
            // On q35 this card hides the memory of SMM, and SeaBIOS would hang there.
            (_, Some(BootCard::IsaVga)) => self.add("-device isa-vga -machine smm=off"),
            (_, Some(BootCard::Ramfb)) => self.add("-device ramfb"),
        }
        let mut properties = vec![("chardev", json!("virtgpud-gpu"))];
        match wiring.gpu {
            GpuDevice::VhostUserGpu => properties.push(("max_outputs", json!(heads))),
            GpuDevice::Generic => properties.extend([
                ("virtio-id", json!(VIRTIO_ID_GPU)),
                ("num_vqs", json!(GPU_QUEUES)),
                ("vq_size", json!(GPU_QUEUE_SIZE)),
                ("config_size", json!(GPU_CONFIG_BYTES)),
            ]),
            GpuDevice::VfioUser => return self.add_vfio_user("gpu", socket),
        }
        self.add_socket("virtgpud-gpu", socket);
        self.add_device(driver, &properties);
    }

    fn add_input(&mut self, folder: &Path, wiring: Wiring) {
        if let InputRoute::Qmp { needs_keyboard } = wiring.input {
            let on_our_bus = [("bus", json!("virtgpud-usb.0"))];
            self.add_device("qemu-xhci", &[("id", json!("virtgpud-usb"))]);
            self.add_device("usb-tablet", &on_our_bus);
            if needs_keyboard {
                self.add_device("usb-kbd", &on_our_bus);
            }
            return;
        }
        for kind in BASIC_INPUTS {
            self.add_input_device(folder, kind, wiring.protocol);
        }
    }

    fn add_input_device(&mut self, folder: &Path, kind: Kind, protocol: Protocol) {
        let socket = input_socket(folder, kind);
        if protocol == Protocol::VfioUser {
            self.add_vfio_user(kind.name(), &socket);
        } else {
            let id = format!("virtgpud-{}", kind.name());
            self.add_socket(&id, &socket);
            self.add_pluggable("vhost-user-input-pci", &[("chardev", json!(id))]);
        }
    }

    /// Gives systemd in the guest a credential, through the firmware's tables.
    pub fn add_credential(&mut self, name: &str, value: &str) {
        let value = BASE64_STANDARD.encode(value);
        self.add(&format!("-smbios type=11,value=io.systemd.credential.binary:{name}={value}"));
    }

    /// Leaves a throw-away guest's lasting options where the backend finds them when it saves or restores that.
    pub fn add_guest_options(&mut self, options: &[String]) {
        // This kind of object holds any text.
        let object = format!("secret,id={GUEST_OPTIONS},data=");
        self.add_with_path("-object", &object, options.join("\n"));
    }

    /// Adds the devices of a backend whose sockets are in `folder`.
    pub fn add_devices(&mut self, folder: &Path, heads: usize, wiring: Wiring) {
        // Guests know their GPU by its PCI address. With vhost-user inputs, QEMU makes those before a
        // vfio-user GPU, so it comes after them over vfio-user too.
        let has_inputs_first = wiring.protocol == Protocol::VfioUser && !self.puts_devices_last;
        if has_inputs_first {
            self.add_input(folder, wiring);
        }
        self.add_gpu(wiring, &folder.join(GPU_SOCKET), heads);
        if !has_inputs_first {
            self.add_input(folder, wiring);
        }
        if let Some(desktop) = wiring.desktop {
            self.add_desktop(folder, desktop, wiring);
        }
        if wiring.has_monitor {
            self.add_socket("virtgpud-qmp", &folder.join(QMP_SOCKET));
            self.add("-qmp chardev:virtgpud-qmp");
        }
    }
}
