//! Building the console from what the supervisor hands it.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use virtgpud_base::sys::trim_heap;
use virtgpud_ipc::console::Setup;
use virtgpud_ipc::qmp::Command;
use virtgpud_net::{DescriptorShare, Listener};
use virtgpud_sandbox::{Access, Calls, Profile};
use virtgpud_viewer::LISTED_ROUTES;

use crate::agent::{Agent, Source};
use crate::credentials::Credentials;
use crate::device::Device;
use crate::downloads::Downloads;
use crate::guest::Guest;
use crate::input::{Input, Layout};
use crate::qmp::Qmp;
use crate::resize::Resizer;
use crate::session::Sessions;
use crate::sound::Sound;
use crate::status::Reporter;
use crate::stream::Streamer;
use crate::supervisor::Supervisor;
use crate::tasks::Tasks;
use crate::{api, vnc, web};

/// The parts of a running console that the supervisor's later messages concern.
pub struct Started {
    pub credentials: Arc<Credentials>,
    pub web: Arc<web::Server>,
}

/// Enters the sandbox, connects to the guest's devices, and adds a task for each listener to `tasks`.
pub async fn start(
    setup: Setup,
    supervisor: &Arc<Supervisor>,
    tasks: &mut Tasks,
) -> Result<Started> {
    let Setup { options, sockets, .. } = setup;

    // Both the layout and the number of cores come from files, which the sandbox puts out of reach.
    let layout = Layout::load(&options.layout)?;
    trim_heap();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let downloads = setup.downloads.map(|folder| Arc::new(Downloads(folder.0)));
    let mut profile = Profile { calls: vec![Calls::Accepting], files: Vec::new() };
    if let Some(downloads) = &downloads {
        profile.calls.push(Calls::Browsing);
        profile.allow(Access::Read, [downloads.rule_path()]);
    }
    if setup.has_encoder {
        profile.calls.push(Calls::Sharing);
    }
    profile.enter_like(&setup.sandbox)?;
    let credentials = Arc::new(Credentials::new(setup.secrets, options.requires_tls)?);

    // The guest.
    let device =
        Device::connect(setup.screens, setup.tiles.0.into(), options.head_layout.clone(), tasks)?;
    device.screens().wait_for_layout().await;
    let agent_source = match (sockets.agent, setup.agent_port) {
        (Some(socket), _) => {
            Some(Source::Listener(Listener::new(socket, DescriptorShare::default())?))
        }
        (None, Some(channel)) => Some(Source::Device(channel.split_async()?.1)),
        (None, None) => None,
    };
    let agent = Agent::new(agent_source.is_some(), options.clipboard);
    if let Some(source) = agent_source {
        tasks.spawn(agent.clone().listen(source));
    }
    let (qmp, qmp_input) = match setup.qmp {
        None => (None, None),
        Some(link) => {
            let qmp = Qmp::connect(link.commands, device.clone(), agent.clone(), tasks)?;
            let screens = device.screens().clone();
            let monitor = qmp.clone();
            tasks.spawn(async move {
                let screendump = || monitor.execute(Command::Screendump);
                screens.boot_screen().follow(screendump, link.screendump.0.into()).await
            });
            (Some(qmp), Some(link.input))
        }
    };
    let input = Input::new(device.screens().clone(), layout, &options);
    input.connect(setup.virtio_input, qmp_input, tasks).await?;
    let card = setup.sound.map(|channel| Sound::connect(channel, tasks));
    let (sound, microphone) = card.transpose()?.unzip();
    let resizer = Resizer::new(device.clone(), agent.clone(), options.replugs);
    let guest = Guest { device, input, agent, resizer, sound, microphone, downloads, qmp };

    // The front ends.
    let sessions = Sessions::new(guest.clone(), &options);
    let reporter = Arc::new(Reporter {
        guest: guest.clone(),
        supervisor: supervisor.clone(),
        sessions: sessions.clone(),
        credentials: credentials.clone(),
        name: options.name.clone(),
        pid: setup.pid,
        instance: setup.instance,
        sandbox: setup.sandbox,
        vnc_addresses: sockets.vnc.iter().map(|socket| socket.name.clone()).collect(),
    });
    let encoders = supervisor.encoders.clone();
    if cfg!(feature = "h264") && (sockets.web.is_some() || !sockets.vnc.is_empty()) {
        encoders.prepare();
    }
    let vnc = vnc::Server::new(sessions.clone(), Streamer::new(cores, encoders)?);
    let web =
        web::Server::new(sessions, vnc.clone(), credentials.clone(), reporter.clone(), &options);
    let api = api::Server::new(guest, reporter, setup.owner);

    // Their listeners.
    let viewer_descriptors = DescriptorShare::default();
    for (head, socket) in sockets.vnc.into_iter().enumerate() {
        let listener = Listener::new(socket, viewer_descriptors.clone())?;
        tasks.spawn(vnc.clone().listen(listener, head, credentials.clone()));
    }
    if let Some(socket) = sockets.web {
        tasks.spawn(web.clone().listen(Listener::new(socket, viewer_descriptors)?));
    }
    if let Some(socket) = sockets.control {
        let listener = Listener::new(socket, DescriptorShare::default())?;
        tasks.spawn(api.clone().listen(listener, Router::new()));
    }
    if let Some(socket) = sockets.listed {
        // A gateway reaches the web viewer's routes through the socket in the list of VMs.
        let listener = Listener::new(socket, DescriptorShare::default())?;
        tasks.spawn(
            api.listen(listener, Router::new().nest(LISTED_ROUTES, web.routes_without_token())),
        );
    }
    Ok(Started { credentials, web })
}
