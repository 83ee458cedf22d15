//! Between the supervisor and the device, and the device's sound and agent port for the console.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use virtgpud_base::descriptor::Fd;
use virtgpud_control::RendererInfo;
use virtgpud_sandbox::SandboxStatus;
use virtgpud_screen::Size;

use super::renderer::{MoveRequest, Order, RenderOptions};
use super::{Endpoint, Message, input, saving, screens};
use crate::evdev::ByKind;
use crate::limits::{MAX_SOUND_PERIOD_BYTES, MAX_VOICE_BYTES};

/// The supervisor's first message, together with a channel to itself.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub options: Options,
    pub vmm: VmmSocket<Fd>,
    /// Listeners for the input devices.
    pub inputs: ByKind<Option<DeviceSocket<Fd>>>,
    /// The listener for the sound card.
    pub sound: Option<DeviceSocket<Fd>>,
    /// The listener for the agent's port over vfio-user.
    pub agent_port: Option<Fd>,
    /// The listener for the device through which cloud-hypervisor saves the others.
    pub state_device: Option<Fd>,
    pub renderer: RenderOptions,
    pub renderer_orders: Endpoint<Order, MoveRequest>,
    /// The file in which the device keeps its tiles, for the console to read.
    pub tiles: Fd,
    pub sandbox: SandboxStatus,
    pub relays: Endpoint<RelayRequest, RelaySockets>,
    pub saving: Endpoint<saving::Answer, saving::Request>,
}

/// The device's settings.
#[derive(Clone, Serialize, Deserialize)]
pub struct Options {
    pub max_memory: u64,
    /// How long the renderer may make no progress before it is replaced.
    pub renderer_timeout: Duration,
    pub heads: usize,
    /// A size for each head that begins with a monitor. With none, the first head follows QEMU's window.
    pub resolutions: Vec<Size>,
    pub exact_mode: bool,
    pub refresh_rate: u32,
    /// The VMM may save and restore the device.
    pub snapshots: bool,
    /// Over vfio-user, the function says that it is a VGA controller.
    pub is_vga_class: bool,
    pub window: WindowFeed,
}

/// Where the VMM is. A listener is first a path, and once it is bound a descriptor.
#[derive(Serialize, Deserialize)]
pub enum VmmSocket<Listener> {
    VhostUser(Listener),
    VfioUser(Listener),
    /// A vhost-user connection, as libvirt arranges it.
    Connected(Fd),
}

/// Where a device other than the GPU listens for the VMM, and which protocol it speaks there.
#[derive(Serialize, Deserialize)]
pub struct DeviceSocket<Listener> {
    pub protocol: Protocol,
    pub listener: Listener,
}

/// A protocol by which a VMM reaches a device.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    VhostUser,
    VfioUser,
}

/// What QEMU's window is sent.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum WindowFeed {
    /// The window gets no picture, and only tells us its size.
    Nothing,
    Pixels,
    /// Dma-bufs, and pixels only where the renderer has no dma-buf.
    DmaBufs,
}

/// What the device tells the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// The device serves, or says why it cannot.
    Started(Result<RendererInfo, String>),
}

/// The device's ends of the channels to a console that has just started.
#[derive(Serialize, Deserialize)]
pub struct NewConsole {
    pub screens: Endpoint<screens::Event, screens::Request>,
    pub input: Endpoint<input::SinkState, input::Report>,
    pub agent_port: Option<Endpoint<AgentConnection, ()>>,
    pub sound: Option<Endpoint<SoundEvent, Voice>>,
}

/// spice-vdagent looks for the virtio-serial port of this name.
pub const AGENT_PORT_NAME: &str = "com.redhat.spice.0";

/// The guest has opened the agent's port. The socket carries its bytes until either side closes.
#[derive(Serialize, Deserialize)]
pub struct AgentConnection(pub Fd);

/// What the sound card tells the console.
#[derive(Serialize, Deserialize)]
pub enum SoundEvent {
    Played(Samples),
    /// The guest has started or stopped recording.
    Recording(bool),
}

/// Mono samples of a viewer's microphone, at [`Samples::RATE`].
#[derive(Serialize, Deserialize)]
pub struct Voice(pub Vec<i16>);

/// Sound that begins to play now: pairs of a left and a right sample.
#[derive(Clone, Serialize, Deserialize)]
pub struct Samples(pub Vec<[i16; 2]>);

impl Samples {
    /// Pairs of samples a second. The guest is offered no other rate, and this is Opus's own.
    pub const RATE: u32 = 48_000;

    /// How long that many pairs of samples play.
    pub fn duration(pairs: usize) -> Duration {
        Duration::from_secs(pairs as u64) / Self::RATE
    }
}

/// `vhost-user-backend` serves only what it has accepted itself, and the device may neither bind
/// nor connect. So for each VMM it asks the supervisor for [`RelaySockets`].
#[derive(Serialize, Deserialize)]
pub struct RelayRequest;

/// A listener, and the one connection that waits on it; or why there are none.
#[derive(Serialize, Deserialize)]
pub struct RelaySockets(pub Result<[Fd; 2], String>);

impl Message for (Setup, Endpoint<Notice, NewConsole>) {}
impl Message for Notice {}
impl Message for NewConsole {}
impl Message for AgentConnection {}
impl Message for SoundEvent {
    const MAX_BYTES: usize = 2 * MAX_SOUND_PERIOD_BYTES;
}
impl Message for Voice {
    const MAX_BYTES: usize = 2 * MAX_VOICE_BYTES;
}
impl Message for RelayRequest {}
impl Message for RelaySockets {}
