//! A virtio console (virtio 1.3, section 5.3) with one named port, for the guest's agent.
//!
//! cloud-hypervisor has no named ports, and over vhost-user it would hide the feature that they need.
//! Each time that the guest opens the port, the console gets a new socket for its bytes.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use log::warn;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::Notify;
use virtgpud_base::descriptor::Fd;
use virtgpud_base::sync::lock;
use virtgpud_ipc::AsyncSender;
use virtgpud_ipc::device::{AGENT_PORT_NAME, AgentConnection};
use virtgpud_ipc::limits::CHANNEL_BUFFER_BYTES;

use crate::limits::{COMMAND_BATCH, MAX_PORT_WRITE_BYTES};
use crate::virtio::{RING_FEATURES, Ring, Virtqueue, config_range};

const F_MULTIPORT: u64 = 1 << 1;
/// No size, and one port at most.
const CONFIG: [u32; 3] = [0, 1, 0];

const DEVICE_READY: u16 = 0;
const DEVICE_ADD: u16 = 1;
const PORT_READY: u16 = 3;
const PORT_OPEN: u16 = 6;
const PORT_NAME: u16 = 7;
const CONTROL_BYTES: usize = 8;

#[derive(Default)]
pub struct AgentPort {
    /// To the guest and from it, first for data and then for control.
    queues: Mutex<Option<[Virtqueue; 4]>>,
    console: Mutex<Option<AsyncSender<AgentConnection>>>,
    is_console_new: AtomicBool,
    woken: Notify,
}

/// All that a reset clears.
#[derive(Default)]
struct Port {
    epoch: Option<u64>,
    /// Control messages for the guest.
    notices: VecDeque<Vec<u8>>,
    /// The guest has opened the port, and has had no link since. After a lost link it must open the
    /// port anew, or it would go on in the middle of a message.
    wants_link: bool,
    /// The guest has read nothing since it opened the port. Until it has, spice-vdagentd takes a lost
    /// link for one that is yet to come, and waits.
    is_unread: bool,
    link: Option<Link>,
}

struct Link {
    socket: UnixStream,
    to_guest: Vec<u8>,
    from_guest: Vec<u8>,
}

impl AgentPort {
    pub const FEATURES: u64 = RING_FEATURES | F_MULTIPORT;

    pub fn read_config(&self, offset: u32, size: u32) -> Vec<u8> {
        config_range(bytemuck::cast_slice(&CONFIG), offset, size)
    }

    pub fn set_rings(&self, rings: Option<[Arc<dyn Ring>; 4]>) {
        *lock(&self.queues) = rings.map(|rings| rings.map(Virtqueue::new));
        self.wake();
    }

    pub fn set_console(&self, console: AsyncSender<AgentConnection>) {
        *lock(&self.console) = Some(console);
        self.is_console_new.store(true, Relaxed);
        self.wake();
    }

    pub fn wake(&self) {
        self.woken.notify_one();
    }

    /// Serves forever.
    pub async fn run(self: Arc<Self>) {
        let mut port = Port::default();
        loop {
            self.serve(&mut port);
            tokio::select! {
                () = self.woken.notified() => {}
                Some(outcome) = async { Some(port.link.as_mut()?.pass_some().await) } => {
                    if outcome.is_err() {
                        port.drop_link();
                    }
                }
            }
            // A guest that keeps kicking must not keep the other tasks waiting.
            tokio::task::yield_now().await;
        }
    }

    fn serve(&self, port: &mut Port) {
        let mut queues = lock(&self.queues);
        let epoch = queues.as_ref().map(|[first, ..]| first.epoch());
        if port.epoch != epoch {
            *port = Port { epoch, ..Port::default() };
        }
        if self.is_console_new.swap(false, Relaxed) && port.is_unread {
            port.drop_link();
            port.wants_link = true;
        }
        let Some(queues) = &mut *queues else { return };
        if (0..COMMAND_BATCH).all(|_| self.step(port, queues)) {
            self.wake();
        }
        queues.iter_mut().for_each(Virtqueue::notify);
    }

    /// Returns whether there was anything to do.
    fn step(
        &self,
        port: &mut Port,
        [receive, transmit, notices, requests]: &mut [Virtqueue; 4],
    ) -> bool {
        if let Some(notice) = port.notices.front() {
            return notices.exchange(notice, 0).and_then(|_| port.notices.pop_front()).is_some();
        } else if let Some(request) = requests.exchange(&[], CONTROL_BYTES) {
            port.obey(&request);
            return true;
        }
        let Some(Link { to_guest, from_guest, .. }) = &mut port.link else {
            return transmit.exchange(&[], 0).is_some() || self.make_link(port);
        };
        let has_written = !to_guest.is_empty()
            && receive
                .answer(0, |room| {
                    Vec::from_iter(to_guest.drain(..room.reply.capacity().min(to_guest.len())))
                })
                .is_some();
        let has_read = from_guest.is_empty()
            && transmit
                .exchange(&[], MAX_PORT_WRITE_BYTES)
                .map(|bytes| *from_guest = bytes)
                .is_some();
        port.is_unread &= !has_written;
        has_written || has_read
    }

    fn make_link(&self, port: &mut Port) -> bool {
        let Some(console) = lock(&self.console).clone().filter(|_| port.wants_link) else {
            return false;
        };
        port.wants_link = false;
        let connect = || {
            let (socket, far) = UnixStream::pair()?;
            if !console.is_flushed() {
                return Err(io::Error::other("the console is behind"));
            }
            console.post(&AgentConnection(Fd(far.into_std()?.into())));
            Ok(Link { socket, to_guest: Vec::new(), from_guest: Vec::new() })
        };
        port.link =
            connect().inspect_err(|error| warn!("cannot link the guest's agent: {error}")).ok();
        port.notify(PORT_OPEN, port.link.is_some().into(), "");
        true
    }
}

impl Port {
    fn obey(&mut self, request: &[u8]) {
        match request
            .first_chunk()
            .map(|&bytes| bytemuck::cast::<[u8; CONTROL_BYTES], [u16; 4]>(bytes))
        {
            Some([_, _, DEVICE_READY, 1]) => self.notify(DEVICE_ADD, 1, ""),
            Some([0, 0, PORT_READY, 1]) => self.notify(PORT_NAME, 1, AGENT_PORT_NAME),
            Some([0, 0, PORT_OPEN, is_open]) => {
                self.drop_link();
                (self.wants_link, self.is_unread) = (is_open != 0, is_open != 0);
            }
            _ => {}
        }
    }

    fn notify(&mut self, event: u16, value: u16, text: &str) {
        self.notices
            .push_back([bytemuck::cast_slice(&[0, 0, event, value]), text.as_bytes()].concat());
    }

    fn drop_link(&mut self) {
        if self.link.take().is_some() {
            self.notify(PORT_OPEN, 0, "");
        }
    }
}

impl Link {
    /// Waits until bytes have crossed the socket, either way. Fails once the console has closed it.
    async fn pass_some(&mut self) -> io::Result<()> {
        let (mut reader, mut writer) = self.socket.split();
        self.to_guest.reserve(CHANNEL_BUFFER_BYTES.saturating_sub(self.to_guest.len()));
        tokio::select! {
            length = reader.read_buf(&mut self.to_guest), if self.to_guest.is_empty() => if length? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            },
            length = writer.write(&self.from_guest), if !self.from_guest.is_empty() => drop(self.from_guest.drain(..length?)),
            else => std::future::pending().await,
        }
        Ok(())
    }
}
