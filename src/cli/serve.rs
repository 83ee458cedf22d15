//! `virtgpud serve`, which is also what `virtgpud` does with options and no command.

use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::{ArgMatches, Args};
use log::warn;
use virtgpud_base::descriptor::Fd;
use virtgpud_base::sync::block_on;
use virtgpud_base::sys::{inherit_fd, page_bytes};
use virtgpud_config::file::Mistake;
use virtgpud_config::{Config, ConnectionOptions, RemoteOptions, RenderOptions};
use virtgpud_host::{GpuName, Preferences};
use virtgpud_ipc::console;
use virtgpud_ipc::device::{self, DeviceSocket, Protocol, VmmSocket, WindowFeed};
use virtgpud_ipc::evdev::Kind;
use virtgpud_ipc::renderer::{ApiOptions, BlobMemory, BufferStorageChoice, VulkanChoice};
use virtgpud_ipc::saving::INSTANCE_VARIABLE;
use virtgpud_launch::open_downloads;
use virtgpud_launch::running::mark_this_process;
use virtgpud_net::Address;
use virtgpud_supervisor::{Addresses, SecretFiles, Settings};

use super::{config, print, vm_name};

const EXAMPLES: &str = "\
The word `serve` may be left out, as libvirt does. Each option is also a key of the config file.

Examples:
  virtgpud serve --socket-path gpu.sock --control control.sock --vnc 127.0.0.1:5900
  virtgpud serve --config vm.toml --name desktop";

/// Be the GPU of a VM whose VMM you start yourself
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// Read no config file, not even the default ones
    #[arg(long, conflicts_with = "config")]
    no_config: bool,
    /// Print what this backend can do as JSON, for libvirt, and exit
    #[arg(long)]
    print_capabilities: bool,
    #[command(flatten)]
    options: Config,
}

impl Serve {
    /// Runs the backend, and returns the exit status.
    pub fn run(self, matches: &ArgMatches) -> Result<u8> {
        let config = self.into_config(matches)?;
        let connections = &config.connections;
        let names_vmm = connections.socket_path.is_some() || connections.vfio_user.is_some();
        // A bare `virtgpud` is a backend only if a default config file describes one.
        if !names_vmm && std::env::args_os().len() == 1 {
            eprint!("{}", super::program().render_help());
            return Ok(2);
        }
        serve(config).map(|()| 0)
    }

    /// The flags, merged with the config files.
    fn into_config(self, matches: &ArgMatches) -> Result<Config> {
        let mut options = self.options;
        let name = &mut options.vm.general.name;
        if name.is_none() {
            *name = vm_name::discover();
        }
        let default_files = if self.no_config { Vec::new() } else { Config::default_files() };
        config::complete(options, matches, default_files)
    }
}

/// Serves until a signal, or until the only VMM has left.
fn serve(config: Config) -> Result<()> {
    let general = config.vm.general.clone();
    let settings = settings(config)?;
    let _marker = (!general.unlisted).then(|| {
        mark_this_process(&general)
            .inspect_err(|cause| warn!("`virtgpud list` may not show this VM: {cause}"))
    });
    block_on(virtgpud_supervisor::run(settings))
}

/// Sorts the options by the process that needs them.
fn settings(Config { mut connections, vm }: Config) -> Result<Settings> {
    let is_under_libvirt = connections.fd.is_some() && vm_name::discover().is_some();
    let vmm = vmm_socket(&connections)?;
    let renderer = renderer_preferences(&vm.rendering, &vmm);
    let secrets = secret_files(&vm.remote);
    let device = device::Options {
        max_memory: vm.rendering.max_memory.0,
        renderer_timeout: vm.rendering.renderer_timeout.0,
        heads: vm.display.head_count(),
        resolutions: vm.display.resolution,
        exact_mode: vm.display.exact_mode,
        refresh_rate: vm.display.refresh_rate.0,
        snapshots: connections.snapshots,
        is_vga_class: connections.vga_class,
        window: if vm.display.no_window {
            WindowFeed::Nothing
        } else if vm.display.dmabuf {
            WindowFeed::DmaBufs
        } else {
            WindowFeed::Pixels
        },
    };
    let console = console::Options {
        name: vm.general.name.clone(),
        layout: vm.input.keyboard_layout,
        type_delay: vm.input.type_delay.0,
        prefers_qmp: connections.qmp_input.is_some(),
        view_only: vm.remote.view_only,
        paste: vm.remote.paste,
        clipboard: vm.remote.clipboard,
        head_layout: vm.input.head_layout,
        replugs: vm.display.replug,
        requires_tls: vm.remote.requires_tls(vm.remote.vnc.as_ref()),
        web_origins: vm.remote.web_origin,
    };
    let inputs = Kind::ALL.map(|kind| {
        let [vhost_user, vfio_user] = connections.input_sockets(kind);
        device_socket(vhost_user.take(), vfio_user.take())
    });
    let downloads = vm.remote.downloads.map(|path| open_downloads(&path, Vec::new()));
    let downloads = downloads.transpose()?.map(|(folder, _)| Fd(folder));
    let addresses = Addresses {
        vmm,
        inputs,
        qmp: connections.qmp_input.or(connections.qmp),
        agent: connections.agent_socket,
        agent_port: connections.agent_vfio_user,
        state_device: connections.state_socket,
        sound: device_socket(connections.sound_socket, connections.sound_vfio_user),
        vnc: vm.remote.vnc,
        web: vm.remote.web,
        control: vm.general.control,
        listed_as: if vm.general.unlisted { None } else { vm.general.name },
        incoming: std::env::var(INSTANCE_VARIABLE).ok(),
        socket_mode: vm.general.socket_mode,
        is_under_libvirt,
    };
    let encoder = vm.remote.video_encoder;
    let sandbox = vm.general.sandbox;
    Ok(Settings { addresses, device, console, renderer, encoder, secrets, downloads, sandbox })
}

fn vmm_socket(connections: &ConnectionOptions) -> Result<VmmSocket<PathBuf>> {
    if let Some(path) = &connections.socket_path {
        Ok(VmmSocket::VhostUser(path.clone()))
    } else if let Some(path) = &connections.vfio_user {
        Ok(VmmSocket::VfioUser(path.clone()))
    } else if let Some(fd) = connections.fd {
        Ok(VmmSocket::Connected(Fd(connected_socket(fd)?.into())))
    } else {
        bail!(Mistake(
            "say where the VMM is, with --socket-path, --vfio-user or --fd; see `virtgpud serve --help`".into()
        ))
    }
}

/// The socket of a device that has an option for each protocol.
fn device_socket(
    vhost_user: Option<PathBuf>,
    vfio_user: Option<PathBuf>,
) -> Option<DeviceSocket<PathBuf>> {
    let protocol = if vfio_user.is_some() { Protocol::VfioUser } else { Protocol::VhostUser };
    Some(DeviceSocket { protocol, listener: vfio_user.or(vhost_user)? })
}

fn connected_socket(fd: RawFd) -> Result<UnixStream> {
    let refusal = |cause| {
        anyhow!("--fd {fd} is not a connected Unix socket ({cause}); to listen, use --socket-path")
    };
    #[allow(unsafe_code)]
    // SAFETY: the settings are made before the runtime starts, while no file of ours is open.
    let socket = UnixStream::from(unsafe { inherit_fd(fd) }.map_err(refusal)?);
    socket.peer_addr().map_err(refusal)?;
    Ok(socket)
}

fn renderer_preferences(options: &RenderOptions, vmm: &VmmSocket<PathBuf>) -> Preferences {
    let gpu = match options.chosen_node() {
        Some(node) => Some(GpuName::Node(node.clone())),
        None => options.gpu.clone().map(GpuName::Id),
    };
    Preferences {
        choice: options.renderer,
        gpu,
        vms_per_gpu: options.vms_per_gpu.0,
        need_3d: options.virgl || options.vulkan,
        common_features: options.common_features,
        apis: api_options(options, vmm),
    }
}

/// What the guest gets beyond plain OpenGL, which depends on the VMM's host-visible memory.
fn api_options(options: &RenderOptions, vmm: &VmmSocket<PathBuf>) -> ApiOptions {
    let mut apis = match vmm {
        VmmSocket::Connected(_) => ApiOptions::off("libvirt's device has no host-visible memory"),
        VmmSocket::VfioUser(_) => ApiOptions {
            vulkan: VulkanChoice::IfAvailable,
            vulkan_memory: BlobMemory::Imported,
            buffer_storage: BufferStorageChoice::IfAvailable,
            capset_limit: None,
        },
        VmmSocket::VhostUser(_) => ApiOptions {
            vulkan: VulkanChoice::IfAvailable,
            vulkan_memory: BlobMemory::Exported,
            buffer_storage: buffer_storage_over_vhost_user(options),
            capset_limit: None,
        },
    };
    if options.vulkan {
        apis.vulkan = VulkanChoice::Needed;
    } else if options.no_vulkan {
        apis.vulkan = VulkanChoice::Off("turned off with --no-vulkan".into());
    }
    apis
}

/// With buffer storage, every OpenGL program has blobs mapped. QEMU's generic device has room for only
/// a few hundred, and a reset with any mapped crashes QEMU 11.1. A user who gives `--vulkan` there has
/// accepted that risk.
fn buffer_storage_over_vhost_user(options: &RenderOptions) -> BufferStorageChoice {
    /// Guests align their blobs to this, and QEMU can map only whole pages of the host.
    const SMALLEST_PAGE_BYTES: u64 = 4096;
    if options.vulkan && page_bytes() == SMALLEST_PAGE_BYTES {
        return BufferStorageChoice::IfAvailable;
    }
    BufferStorageChoice::Off("for buffer storage, attach the GPU over vfio-user".into())
}

fn secret_files(options: &RemoteOptions) -> SecretFiles {
    SecretFiles {
        tls: options.tls_cert.clone().zip(options.tls_key.clone()),
        password: options.password_file.clone(),
        // Every local user reaches a loopback port. A Unix socket has its permissions.
        makes_password: matches!(options.vnc, Some(Address::Tcp(_))) && !options.insecure,
        token: options.web_token_file.clone(),
    }
}

/// Answers `--print-capabilities`, as QEMU's conventions for vhost-user backends define it.
pub fn print_capabilities() -> Result<()> {
    let mut features = Vec::new();
    if cfg!(feature = "virgl") {
        features.push("virgl");
        // With "render-node" in this list, libvirt would refuse to start on a host that has none.
        if virtgpud_host::has_render_node() {
            features.push("render-node");
        }
    }
    print(format!("{:#}\n", serde_json::json!({ "type": "gpu", "features": features })))
}
