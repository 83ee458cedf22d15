//! The console process: VNC, the web viewer and the control API.
//!
//! It parses what viewers send, and holds their credentials. It has no guest memory, opens no file
//! and makes no connection. If it dies, the supervisor starts another on the same sockets.

mod agent;
mod api;
mod boot_screen;
mod calls;
mod capture;
mod credentials;
mod device;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gate;
mod guest;
#[cfg(feature = "h264")]
pub mod h264;
mod input;
mod limits;
mod qmp;
mod resize;
mod screens;
mod sound;
mod status;
mod supervisor;
mod vnc;
mod web;

use std::io;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use virtgpud_ipc::Role;
use virtgpud_ipc::console::{LayoutName, Request, STOP_SIGNAL, Setup};
use virtgpud_net::{DescriptorShare, Listener};
use virtgpud_sandbox::{Calls, Profile};
use virtgpud_viewer::LISTED_ROUTES;

use self::agent::{Agent, Source};
use self::credentials::Credentials;
use self::device::Device;
use self::guest::Guest;
use self::input::{Input, Layout};
use self::qmp::Qmp;
use self::resize::Resizer;
use self::sound::Sound;
use self::status::Reporter;
use self::supervisor::Supervisor;

/// The end of any of these ends the process.
type Tasks = JoinSet<io::Result<()>>;

/// Fails as a console with that keyboard layout would.
pub fn check_layout(name: &LayoutName) -> Result<()> {
    Layout::check(name)
}

pub fn main() -> Result<()> {
    let (setup, channel) = virtgpud_ipc::join_supervisor::<(Setup, _)>(Role::Console)?;
    virtgpud_base::sync::block_on(async {
        let (mut tasks, (sender, events)) =
            (Tasks::new(), virtgpud_ipc::Endpoint::split_async(channel)?);
        let supervisor = Arc::new(Supervisor::new(sender.clone()));
        let mut stop = signal(SignalKind::from_raw(STOP_SIGNAL.as_raw()))?;
        let started = tokio::select! {
            started = start(setup, &supervisor, &mut tasks) => started,
            _ = stop.recv() => return Ok(()),
        };
        let web = match started {
            Ok((credentials, web)) => {
                sender.post(&Request::Started(Ok(())));
                tasks.spawn(supervisor.listen(events, credentials));
                web
            }
            Err(cause) => {
                sender.post(&Request::Started(Err(format!("{cause:#}"))));
                return Ok(sender.flushed().await?);
            }
        };
        tokio::select! {
            _ = stop.recv() => {}
            ended = tasks.join_next() => match ended.transpose()? {
                Some(Err(error)) if !virtgpud_ipc::is_hangup(&error) => return Err(error.into()),
                // The device or the supervisor has gone, and the backend ends with either.
                _ => {}
            },
        }
        web.announce_stop().await;
        Ok(())
    })
}

async fn start(
    setup: Setup,
    supervisor: &Arc<Supervisor>,
    tasks: &mut Tasks,
) -> Result<(Arc<Credentials>, Arc<web::Server>)> {
    let Setup { options, sockets, .. } = setup;
    let layout = Layout::load(&options.layout)?;
    virtgpud_base::sys::trim_heap();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Profile { calls: vec![Calls::Accepting], files: Vec::new() }.enter_like(&setup.sandbox)?;

    let credentials = Arc::new(Credentials::new(setup.secrets, options.requires_tls)?);
    let device =
        Device::connect(setup.screens, setup.tiles.0.into(), options.head_layout.clone(), tasks)?;
    device.screens().wait_for_layout().await;
    let agent_source = match (sockets.agent, setup.agent_port) {
        (Some(socket), _) => {
            Some(Source::Listener(Listener::new(socket, DescriptorShare::default())?))
        }
        (_, Some(channel)) => Some(Source::Device(channel.split_async()?.1)),
        _ => None,
    };
    let agent = Agent::new(agent_source.is_some(), options.clipboard);
    agent_source.map(|source| tasks.spawn(agent.clone().listen(source)));
    let (qmp, qmp_input) = match setup.qmp {
        None => (None, None),
        Some(link) => {
            let qmp = Qmp::connect(link.commands, device.clone(), agent.clone(), tasks)?;
            let (screens, source) = (device.screens().clone(), qmp.clone());
            tasks.spawn(async move {
                screens.boot_screen().follow(&source, link.screendump.0.into()).await
            });
            (Some(qmp), Some(link.input))
        }
    };
    let input = Input::new(device.screens().clone(), layout, &options);
    input.connect(setup.virtio_input, qmp_input, tasks).await?;
    let sound = setup.sound.map(|channel| Sound::connect(channel, tasks)).transpose()?;
    let guest = Guest {
        resizer: Resizer::new(device.clone(), agent.clone(), options.replugs),
        device,
        input,
        agent,
        sound,
        qmp,
    };

    let vnc = Arc::new(vnc::Server::new(guest.clone(), &options, cores)?);
    let vnc_addresses = sockets.vnc.iter().map(|socket| socket.name.clone()).collect();
    let viewers = DescriptorShare::default();
    for (head, socket) in sockets.vnc.into_iter().enumerate() {
        let listener = Listener::new(socket, viewers.clone())?;
        tasks.spawn(vnc.clone().listen(listener, head, credentials.clone()));
    }
    let reporter = Arc::new(Reporter {
        guest: guest.clone(),
        supervisor: supervisor.clone(),
        vnc: vnc.clone(),
        credentials: credentials.clone(),
        name: options.name.clone(),
        pid: setup.pid,
        instance: setup.instance,
        sandbox: setup.sandbox,
        vnc_addresses,
    });
    let web = web::Server::new(vnc, guest.clone(), credentials.clone(), reporter.clone(), &options);
    if let Some(socket) = sockets.web {
        tasks.spawn(web.clone().listen(Listener::new(socket, viewers)?));
    }
    let for_gateway = Router::new().nest(LISTED_ROUTES, web.trusting_routes());
    let api = api::Server::new(guest, reporter);
    for (socket, more) in [(sockets.control, Router::new()), (sockets.listed, for_gateway)] {
        if let Some(socket) = socket {
            tasks.spawn(
                api.clone().listen(Listener::new(socket, DescriptorShare::default())?, more),
            );
        }
    }
    Ok((credentials, web))
}
