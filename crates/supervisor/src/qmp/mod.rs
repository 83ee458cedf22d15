//! QEMU's monitor, for what no virtio device can do: the boot screen, keys for firmware and
//! installers, and the power switches. QEMU connects to us as the client of a QMP socket.

mod connection;
mod input;
mod screendump;

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use log::{info, warn};
use serde_json::json;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::sleep;
use virtgpud_base::descriptor::Fd;
use virtgpud_base::limits::ACCEPT_RETRY;
use virtgpud_control::requests::PowerAction;
use virtgpud_ipc::Endpoint;
use virtgpud_ipc::device::AGENT_PORT_NAME;
use virtgpud_ipc::evdev::{Kind, Leds};
use virtgpud_ipc::input::{Inbox, Report, SinkState};
use virtgpud_ipc::qmp::{Command, Event, MonitorChannels, State};

use self::connection::Connection;
use self::input::Devices;
use super::memory_file::MemoryFile;
use crate::limits::MAX_CLOSED_PORTS;

pub struct Qmp {
    listener: UnixListener,
    qemu: RefCell<Option<Rc<Connection>>>,
    state: watch::Sender<State>,
    input: Arc<Inbox>,
    /// Unless this is true, we poll for a missing input device only while screendumps are taken.
    takes_all_input: bool,
    looked_at: Notify,
    /// For QEMU to write, and for the console to read.
    screendump: (File, File),
}

/// The supervisor's ends of a [`MonitorChannels`].
pub struct Channels {
    commands: Endpoint<Event, Command>,
    input: Endpoint<SinkState, Report>,
}

impl Qmp {
    pub fn new(Fd(listener): Fd, takes_all_input: bool) -> anyhow::Result<Self> {
        rustix::io::ioctl_fionbio(&listener, true)?;
        let file = MemoryFile::new("screendump")?;
        Ok(Self {
            listener: UnixListener::from_std(listener.into())?,
            qemu: RefCell::default(),
            state: watch::Sender::default(),
            input: Arc::default(),
            takes_all_input,
            looked_at: Notify::new(),
            screendump: (file.write_only()?, file.read_only()?),
        })
    }

    /// Serves one QEMU at a time: the one that came last.
    pub async fn serve(&self) -> ! {
        let mut arrived = None;
        loop {
            let stream = match arrived.take() {
                Some(stream) => stream,
                None => self.accept().await,
            };
            tokio::select! {
                Err(error) = self.serve_one(stream) => match virtgpud_ipc::is_hangup(&error) {
                    true => info!("QEMU has closed its QMP socket"),
                    false => warn!("lost QEMU's QMP socket: {error}"),
                },
                stream = self.accept() => arrived = Some(stream),
            }
            self.qemu.take();
            self.state
                .send_modify(|state| (state.is_connected, state.has_boot_screen) = (false, false));
            self.input.device(Kind::Keyboard).reset();
            self.input.device(Kind::Tablet).reset();
            self.input.change_leds(|leds| *leds = Leds::default());
        }
    }

    async fn accept(&self) -> UnixStream {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => return stream,
                Err(error) => warn!("cannot accept QEMU yet: {error}"),
            }
            sleep(ACCEPT_RETRY).await;
        }
    }

    async fn serve_one(&self, stream: UnixStream) -> io::Result<()> {
        let (closed_ports, mut ports_to_name) = mpsc::channel(MAX_CLOSED_PORTS);
        let (qemu, listening) = Connection::new(stream, |event| match event["event"].as_str() {
            Some("RESET") => {
                self.input.change_leds(|leds| *leds = Leds::default());
                self.state.send_modify(|it| {
                    (it.resets, it.agent_closings) = (it.resets + 1, it.agent_closings + 1)
                });
            }
            Some("VSERPORT_CHANGE") if event["data"]["open"] == false => {
                event["data"]["id"].as_str().map(|id| closed_ports.try_send(id.to_owned()));
            }
            _ => {}
        });
        let qemu = Rc::new(qemu);
        let work = async {
            qemu.call("qmp_capabilities", json!({})).await?.map_err(io::Error::other)?;
            let has_boot_screen = screendump::prepare(&qemu, &self.screendump.0).await?;
            self.qemu.replace(Some(qemu.clone()));
            self.state
                .send_modify(|it| (it.is_connected, it.has_boot_screen) = (true, has_boot_screen));
            info!("QEMU has connected its monitor");
            let look_again = (!self.takes_all_input).then_some(&self.looked_at);
            Devices { qemu: &qemu, input: &self.input, look_again }.drive().await
        };
        let watch_agent = async {
            while let Some(id) = ports_to_name.recv().await {
                let name = qemu.property(&format!("/machine/peripheral/{id}"), "name").await?;
                if name.as_deref() == Some(AGENT_PORT_NAME) {
                    self.state.send_modify(|state| state.agent_closings += 1);
                }
            }
            Ok(())
        };
        tokio::try_join!(listening, work, watch_agent).map(drop)
    }

    /// The channels for a new console.
    pub fn link(&self) -> io::Result<(Channels, MonitorChannels)> {
        let ((commands, far_commands), (input, far_input)) =
            (virtgpud_ipc::pair()?, virtgpud_ipc::pair()?);
        let screendump = Fd(self.screendump.1.try_clone()?.into());
        Ok((
            Channels { commands, input },
            MonitorChannels { commands: far_commands, input: far_input, screendump },
        ))
    }

    /// Serves a console until it has gone, or has broken the protocol.
    pub async fn serve_console(&self, Channels { commands, input }: Channels) -> io::Error {
        tokio::select! {
            Err(error) = self.obey(commands) => error,
            error = self.input.serve(input) => error,
        }
    }

    pub fn release_keys(&self) {
        self.input.release_keys();
    }

    async fn obey(&self, console: Endpoint<Event, Command>) -> io::Result<()> {
        let ((events, mut commands), mut state) = (console.split_async()?, self.state.subscribe());
        state.mark_changed();
        loop {
            let event = tokio::select! {
                biased;
                _ = state.changed() => Event::State(*state.borrow_and_update()),
                command = commands.receive() => Event::Answer(self.execute(command?).await),
            };
            events.post(&event);
            events.flushed().await?;
        }
    }

    async fn execute(&self, command: Command) -> Result<(), String> {
        let qemu = self.qemu.borrow().clone().ok_or("QEMU's monitor is not connected")?;
        let answer = match command {
            Command::Screendump => {
                self.looked_at.notify_waiters();
                screendump::take(&qemu, &self.screendump.0).await
            }
            Command::Power(PowerAction::Button) => qemu.call("system_powerdown", json!({})).await,
            Command::Power(PowerAction::Reset) => qemu.call("system_reset", json!({})).await,
        };
        answer.map_err(|error| format!("lost QEMU's monitor: {error}"))?.map(drop)
    }
}
