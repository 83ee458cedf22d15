//! `virtgpud` with no subcommand: flags to validated settings.

use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::parser::ValueSource;
use clap::{Args, Command, FromArgMatches};
use virtgpud_base::descriptor::Fd;
use virtgpud_ipc::console::LayoutName;
use virtgpud_ipc::device::{VmmSocket, WindowFeed};
use virtgpud_ipc::{console, device};
use virtgpud_net::SocketMode;
use virtgpud_screen::limits::{MAX_HEADS, MAX_REFRESH_RATE};
use virtgpud_screen::{HeadLayout, Size};
use virtgpud_supervisor::{Addresses, Settings};

use super::remote::RemoteFlags;
use super::rendering::RenderFlags;
use super::values::{self, ByteSize};
use super::{Mistake, config, vm_name};

const INPUT: &str = "Input";
/// Settings that exclude each other, so that one as a flag overrules the others in a file.
const RIVALS: [&[&str]; 5] = [
    &["socket_path", "fd", "vfio_user"],
    &["vulkan", "no_vulkan"],
    &["render_node", "gpu"],
    &["qmp", "qmp_input"],
    &["agent_socket", "agent_vfio_user"],
];

#[derive(Args)]
pub struct Serve {
    /// Listen for the VMM on this Unix socket, again after each disconnect
    #[arg(long, value_name = "PATH", conflicts_with = "fd")]
    socket_path: Option<PathBuf>,
    /// Serve the VMM on this connected socket, and exit when it leaves
    #[arg(long, value_name = "N")]
    fd: Option<RawFd>,
    /// Listen on this Unix socket as a whole PCI device, over vfio-user; the way to 3D on cloud-hypervisor
    #[arg(long, value_name = "PATH", conflicts_with_all = ["fd", "socket_path"])]
    vfio_user: Option<PathBuf>,
    /// Let the VMM save and restore the state of a 2D guest's device, over vhost-user
    #[arg(long, conflicts_with = "vfio_user")]
    snapshots: bool,
    /// Over vfio-user, be of PCI's VGA class, so that Linux leaves the boot screen for us
    #[arg(long)]
    vga_class: bool,
    /// Take the boot screen, keys for it and the power switches from the QEMU that connects here with `-qmp unix:PATH`
    #[arg(long, value_name = "PATH")]
    qmp: Option<PathBuf>,
    /// Talk to the guest's spice-vdagent, whose port QEMU connects here, for the clipboard, files and resizing
    #[arg(long, value_name = "PATH")]
    agent_socket: Option<PathBuf>,
    /// The same for cloud-hypervisor: serve that port as a PCI device, over vfio-user
    #[arg(long, value_name = "PATH", conflicts_with = "agent_socket")]
    agent_vfio_user: Option<PathBuf>,
    /// Serve a virtio sound card on this vhost-user socket
    #[arg(long, value_name = "PATH")]
    sound_socket: Option<PathBuf>,
    /// Print what this backend can do as JSON, for libvirt, and exit
    #[arg(long)]
    print_capabilities: bool,
    /// Serve a virtio keyboard on this vhost-user socket
    #[arg(long, value_name = "PATH", help_heading = INPUT)]
    keyboard_socket: Option<PathBuf>,
    /// Serve a virtio tablet, a pointer with absolute positions
    #[arg(long, value_name = "PATH", help_heading = INPUT)]
    tablet_socket: Option<PathBuf>,
    /// Serve a virtio mouse, for programs that capture the pointer
    #[arg(long, value_name = "PATH", help_heading = INPUT)]
    mouse_socket: Option<PathBuf>,
    /// As --qmp, but with QEMU's keyboard and tablet for good, for guests without virtio-input
    #[arg(long, value_name = "PATH", conflicts_with_all = ["keyboard_socket", "tablet_socket", "qmp"], help_heading = INPUT)]
    qmp_input: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceFlags,
}

// The flags that `run` and `qemu` take too, and pass on to their backend.
#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceFlags {
    /// Read settings from this TOML file, and not from the default ones
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The VM's name, for `list`, the gateway, window titles and the config file [default: as libvirt knows it]
    #[arg(long, value_parser = virtgpud_control::list::parse_name)]
    pub name: Option<String>,
    /// Keep a VM with a name off the list, and so from other commands' --name and from the gateway
    #[arg(long)]
    pub unlisted: bool,
    /// A head's preferred mode, once for each head [default: the size of QEMU's window, or 1280x800]
    #[arg(long, value_name = "WxH")]
    resolution: Vec<Size>,
    /// Have at least this many heads; those without a --resolution have no monitor until `plug`
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=MAX_HEADS as i64))]
    heads: u8,
    /// Offer the guest no mode but the preferred one
    #[arg(long)]
    exact_mode: bool,
    /// Unplug a monitor for a moment at each resize, which sway and weston need; XFCE would stay dark
    #[arg(long)]
    pub replug: bool,
    /// The monitors' refresh rate, and so the most frames captured in a second
    #[arg(long, value_name = "HZ", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_REFRESH_RATE)))]
    refresh_rate: u32,
    /// Host memory that the guest's resources may hold; the whole renderer stays under twice this
    #[arg(long, value_name = "SIZE", default_value = "2G")]
    max_memory: ByteSize,
    /// Send no frames to QEMU's window, which saves work when nobody looks at it
    #[arg(long)]
    pub no_window: bool,
    /// Give QEMU's window dma-bufs instead of pixels; it must be an OpenGL display on the same GPU
    #[arg(long)]
    dmabuf: bool,
    /// Confine the processes with Landlock and seccomp
    #[arg(long, value_name = "MODE", default_value = "enforce", ignore_case = true)]
    sandbox: virtgpud_sandbox::Mode,
    /// Serve the control API on this Unix socket
    #[arg(long, env = "VIRTGPUD_CONTROL", value_name = "PATH")]
    pub control: Option<PathBuf>,
    /// Who may connect to our Unix sockets
    #[arg(long, value_name = "MODE", default_value = "600", ignore_case = true)]
    socket_mode: SocketMode,
    /// The XKB layout that the guest uses, such as fr or us(dvorak), for typing text
    #[arg(long, value_name = "LAYOUT", default_value = "us", value_parser = values::layout, help_heading = INPUT)]
    keyboard_layout: LayoutName,
    /// How a Wayland desktop has arranged the heads: weston, sway, or from left to right, such as 1,0 [default: in order]
    #[arg(long, value_name = "LAYOUT", help_heading = INPUT)]
    pub head_layout: Option<HeadLayout>,
    /// The pause after each typed character
    #[arg(long, value_name = "DURATION", default_value = "12ms", value_parser = values::typing_delay, help_heading = INPUT)]
    type_delay: Duration,
    #[command(flatten)]
    pub rendering: RenderFlags,
    #[command(flatten)]
    remote: RemoteFlags,
}

impl DeviceFlags {
    pub fn head_count(&self) -> usize {
        self.resolution.len().max(self.heads.into())
    }
}

impl Serve {
    /// Adds the settings of the config files for which no flag was given.
    pub fn with_config(self) -> Result<Self> {
        let flags = Self::augment_args(Command::new("virtgpud"));
        let name = self.device.name.or_else(vm_name::discover);
        let given = flags.clone().get_matches();
        let is_given = |id: &str| {
            given.value_source(id).is_some_and(|source| source != ValueSource::DefaultValue)
        };
        let settings = config::load(&flags, self.device.config.as_deref(), name.as_deref())?;
        let is_overruled = |id: &str| {
            let rivals = RIVALS.iter().find(|group| group.contains(&id));
            is_given(id) || rivals.is_some_and(|group| group.iter().any(|rival| is_given(rival)))
        };
        let wanted = settings.into_iter().filter(|(id, _)| !is_overruled(id));
        let arguments = std::env::args_os().chain(wanted.flat_map(|(_, arguments)| arguments));
        let mut merged = Self::from_arg_matches(&flags.get_matches_from(arguments))?;
        merged.device.name = name;
        Ok(merged)
    }

    pub fn run(self) -> Result<()> {
        super::block_on(virtgpud_supervisor::run(self.settings()?))
    }

    fn settings(self) -> Result<Settings> {
        let is_under_libvirt = self.fd.is_some() && vm_name::discover().is_some();
        let vmm = match (self.socket_path, self.fd, self.vfio_user) {
            (Some(path), ..) => VmmSocket::VhostUser(path),
            (_, Some(fd), _) => VmmSocket::Connected(Fd(connected_socket(fd)?.into())),
            (.., Some(path)) => VmmSocket::VfioUser(path),
            _ => bail!(Mistake(
                "say where the VMM is, with --socket-path, --vfio-user or --fd; see `virtgpud --help`".into()
            )),
        };
        let renderer = self.device.rendering.preferences(&vmm)?;
        if self.device.resolution.len() > MAX_HEADS {
            bail!(Mistake(format!(
                "--resolution makes a head each time, and {MAX_HEADS} are the most"
            )));
        }
        let (flags, remote) = (&self.device, &self.device.remote);
        let device = device::Options {
            max_memory: flags.max_memory.0,
            renderer_timeout: flags.rendering.renderer_timeout,
            heads: flags.head_count(),
            resolutions: flags.resolution.clone(),
            exact_mode: flags.exact_mode,
            refresh_rate: flags.refresh_rate,
            snapshots: self.snapshots,
            is_vga_class: self.vga_class,
            window: match (flags.no_window, flags.dmabuf) {
                (true, _) => WindowFeed::Nothing,
                (_, true) => WindowFeed::DmaBufs,
                _ => WindowFeed::Pixels,
            },
        };
        let console = console::Options {
            name: flags.name.clone(),
            layout: flags.keyboard_layout.clone(),
            type_delay: flags.type_delay,
            prefers_qmp: self.qmp_input.is_some(),
            view_only: remote.view_only,
            paste: remote.paste,
            clipboard: remote.clipboard,
            head_layout: flags.head_layout.clone().unwrap_or_default(),
            replugs: flags.replug,
            requires_tls: remote.vnc_requires_tls(),
            web_origins: remote.web_origin.clone(),
        };
        let addresses = Addresses {
            vmm,
            inputs: [self.keyboard_socket, self.tablet_socket, self.mouse_socket],
            qmp: self.qmp_input.or(self.qmp),
            agent: self.agent_socket,
            agent_port: self.agent_vfio_user,
            sound: self.sound_socket,
            vnc: remote.vnc.clone(),
            web: remote.web.clone(),
            control: flags.control.clone(),
            listed_as: flags.name.clone().filter(|_| !flags.unlisted),
            socket_mode: flags.socket_mode,
            is_under_libvirt,
        };
        let (secrets, sandbox) = (remote.secret_files()?, flags.sandbox);
        Ok(Settings { addresses, device, console, renderer, secrets, sandbox })
    }
}

fn connected_socket(fd: RawFd) -> Result<UnixStream> {
    #[allow(unsafe_code)]
    // SAFETY: the settings are read before the runtime starts, while no file of ours is open.
    let socket = unsafe { virtgpud_base::sys::inherit_fd(fd) }.map(UnixStream::from);
    socket.and_then(|socket| socket.peer_addr().map(|_| socket)).map_err(|cause| {
        anyhow!("--fd {fd} is not a connected Unix socket ({cause}); to listen, use --socket-path")
    })
}

pub fn print_capabilities() -> Result<()> {
    // With "render-node" in this list, libvirt would refuse to start on a host that has none.
    let features: &[&str] = match (cfg!(feature = "virgl"), virtgpud_host::has_render_node()) {
        (true, true) => &["virgl", "render-node"],
        (true, false) => &["virgl"],
        (false, _) => &[],
    };
    super::print(format!("{:#}\n", serde_json::json!({ "type": "gpu", "features": features })))
}
