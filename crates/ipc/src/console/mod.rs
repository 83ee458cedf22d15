//! Between the supervisor and the console.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use virtgpud_base::descriptor::Fd;
use virtgpud_base::limits::MAX_TEXT_FILE_BYTES;
use virtgpud_control::Processes;
use virtgpud_control::requests::Rebind;
use virtgpud_net::tls::Identity;
use virtgpud_net::{BoundSocket, Origin};
use virtgpud_sandbox::SandboxStatus;
use virtgpud_screen::HeadLayout;

use super::device::{AgentConnection, SoundEvent, Voice};
use super::encoder::Offer;
use super::saving::Transfer;
use super::{Endpoint, Message, input, qmp, screens};

mod layout_name;

pub use layout_name::LayoutName;

/// The supervisor's first message, together with a channel to itself.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub options: Options,
    pub sockets: Sockets,
    pub secrets: Secrets,
    /// The supervisor's process id, which is the one that users know.
    pub pid: u32,
    /// The user who runs the backend.
    pub owner: u32,
    /// A random id that all consoles of one backend share.
    pub instance: String,
    /// The device's tiles, opened only for reading.
    pub tiles: Fd,
    pub sandbox: SandboxStatus,
    pub screens: Endpoint<screens::Request, screens::Event>,
    pub virtio_input: Endpoint<input::Report, input::SinkState>,
    pub qmp: Option<qmp::MonitorChannels>,
    /// Present if the device serves the agent's port.
    pub agent_port: Option<Endpoint<(), AgentConnection>>,
    /// Present if the device serves a sound card.
    pub sound: Option<Endpoint<Voice, SoundEvent>>,
    /// The folder from which viewers may download, if the user has named one.
    pub downloads: Option<Fd>,
    /// The supervisor may offer an encoder's program.
    pub has_encoder: bool,
}

/// The console's settings.
#[derive(Clone, Serialize, Deserialize)]
pub struct Options {
    pub name: Option<String>,
    /// The guest's keyboard layout.
    pub layout: LayoutName,
    pub type_delay: Duration,
    /// Input goes through QEMU's monitor by choice, and not only until the guest has virtio-input.
    pub prefers_qmp: bool,
    pub view_only: bool,
    pub paste: Paste,
    pub clipboard: ClipboardPolicy,
    pub head_layout: Option<HeadLayout>,
    /// A monitor is unplugged for a moment at each resize.
    pub replugs: bool,
    /// VNC viewers that do not use TLS are turned away.
    pub requires_tls: bool,
    /// Further sites that may reach the web viewer.
    pub web_origins: Vec<Origin>,
}

impl Options {
    /// The title of viewers' windows.
    pub fn title(&self) -> &str {
        self.name.as_deref().unwrap_or("virtgpud")
    }
}

/// When a viewer's clipboard is typed into the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Paste {
    /// When its user presses Ctrl-Alt-V
    Hotkey,
    /// As soon as it arrives, unless the agent takes it; most viewers send it whenever they get the focus
    Immediate,
}

/// Which way the clipboard may cross.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum ClipboardPolicy {
    Both,
    ToGuest,
    FromGuest,
    Off,
}

impl ClipboardPolicy {
    pub fn allows_to_guest(self) -> bool {
        matches!(self, Self::Both | Self::ToGuest)
    }

    pub fn allows_from_guest(self) -> bool {
        matches!(self, Self::Both | Self::FromGuest)
    }
}

/// The sockets that the console listens on.
#[derive(Serialize, Deserialize)]
pub struct Sockets {
    /// One for each head, or none.
    pub vnc: Vec<BoundSocket>,
    pub web: Option<BoundSocket>,
    pub control: Option<BoundSocket>,
    /// The control socket in the list of VMs.
    pub listed: Option<BoundSocket>,
    pub agent: Option<BoundSocket>,
}

/// The console's certificate, VNC password and web token.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secrets {
    pub identity: Option<Identity>,
    pub password: Option<String>,
    /// The password was made at this start, and is in no file of the user's.
    pub is_password_random: bool,
    pub token: String,
    /// The token was made at this start, and is in no file of the user's.
    pub is_token_random: bool,
    /// The web viewer's URL, with the token in it.
    pub web_url: Option<String>,
}

impl Secrets {
    /// The VNC password, if the user has no other way to learn it.
    pub fn random_password(&self) -> Option<String> {
        if self.is_password_random { self.password.clone() } else { None }
    }

    /// The web viewer's URL as it may be printed. A token from a file is good for later starts too, so
    /// it must stay out of logs.
    pub fn printable_url(&self) -> Option<String> {
        let url = self.web_url.as_deref()?;
        let shown = if self.is_token_random { url } else { url.split('?').next()? };
        Some(shown.into())
    }
}

/// What the console sends to the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The console serves, or says why it cannot.
    Started(Result<(), String>),
    /// Asks for [`Event::Processes`].
    Processes,
    /// Asks for another renderer. The console sends no second one before [`Event::Rebound`].
    Rebind(Rebind),
    /// Asks that the VM be saved or restored. The console sends no second one before [`Event::Transfer`].
    Transfer(Transfer),
    /// The answer to [`Event::Ping`].
    Pong,
    Encoder(EncoderRequest),
}

#[derive(Serialize, Deserialize)]
pub enum EncoderRequest {
    /// Asks for the first [`Event::Encoder`].
    Choose,
    /// The encoder of the offer with this number is to be ended. `cause` follows the words "the encoder".
    Failed { offer: u64, cause: String },
}

/// What the supervisor sends to the console.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// The secrets' files were read again.
    Secrets(Secrets),
    /// The answer to [`Request::Processes`].
    Processes(Processes),
    /// The answer to [`Request::Rebind`]: how long the guest's 3D has paused, or why nothing has changed.
    Rebound(Result<Duration, String>),
    /// The answer to [`Request::Transfer`]: the socket that carries the VM, or why nothing has changed.
    Transfer(Result<Fd, String>),
    /// The H.264 encoder to use from now on.
    Encoder(Offer),
    /// A console that does not answer this is replaced.
    Ping,
}

impl Message for (Setup, Endpoint<Request, Event>) {
    const MAX_BYTES: usize = 8 * MAX_TEXT_FILE_BYTES;
}
impl Message for Request {}
impl Message for Event {
    const MAX_BYTES: usize = 8 * MAX_TEXT_FILE_BYTES;
}

/// Tells a console that the backend is stopping. It ignores SIGTERM, as all children do.
pub const STOP_SIGNAL: rustix::process::Signal = rustix::process::Signal::USR2;
