//! Every option of the backend. A field's doc comment is its help.
//!
//! To add an option, add a field here, and name it in the `fields!` list below its struct.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::sync::LazyLock;

use clap::{Args, Command, FromArgMatches};
use virtgpud_control::list::parse_name;
use virtgpud_host::RendererChoice;
use virtgpud_host::limits::MAX_LEASES;
use virtgpud_ipc::console::{ClipboardPolicy, LayoutName, Paste};
use virtgpud_ipc::encoder::EncoderChoice;
use virtgpud_ipc::evdev::Kind;
use virtgpud_net::{Address, Origin, SocketMode};
use virtgpud_screen::limits::{MAX_HEADS, MAX_REFRESH_RATE};
use virtgpud_screen::{HeadLayout, Size};

use crate::field::{NamedField, fields};
use crate::values::{ByteSize, RendererTimeout, TypingDelay, UpTo};

// The structs have plain comments, since clap would take a doc comment for the help of a command.

// All options of a backend.
#[derive(Args, Clone)]
pub struct Config {
    #[command(flatten)]
    pub connections: ConnectionOptions,
    #[command(flatten)]
    pub vm: VmOptions,
}

// The options that a launcher takes too. It chooses the connections itself.
#[derive(Args, Clone)]
pub struct VmOptions {
    #[command(flatten)]
    pub general: GeneralOptions,
    #[command(flatten)]
    pub display: DisplayOptions,
    #[command(flatten)]
    pub rendering: RenderOptions,
    #[command(flatten)]
    pub input: InputOptions,
    #[command(flatten)]
    pub remote: RemoteOptions,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Connections to the VMM")]
pub struct ConnectionOptions {
    /// Serve the GPU on this vhost-user socket, again after each disconnect
    #[arg(long, value_name = "PATH")]
    pub socket_path: Option<PathBuf>,
    /// Serve the GPU on this connected vhost-user socket, and exit when the VMM leaves
    #[arg(long, value_name = "N")]
    pub fd: Option<RawFd>,
    /// Serve the GPU on this vfio-user socket, as a whole PCI device; the way to Vulkan and OpenGL 4.5
    #[arg(long, value_name = "PATH")]
    pub vfio_user: Option<PathBuf>,
    /// Let cloud-hypervisor save and migrate the vfio-user devices, through one more device on this vhost-user socket
    #[arg(long, value_name = "PATH")]
    pub state_socket: Option<PathBuf>,
    /// Over vhost-user, let the VMM save and restore the GPU of a 2D guest; with --vfio-user, take --state-socket
    #[arg(long)]
    pub snapshots: bool,
    /// Over vfio-user, make the GPU a VGA-class device, so that Linux switches to it from the boot screen
    #[arg(long)]
    pub vga_class: bool,
    /// Serve a virtio keyboard on this vhost-user socket
    #[arg(long, value_name = "PATH")]
    pub keyboard_socket: Option<PathBuf>,
    /// Serve a virtio tablet, a pointer with absolute positions, on this vhost-user socket
    #[arg(long, value_name = "PATH")]
    pub tablet_socket: Option<PathBuf>,
    /// Serve a virtio mouse, for programs that capture the pointer, on this vhost-user socket
    #[arg(long, value_name = "PATH")]
    pub mouse_socket: Option<PathBuf>,
    /// Serve a virtio pen, with pressure, tilt and an eraser, on this vhost-user socket
    #[arg(long, value_name = "PATH")]
    pub pen_socket: Option<PathBuf>,
    /// Serve a virtio touchscreen for ten fingers on this vhost-user socket
    #[arg(long, value_name = "PATH")]
    pub touchscreen_socket: Option<PathBuf>,
    /// Serve a virtio gamepad on this vhost-user socket
    #[arg(long, value_name = "PATH")]
    pub gamepad_socket: Option<PathBuf>,
    /// Serve a virtio sound card on this vhost-user socket
    #[arg(long, value_name = "PATH")]
    pub sound_socket: Option<PathBuf>,
    /// Serve the keyboard on this vfio-user socket, as a PCI device
    #[arg(long, value_name = "PATH")]
    pub keyboard_vfio_user: Option<PathBuf>,
    /// Serve the tablet on this vfio-user socket, as a PCI device
    #[arg(long, value_name = "PATH")]
    pub tablet_vfio_user: Option<PathBuf>,
    /// Serve the mouse on this vfio-user socket, as a PCI device
    #[arg(long, value_name = "PATH")]
    pub mouse_vfio_user: Option<PathBuf>,
    /// Serve the pen on this vfio-user socket, as a PCI device
    #[arg(long, value_name = "PATH")]
    pub pen_vfio_user: Option<PathBuf>,
    /// Serve the touchscreen on this vfio-user socket, as a PCI device
    #[arg(long, value_name = "PATH")]
    pub touchscreen_vfio_user: Option<PathBuf>,
    /// Serve the gamepad on this vfio-user socket, as a PCI device
    #[arg(long, value_name = "PATH")]
    pub gamepad_vfio_user: Option<PathBuf>,
    /// Serve the sound card on this vfio-user socket, as a PCI device
    #[arg(long, value_name = "PATH")]
    pub sound_vfio_user: Option<PathBuf>,
    /// Listen here for QEMU's monitor (`-qmp unix:PATH`), which gives the boot screen, keys for it, and the power button
    #[arg(long, value_name = "PATH")]
    pub qmp: Option<PathBuf>,
    /// Like --qmp, and send all input through QEMU's own keyboard and tablet; for guests without virtio-input
    #[arg(long, value_name = "PATH")]
    pub qmp_input: Option<PathBuf>,
    /// Listen here for QEMU's port to the guest's spice-vdagent, which gives the clipboard, files and resizing
    #[arg(long, value_name = "PATH")]
    pub agent_socket: Option<PathBuf>,
    /// Serve spice-vdagent's port on this vfio-user socket, as a PCI device; for cloud-hypervisor
    #[arg(long, value_name = "PATH")]
    pub agent_vfio_user: Option<PathBuf>,
}

fields! { ConnectionOptions:
    socket_path, fd, vfio_user, state_socket, snapshots, vga_class, keyboard_socket, tablet_socket, mouse_socket,
    pen_socket, touchscreen_socket, gamepad_socket, sound_socket, keyboard_vfio_user, tablet_vfio_user,
    mouse_vfio_user, pen_vfio_user, touchscreen_vfio_user, gamepad_vfio_user, sound_vfio_user, qmp, qmp_input,
    agent_socket, agent_vfio_user
}

impl ConnectionOptions {
    /// The sockets of an input device: for vhost-user, and for vfio-user.
    pub fn input_sockets(&mut self, kind: Kind) -> [&mut Option<PathBuf>; 2] {
        match kind {
            Kind::Keyboard => [&mut self.keyboard_socket, &mut self.keyboard_vfio_user],
            Kind::Tablet => [&mut self.tablet_socket, &mut self.tablet_vfio_user],
            Kind::Mouse => [&mut self.mouse_socket, &mut self.mouse_vfio_user],
            Kind::Pen => [&mut self.pen_socket, &mut self.pen_vfio_user],
            Kind::Touchscreen => [&mut self.touchscreen_socket, &mut self.touchscreen_vfio_user],
            Kind::Gamepad => [&mut self.gamepad_socket, &mut self.gamepad_vfio_user],
        }
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Backend")]
pub struct GeneralOptions {
    /// Name the VM, for other commands' --name, the gateway, window titles and the config file [default: as libvirt knows it]
    #[arg(long, value_parser = parse_name)]
    pub name: Option<String>,
    /// Keep the VM out of the list of VMs, and so from other commands' --name and from the gateway
    #[arg(long)]
    pub unlisted: bool,
    /// Make the VM's control socket here; other commands reach the VM with the same option
    #[arg(long, env = "VIRTGPUD_CONTROL", value_name = "PATH")]
    pub control: Option<PathBuf>,
    /// Who may connect to the backend's Unix sockets
    #[arg(long, value_name = "MODE", default_value = "600", ignore_case = true)]
    pub socket_mode: SocketMode,
    /// Confine the backend's processes with Landlock and seccomp
    #[arg(long, value_name = "MODE", default_value = "enforce", ignore_case = true)]
    pub sandbox: virtgpud_sandbox::Mode,
    /// Read options from this TOML file, and from no other
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

fields! { GeneralOptions: name, unlisted, control, socket_mode, sandbox, config }

#[derive(Args, Clone)]
#[command(next_help_heading = "Display")]
pub struct DisplayOptions {
    /// A head's preferred mode, once for each head [default: the size of QEMU's window, or 1280x800]
    #[arg(long, value_name = "WxH")]
    pub resolution: Vec<Size>,
    /// Have at least this many heads; those without a --resolution have no monitor until `plug`
    #[arg(long, value_name = "N", default_value = "1")]
    pub heads: UpTo<{ MAX_HEADS as u32 }>,
    /// Offer the guest no mode but the preferred one
    #[arg(long)]
    pub exact_mode: bool,
    /// Unplug a monitor for a moment at each resize, which sway and weston need; XFCE would stay dark
    #[arg(long)]
    pub replug: bool,
    /// The monitors' refresh rate, and so the most frames captured in a second
    #[arg(long, value_name = "HZ", default_value = "60")]
    pub refresh_rate: UpTo<MAX_REFRESH_RATE>,
    /// Send no frames to QEMU's window, which saves work when nobody looks at it
    #[arg(long)]
    pub no_window: bool,
    /// Give QEMU's window dma-bufs instead of pixels; it must be an OpenGL display on the same GPU
    #[arg(long)]
    pub dmabuf: bool,
}

fields! { DisplayOptions: resolution, heads, exact_mode, replug, refresh_rate, no_window, dmabuf }

impl DisplayOptions {
    /// The number of heads that the GPU has.
    pub fn head_count(&self) -> usize {
        self.resolution.len().max(self.heads.0 as usize)
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Rendering")]
pub struct RenderOptions {
    /// How to render 3D
    #[arg(long, default_value = "auto", ignore_case = true)]
    pub renderer: RendererChoice,
    /// Render on the GPU that `virtgpud gpus` gives this name, or exit with an error
    #[arg(long, value_name = "ID")]
    pub gpu: Option<String>,
    /// Render on the GPU with this render node, or exit with an error
    #[arg(long, value_name = "PATH")]
    pub render_node: Option<PathBuf>,
    /// Disregard --render-node, which libvirt always passes, so that --renderer decides
    #[arg(long)]
    pub ignore_render_node: bool,
    /// The most VMs that `auto` and `gpu` place on one GPU
    #[arg(long, value_name = "N", default_value = "8")]
    pub vms_per_gpu: UpTo<MAX_LEASES>,
    /// Offer the guest only what the CPU and all of this host's GPUs have, so that the VM can move between them
    #[arg(long)]
    pub common_features: bool,
    /// Require OpenGL: exit with an error rather than fall back to 2D
    #[arg(long)]
    pub virgl: bool,
    /// Require Vulkan: exit with an error rather than run without it. Otherwise the guest gets Vulkan where the host and the VMM allow it
    #[arg(long)]
    pub vulkan: bool,
    /// Offer the guest no Vulkan, and so start no render server
    #[arg(long)]
    pub no_vulkan: bool,
    /// Host memory that the guest's resources may hold; the whole renderer stays under twice this
    #[arg(long, value_name = "SIZE", default_value = "2G")]
    pub max_memory: ByteSize,
    /// Replace a renderer that has made no progress for this long; the program that is stuck loses its 3D
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    pub renderer_timeout: RendererTimeout,
}

fields! { RenderOptions:
    renderer, gpu, render_node, ignore_render_node, vms_per_gpu, common_features, virgl, vulkan,
    no_vulkan, max_memory, renderer_timeout
}

impl RenderOptions {
    /// Whether these options rule Vulkan out.
    pub fn declines_vulkan(&self) -> bool {
        self.no_vulkan || self.renderer == RendererChoice::TwoD
    }

    /// Whether `--renderer` lets the backend use a host GPU.
    pub fn may_use_gpu(&self) -> bool {
        matches!(self.renderer, RendererChoice::Auto | RendererChoice::Gpu)
    }

    /// The render node, unless it is to be ignored.
    pub fn chosen_node(&self) -> Option<&PathBuf> {
        if self.ignore_render_node { None } else { self.render_node.as_ref() }
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Input")]
pub struct InputOptions {
    /// The XKB layout that the guest uses, such as fr or us(dvorak), for typing text
    #[arg(long, value_name = "LAYOUT", default_value = "us")]
    pub keyboard_layout: LayoutName,
    /// How a Wayland desktop has arranged the heads: weston, sway, or from left to right, such as 1,0 [default: learnt from the guest's pointer]
    #[arg(long, value_name = "LAYOUT")]
    pub head_layout: Option<HeadLayout>,
    /// The pause after each typed character
    #[arg(long, value_name = "DURATION", default_value = "12ms")]
    pub type_delay: TypingDelay,
}

fields! { InputOptions: keyboard_layout, head_layout, type_delay }

#[derive(Args, Clone)]
#[command(next_help_heading = "Remote display")]
pub struct RemoteOptions {
    /// Serve VNC on HOST:PORT or unix:PATH. Further heads take the next ports, or PATH.1 and so on
    #[arg(long, value_name = "ADDRESS")]
    pub vnc: Option<Address>,
    /// Serve the web viewer on HOST:PORT, and print its URL
    #[arg(long, value_name = "ADDRESS")]
    pub web: Option<Address>,
    /// Ask VNC viewers for the password on the first line of this file [default: a new one at each start, on a TCP port]
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// A PEM certificate chain, for VeNCrypt and HTTPS
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// Take the web viewer's token from this file, so that its URL stays the same
    #[arg(long, value_name = "FILE")]
    pub web_token_file: Option<PathBuf>,
    /// A site under which the web viewer is reached, or whose pages may connect to it; repeatable
    #[arg(long, value_name = "URL")]
    pub web_origin: Vec<Origin>,
    /// Let viewers watch, but not type, point, resize or share the clipboard
    #[arg(long)]
    pub view_only: bool,
    /// When a VNC viewer's clipboard is typed into the guest
    #[arg(long, value_name = "WHEN", default_value = "hotkey", ignore_case = true)]
    pub paste: Paste,
    /// Which way the clipboard may cross
    #[arg(long, value_name = "WAY", default_value = "both", ignore_case = true)]
    pub clipboard: ClipboardPolicy,
    /// Let those who control the VM download this folder's files in the web viewer; name one that the guest shares
    #[arg(long, value_name = "FOLDER")]
    pub downloads: Option<PathBuf>,
    /// What makes H.264 for viewers and recordings; if it does not work, OpenH264 does
    #[arg(long, value_name = "NAME", default_value = "auto", ignore_case = true)]
    pub video_encoder: EncoderChoice,
    /// Make no VNC password, and serve other hosts even without TLS or a password
    #[arg(long)]
    pub insecure: bool,
}

fields! { RemoteOptions:
    vnc, web, password_file, tls_cert, tls_key, web_token_file, web_origin, view_only, paste,
    clipboard, downloads, video_encoder, insecure
}

impl RemoteOptions {
    /// Whether a listener on `address` must use TLS, because other hosts can reach it.
    pub fn requires_tls(&self, address: Option<&Address>) -> bool {
        address.is_some_and(|address| !address.is_local()) && !self.insecure
    }
}

impl Default for Config {
    /// The options of a backend that has been given no flag, no variable and no file.
    fn default() -> Self {
        static DEFAULTS: LazyLock<Config> = LazyLock::new(|| {
            let flags = Config::augment_args(Command::new("")).mut_args(|flag| flag.env(None));
            Config::from_arg_matches(&flags.get_matches_from([""])).expect("every default is valid")
        });
        DEFAULTS.clone()
    }
}

impl From<VmOptions> for Config {
    fn from(vm: VmOptions) -> Self {
        Self { vm, ..Self::default() }
    }
}

impl Config {
    /// Every field, under the name that it has as a flag and as a key.
    pub(crate) fn fields(&mut self) -> Vec<NamedField<'_>> {
        let VmOptions { general, display, rendering, input, remote } = &mut self.vm;
        let groups = [
            display.fields(),
            rendering.fields(),
            input.fields(),
            remote.fields(),
            general.fields(),
            self.connections.fields(),
        ];
        groups.into_iter().flatten().collect()
    }

    /// The arguments with which `virtgpud` runs a backend that has exactly these options.
    pub fn to_arguments(&self) -> Vec<OsString> {
        let mut config = self.clone();
        // What the file holds is in the other fields by now.
        config.vm.general.config = None;
        let mut defaults = Self::default();
        let mut arguments = vec!["serve".into(), "--no-config".into()];
        for ((key, field), (_, default)) in config.fields().into_iter().zip(defaults.fields()) {
            let flags = field.to_flags(&key);
            if flags != default.to_flags(&key) {
                arguments.extend(flags);
            }
        }
        arguments
    }
}
