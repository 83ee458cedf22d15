//! The supervisor: the process that users start. It binds the sockets, leases the GPU, reads the
//! secrets, and starts the other three, which end with it. It restarts the renderer and the console.
//!
//! It holds QEMU's monitor, and so parses nothing from a guest or a viewer.
//!
//! A gateway has a supervisor too, with one child: see [`run_gateway`].

mod certificate_watch;
mod child;
mod console;
mod encoder;
mod gateway;
mod limits;
mod memory_file;
mod profile;
mod qmp;
mod relay;
mod renderer;
mod restart;
mod saving;
mod secrets;
mod settings;
mod shader_cache;
mod signals;
mod sockets;
mod usage;

use std::cell::RefCell;

use anyhow::{Result, bail};
use log::{info, warn};
use tokio::sync::{Notify, mpsc};
use virtgpud_base::descriptor::Fd;
use virtgpud_base::sys::SystemdNotifier;
use virtgpud_control::Processes;
use virtgpud_host::Pool;
use virtgpud_ipc::device::{Notice, VmmSocket};
use virtgpud_ipc::{Role, device};
use virtgpud_net::SocketFiles;
use virtgpud_sandbox::{Access, Calls};

use self::child::Child;
use self::console::Consoles;
use self::encoder::Encoders;
pub use self::gateway::{GatewayPlan, GatewaySettings, run_gateway};
use self::memory_file::MemoryFile;
use self::qmp::Qmp;
use self::relay::supply_relays;
use self::renderer::{Binding, RendererSettings, Renderers};
use self::saving::{Blocker, Transfers};
pub use self::secrets::SecretFiles;
pub use self::settings::{Addresses, Settings};
use self::signals::until_signal;
use self::sockets::Sockets;
use self::usage::MemoryMeter;

/// Serves until a signal, until the only VMM leaves, or until the device fails.
pub async fn run(settings: Settings) -> Result<()> {
    until_signal(supervise(settings)).await
}

async fn supervise(settings: Settings) -> Result<()> {
    let Settings {
        addresses,
        device: options,
        console,
        renderer,
        encoder,
        secrets,
        downloads,
        sandbox,
    } = settings;
    let mut secrets = secrets.read()?;
    let instance = addresses.incoming.clone().map_or_else(virtgpud_base::secret::new_token, Ok)?;
    // Sockets come first, since libvirt starts QEMU without waiting for us. Whoever connects early
    // waits until the advertised features are known.
    let mut files = SocketFiles::new(addresses.socket_mode);
    let is_under_libvirt = addresses.is_under_libvirt;
    let sockets = Sockets::bind(addresses, options.heads, &mut files)?;
    let banner = sockets.banner();
    secrets.serve_at(sockets.console.web.as_ref());
    let systemd = SystemdNotifier::connect();
    if is_under_libvirt {
        // libvirt moves this one process into the domain's cgroup, just before it lets QEMU run.
        // Only children that are started after that are in the cgroup too.
        info!("waiting for libvirt to start QEMU");
        sockets.wait_for_vmm().await?;
    }

    let mut pool =
        Pool { preferences: renderer, sandbox, vm: console.name.clone().unwrap_or_default() };
    let place = pool.place_first()?;
    let renderer = place.options.clone();
    let needs_cache = sockets.console.listed.is_some() && renderer.target.is_some();
    let cache = match &console.name {
        Some(name) if needs_cache => shader_cache::folder(name),
        _ => None,
    };
    let tiles = MemoryFile::new("tiles")?;
    let read_only_tiles = Fd(tiles.read_only()?.into());
    let qmp = sockets.qmp.map(|socket| Qmp::new(socket, console.prefers_qmp)).transpose()?;
    let can_save = matches!(sockets.vmm, VmmSocket::VfioUser(_));
    let blocker = can_save.then(Blocker::new).transpose()?;
    let mut profile = profile::for_supervisor(renderer.target.is_some(), cache.as_deref(), &files);
    profile.calls.extend(downloads.as_ref().map(|_| Calls::Browsing));
    let encoder_program = encoder::find_program(encoder);
    profile.allow(Access::Run, &encoder_program);
    let sandbox = profile.enter(sandbox)?;
    for gap in &sandbox.gaps {
        warn!("the sandbox does not confine {gap}");
    }

    let (channel, far_channel) = virtgpud_ipc::pair()?;
    let (relays, far_relays) = virtgpud_ipc::pair()?;
    let (orders, far_orders) = virtgpud_ipc::pair()?;
    let (saving, far_saving) = virtgpud_ipc::pair()?;
    let transfers = Transfers::new(qmp.as_ref(), blocker, saving, instance.clone())?;
    let (to_transfers, transfer_calls) = mpsc::channel(1);
    let processes = RefCell::new(Processes::default());
    let meter = MemoryMeter::default();
    let binding = RefCell::new(Binding { pool, place });
    let moved = Notify::new();
    let (to_renderers, rebinds) = mpsc::channel(1);
    let renderers = renderer.target.is_some().then(|| {
        let max_memory = options.max_memory;
        let settings = RendererSettings { cache, max_memory, sandbox: sandbox.clone() };
        Renderers::new(settings, &binding, &moved, &processes, &meter).run(orders, rebinds)
    });
    let has_sound = sockets.sound.is_some();
    let has_agent_port = sockets.agent_port.is_some();
    let setup = device::Setup {
        options,
        vmm: sockets.vmm,
        inputs: sockets.inputs,
        sound: sockets.sound,
        agent_port: sockets.agent_port,
        state_device: sockets.state_device,
        renderer,
        renderer_orders: far_orders,
        tiles: Fd(tiles.into_fd()),
        sandbox: sandbox.clone(),
        relays: far_relays,
        saving: far_saving,
    };
    let mut device = Child::start(Role::Device, (setup, far_channel))?;
    let (to_device, mut notices) = channel.split_async()?;
    processes.borrow_mut().device.pid = Some(device.pid());

    let first_secrets = secrets.current();
    let console_started = Notify::new();
    let consoles = Consoles {
        options: console,
        instance,
        sockets: sockets.console,
        tiles: read_only_tiles,
        encoders: Encoders {
            choice: encoder,
            program: encoder_program,
            sandbox: sandbox.clone(),
            binding: &binding,
            moved: &moved,
            processes: &processes,
        },
        sandbox,
        device: to_device,
        qmp: qmp.as_ref(),
        has_sound,
        has_agent_port,
        downloads,
        processes: &processes,
        meter: &meter,
        rebinds: to_renderers,
        transfers: to_transfers,
        started: &console_started,
    };
    let serve_device = async {
        // If the device has gone, its exit says why.
        let Ok(Notice::Started(outcome)) = notices.receive().await else { return Ok(()) };
        let renderer = outcome.map_err(anyhow::Error::msg)?;
        info!("renderer: {renderer}");
        if let Some(device) = &renderer.vulkan.device {
            info!("Vulkan: {device}");
        }
        console_started.notified().await;
        banner.show(&first_secrets);
        systemd.announce();
        let _ = supply_relays(relays).await;
        // The channel closes when the device exits.
        while notices.receive().await.is_ok() {}
        anyhow::Ok(())
    };
    // These two give `None` at once where there is no renderer or no monitor, and are then left out.
    let serve_renderers = async { Some(renderers?.await) };
    let serve_qmp = async { qmp.as_ref()?.serve().await };
    tokio::select! {
        biased;
        outcome = serve_device => outcome?,
        Some(Err(error)) = serve_renderers => return Err(error.into()),
        Err(error) = consoles.run(secrets) => return Err(error),
        Some(()) = serve_qmp => {}
        never = transfers.run(transfer_calls) => never,
    }
    match device.wait().await? {
        status if status.success() => Ok(()),
        status => {
            bail!("the device {}, so the VM has lost its screen", child::describe_exit(status))
        }
    }
}
