//! Keeping a console running.

use std::cell::RefCell;
use std::io;
use std::pin::pin;

use anyhow::{Result, bail};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;
use virtgpud_base::descriptor::Fd;
use virtgpud_control::Processes;
use virtgpud_control::requests::Rebind;
use virtgpud_ipc::console::{Event, Options, Request, STOP_SIGNAL, Setup, Sockets};
use virtgpud_ipc::device::NewConsole;
use virtgpud_ipc::{AsyncSender, Endpoint, Role};
use virtgpud_net::BoundSocket;
use virtgpud_sandbox::SandboxStatus;

use super::child::Child;
use super::encoder::Encoders;
use super::qmp::{self, Qmp};
use super::renderer::RebindCall;
use super::restart::{Backoff, ping_timeout};
use super::saving::TransferCall;
use super::secrets::Secrets;
use super::usage::MemoryMeter;
use crate::limits::{CONSOLE_BACKOFF, MAX_ENCODER_REQUESTS, PING_INTERVAL};

/// Starts one console after another, each with the same sockets and options.
pub struct Consoles<'a> {
    pub options: Options,
    /// A random id that all consoles of this backend share.
    pub instance: String,
    pub sockets: Sockets,
    /// The device's tiles, opened only for reading.
    pub tiles: Fd,
    pub encoders: Encoders<'a>,
    pub sandbox: SandboxStatus,
    pub device: AsyncSender<NewConsole>,
    pub qmp: Option<&'a Qmp>,
    /// The device serves a sound card.
    pub has_sound: bool,
    /// The device serves the agent's port.
    pub has_agent_port: bool,
    /// The folder from which viewers may download.
    pub downloads: Option<Fd>,
    pub processes: &'a RefCell<Processes>,
    pub meter: &'a MemoryMeter,
    /// It is closed if the VM has no renderer.
    pub rebinds: mpsc::Sender<RebindCall>,
    pub transfers: mpsc::Sender<TransferCall>,
    /// Notified when the first console serves.
    pub started: &'a Notify,
}

/// The supervisor's ends of one console's channels.
struct Channels {
    control: Endpoint<Event, Request>,
    qmp: Option<qmp::Channels>,
}

impl Consoles<'_> {
    /// Keeps a console running, if there is any socket for one to serve. Fails only if the first
    /// console does not start.
    pub async fn run(&self, mut secrets: Secrets) -> Result<()> {
        let Sockets { vnc, web, control, listed, .. } = &self.sockets;
        if vnc.is_empty() && web.is_none() && control.is_none() && listed.is_none() {
            self.started.notify_one();
            return Ok(());
        }
        let mut backoff = Backoff::new(Role::Console, CONSOLE_BACKOFF);
        let mut has_served = false;
        loop {
            let (child, cause) = match self.start(&secrets) {
                Ok((mut child, channels)) => {
                    self.processes.borrow_mut().console.pid = Some(child.pid());
                    let cause =
                        self.serve(&mut child, channels, &mut secrets, &mut has_served).await;
                    (Some(child), cause)
                }
                Err(cause) => (None, format!("did not start: {cause:#}")),
            };
            if !has_served {
                bail!("the console {cause}");
            }
            let pause = backoff.record_failure(
                child.as_ref(),
                cause,
                &mut self.processes.borrow_mut().console,
            );
            sleep(pause).await;
        }
    }

    fn report_processes(&self) -> Processes {
        let renderer_memory_bytes = self.meter.read().total_bytes();
        Processes { renderer_memory_bytes, ..self.processes.borrow().clone() }
    }

    /// Hands a rebind to those who move the VM, and who answer it.
    fn pass_on(&self, request: Rebind, console: &AsyncSender<Event>) {
        let cause = match self.rebinds.try_send((request, console.clone())) {
            Ok(()) => return,
            Err(TrySendError::Closed(_)) => "the VM has no 3D, and so no renderer",
            Err(TrySendError::Full(_)) => "another move is under way",
        };
        console.post(&Event::Rebound(Err(cause.into())));
    }

    fn start(&self, secrets: &Secrets) -> Result<(Child, Channels)> {
        // Each `far_` end goes to the console.
        let (control, far_control) = virtgpud_ipc::pair()?;
        let (screens, far_screens) = virtgpud_ipc::pair()?;
        let (input, far_input) = virtgpud_ipc::pair()?;
        let (qmp, far_qmp) = self.qmp.map(Qmp::new_channels).transpose()?.unzip();
        let (sound, far_sound) = self.has_sound.then(virtgpud_ipc::pair).transpose()?.unzip();
        let (agent_port, far_agent_port) =
            self.has_agent_port.then(virtgpud_ipc::pair).transpose()?.unzip();
        let setup = Setup {
            options: self.options.clone(),
            sockets: clone_sockets(&self.sockets)?,
            secrets: secrets.current(),
            pid: std::process::id(),
            owner: rustix::process::geteuid().as_raw(),
            instance: self.instance.clone(),
            tiles: Fd(self.tiles.0.try_clone()?),
            sandbox: self.sandbox.clone(),
            screens: far_screens,
            virtio_input: far_input,
            qmp: far_qmp,
            agent_port: far_agent_port,
            sound: far_sound,
            downloads: self.downloads.as_ref().map(|it| it.0.try_clone()).transpose()?.map(Fd),
            has_encoder: self.encoders.program.is_some(),
        };
        let mut child = Child::start(Role::Console, (setup, far_control))?;
        child.stop_signal = Some(STOP_SIGNAL);
        self.device.post(&NewConsole { screens, input, agent_port, sound });
        Ok((child, Channels { control, qmp }))
    }

    /// Returns when the console has ended, with what became of it.
    async fn serve(
        &self,
        child: &mut Child,
        Channels { control, qmp }: Channels,
        secrets: &mut Secrets,
        has_served: &mut bool,
    ) -> String {
        let qmp = async { Some(self.qmp?.serve_console(qmp?).await) };
        let error = tokio::select! {
            Err(error) = self.answer(control, secrets, has_served) => error,
            Some(error) = qmp => error,
        };
        self.processes.borrow_mut().encoder.pid = None;
        if let Some(qmp) = self.qmp {
            qmp.release_keys();
        }
        if virtgpud_ipc::is_hangup(&error) {
            return child.end_after_hangup().await;
        }
        child.end().await;
        format!("failed: {error}")
    }

    /// Pings the console, answers its requests and passes new secrets on, until the channel fails.
    async fn answer(
        &self,
        console: Endpoint<Event, Request>,
        secrets: &mut Secrets,
        has_served: &mut bool,
    ) -> io::Result<()> {
        let (events, mut requests) = console.split_async()?;
        // The first console may have to wait long for the device, so the pings begin once it serves.
        let answered = Notify::new();
        let mut watchdog = pin!(async {
            answered.notified().await;
            loop {
                sleep(PING_INTERVAL).await;
                events.post(&Event::Ping);
                tokio::select! {
                    () = answered.notified() => {}
                    error = ping_timeout() => return error,
                }
            }
        });
        let (to_encoders, encoder_requests) = mpsc::channel(MAX_ENCODER_REQUESTS);
        let mut encoders = pin!(self.encoders.serve(&events, encoder_requests));
        loop {
            tokio::select! {
                never = &mut encoders => match never {},
                error = &mut watchdog => return Err(error),
                () = secrets.reloaded() => events.post(&Event::Secrets(secrets.current())),
                request = requests.receive() => match request? {
                    Request::Started(outcome) => {
                        outcome.map_err(io::Error::other)?;
                        *has_served = true;
                        self.started.notify_one();
                        answered.notify_one();
                    }
                    Request::Pong => answered.notify_one(),
                    Request::Processes => events.post(&Event::Processes(self.report_processes())),
                    Request::Encoder(request) => drop(to_encoders.try_send(request)),
                    Request::Rebind(request) => self.pass_on(request, &events),
                    Request::Transfer(transfer) => {
                        if self.transfers.try_send((transfer, events.clone())).is_err() {
                            events.post(&Event::Transfer(Err("the VM is being saved already".into())));
                        }
                    }
                },
            }
            tokio::select! {
                error = &mut watchdog => return Err(error),
                outcome = events.flushed() => outcome?,
            }
        }
    }
}

/// Copies the descriptors for one console. We keep ours, so that clients queue while there is none.
fn clone_sockets(sockets: &Sockets) -> io::Result<Sockets> {
    let clone =
        |socket: &Option<BoundSocket>| socket.as_ref().map(BoundSocket::try_clone).transpose();
    Ok(Sockets {
        vnc: sockets.vnc.iter().map(BoundSocket::try_clone).collect::<io::Result<_>>()?,
        web: clone(&sockets.web)?,
        control: clone(&sockets.control)?,
        listed: clone(&sockets.listed)?,
        agent: clone(&sockets.agent)?,
    })
}
