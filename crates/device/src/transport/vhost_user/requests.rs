//! Our requests to the VMM: config changes, and mappings in its host-visible memory.
//!
//! They have a thread of their own, because the VMM may send us a memory update before it answers.
//! That thread holds them back while the device is stopped, since QEMU crashes at one then.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};

use log::warn;
use vhost::vhost_user::message::{
    BackendReq, VhostUserHeaderFlag, VhostUserMMap, VhostUserMMapFlags,
};
use vhost::vhost_user::{Backend, VhostUserFrontendReqHandler};
use virtgpud_base::sync::lock;
use virtgpud_ipc::renderer::SharedMemory;

use crate::gpu::{Aperture, Gpu};
use crate::limits::APERTURE_BYTES;
use crate::virtio::Virtqueue;

/// virtio-gpu's number for the host-visible memory.
pub const HOST_VISIBLE: u8 = 1;

enum Request {
    ConfigChange,
    Map {
        offset: u64,
        memory: SharedMemory,
        answer: mpsc::Sender<bool>,
    },
    /// QEMU answers a mapping before the guest can use it, and the next request only after that.
    /// Of the requests that every VMM takes, a config change is the one that alters nothing.
    Settle {
        answer: mpsc::Sender<bool>,
    },
    Unmap {
        offset: u64,
        length: u64,
    },
}

/// Lasts for one connection.
pub struct Requests {
    gpu: Arc<Gpu>,
    state: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    socket: Option<Arc<UnixStream>>,
    control_queue: Option<Virtqueue>,
    /// Each with the run of the driver that it is for.
    waiting: VecDeque<(u64, Request)>,
    closed: bool,
}

impl Backlog {
    fn is_running(&self) -> bool {
        self.control_queue.as_ref().is_some_and(Virtqueue::is_running)
    }

    fn epoch(&self) -> u64 {
        self.control_queue.as_ref().map_or(0, Virtqueue::epoch)
    }
}

impl Requests {
    pub fn start(gpu: Arc<Gpu>) -> io::Result<Arc<Self>> {
        let requests = Arc::new(Self { gpu, state: Mutex::default(), changed: Condvar::new() });
        let sender = requests.clone();
        virtgpud_base::sync::spawn("requests", move || {
            while let Some((socket, epoch, request)) = sender.next() {
                if let Err(error) = sender.send(&socket, epoch, request) {
                    warn!("the VMM has refused a request: {error}");
                }
            }
        })?;
        Ok(requests)
    }

    /// cloud-hypervisor sends a new one each time that the device starts.
    pub fn set_socket(&self, socket: UnixStream) {
        self.replace_socket(Some(Arc::new(socket)));
    }

    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.replace_socket(None);
    }

    fn replace_socket(&self, socket: Option<Arc<UnixStream>>) {
        if let Some(old) = std::mem::replace(&mut lock(&self.state).socket, socket) {
            let _ = old.shutdown(Shutdown::Both);
        }
        self.changed.notify_one();
    }

    pub fn set_control_queue(&self, queue: Virtqueue) {
        lock(&self.state).control_queue = Some(queue);
    }

    pub fn has_socket(&self) -> bool {
        lock(&self.state).socket.is_some()
    }

    pub fn is_running(&self) -> bool {
        lock(&self.state).is_running()
    }

    /// The device may have started.
    pub fn wake(&self) {
        if !lock(&self.state).waiting.is_empty() {
            self.changed.notify_one();
        }
    }

    pub fn announce_config_change(&self) {
        lock(&self.state).waiting.retain(|(_, request)| !matches!(request, Request::ConfigChange));
        self.push(Request::ConfigChange);
    }

    fn push(&self, request: Request) {
        let mut state = lock(&self.state);
        let epoch = state.epoch();
        state.waiting.push_back((epoch, request));
        self.changed.notify_one();
    }

    fn next(&self) -> Option<(Arc<UnixStream>, u64, Request)> {
        let mut state = lock(&self.state);
        while !state.closed {
            let epoch = state.epoch();
            state.waiting.retain(|(made_in, _)| *made_in == epoch);
            if let Some(socket) = state.socket.clone().filter(|_| state.is_running())
                && let Some((_, request)) = state.waiting.pop_front()
            {
                return Some((socket, epoch, request));
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    fn send(&self, mut socket: &UnixStream, epoch: u64, request: Request) -> io::Result<()> {
        let place = |shm_offset, len| VhostUserMMap {
            shmid: HOST_VISIBLE,
            shm_offset,
            len,
            ..Default::default()
        };
        match request {
            Request::ConfigChange => send_config_change(socket, VhostUserHeaderFlag::empty()),
            Request::Map { offset, memory, answer } => {
                let flags = VhostUserMMapFlags::WRITABLE.bits();
                let message = VhostUserMMap {
                    fd_offset: memory.offset,
                    flags,
                    ..place(offset, memory.length)
                };
                let outcome =
                    acknowledged(socket).and_then(|vmm| vmm.shmem_map(&message, &*memory.file));
                match outcome {
                    Ok(_) => {
                        lock(&self.state).waiting.push_front((epoch, Request::Settle { answer }))
                    }
                    Err(_) => self.answer(&answer, false),
                }
                outcome.map(drop)
            }
            Request::Settle { answer } => {
                // A header and a status, which says nothing about the mapping.
                let outcome = send_config_change(socket, VhostUserHeaderFlag::NEED_REPLY)
                    .and_then(|()| socket.read_exact(&mut [0; 12 + 8]));
                self.answer(&answer, true);
                outcome
            }
            Request::Unmap { offset, length } => {
                acknowledged(socket)?.shmem_unmap(&place(offset, length)).map(drop)
            }
        }
    }

    fn answer(&self, asker: &mpsc::Sender<bool>, is_mapped: bool) {
        let _ = asker.send(is_mapped);
        self.gpu.wake();
    }
}

/// The crate cannot send this one. It is a bare header.
fn send_config_change(mut socket: &UnixStream, flags: VhostUserHeaderFlag) -> io::Result<()> {
    const VERSION: u32 = 1;
    let header = [BackendReq::CONFIG_CHANGE_MSG as u32, VERSION | flags.bits(), 0];
    socket.write_all(bytemuck::cast_slice(&header))
}

fn acknowledged(socket: &UnixStream) -> io::Result<Backend> {
    let vmm = Backend::from_stream(socket.try_clone()?);
    vmm.set_shmem_flag(true);
    vmm.set_reply_ack_flag(true);
    Ok(vmm)
}

impl Aperture for Requests {
    /// It sizes a PCI BAR, so it is a power of two.
    fn size(&self) -> u64 {
        self.gpu
            .max_memory()
            .clamp(*APERTURE_BYTES.start(), *APERTURE_BYTES.end())
            .next_power_of_two()
    }

    fn map(&self, offset: u64, memory: SharedMemory) -> mpsc::Receiver<bool> {
        let (answer, answered) = mpsc::channel();
        self.push(Request::Map { offset, memory, answer });
        answered
    }

    fn unmap(&self, offset: u64, length: u64) {
        self.push(Request::Unmap { offset, length });
    }
}
