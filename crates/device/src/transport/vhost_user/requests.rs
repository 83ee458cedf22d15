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
use virtgpud_base::sync::{lock, spawn};
use virtgpud_ipc::renderer::SharedMemory;

use super::message::HEADER_BYTES;
use crate::gpu::{Aperture, Gpu, SHM_ID_HOST_VISIBLE, bar_bytes};
use crate::limits::MAX_BLOB_MAPPINGS;
use crate::virtio::Virtqueue;

enum Request {
    ConfigChange,
    /// Maps a blob at `offset` in the host-visible memory. `answer` learns whether that worked.
    Map {
        offset: u64,
        memory: SharedMemory,
        answer: mpsc::Sender<bool>,
    },
    /// Waits until the guest can use the last mapping, and then tells `answer`.
    ///
    /// QEMU answers a mapping before it takes effect, but the next request only after that. Of the
    /// requests that every VMM takes, a config change is the one that alters nothing.
    ConfirmMap {
        answer: mpsc::Sender<bool>,
    },
    Unmap {
        offset: u64,
        length: u64,
    },
}

/// The queue of requests to one VMM.
pub struct Requests {
    gpu: Arc<Gpu>,
    state: Mutex<Backlog>,
    /// Wakes the thread when it may have something to send, or must end.
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    socket: Option<Arc<UnixStream>>,
    /// Tells whether the device is running, and when it has been reset.
    control_queue: Option<Virtqueue>,
    /// The requests to send, each with the epoch that it was made in. A reset makes them void.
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
    /// Starts the thread that sends the requests. It runs until [`Self::close`].
    pub fn start(gpu: Arc<Gpu>) -> io::Result<Arc<Self>> {
        let requests = Arc::new(Self { gpu, state: Mutex::default(), changed: Condvar::new() });
        let sender = requests.clone();
        spawn("requests", move || {
            while let Some((socket, epoch, request)) = sender.next() {
                if let Err(error) = sender.send(&socket, epoch, request) {
                    warn!("the VMM has refused a request: {error}");
                }
            }
        })?;
        Ok(requests)
    }

    /// Sets the socket for requests. cloud-hypervisor sends a new one each time that the device starts.
    pub fn set_socket(&self, socket: UnixStream) {
        self.replace_socket(Some(Arc::new(socket)));
    }

    /// Ends the thread, even if it is waiting for the VMM.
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

    /// Whether the device's control queue is running.
    pub fn is_running(&self) -> bool {
        lock(&self.state).is_running()
    }

    /// Makes the thread check whether the device has started, if any request waits for that.
    pub fn wake(&self) {
        if !lock(&self.state).waiting.is_empty() {
            self.changed.notify_one();
        }
    }

    /// Queues a config interrupt, in place of any that is still waiting.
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

    /// Waits until a request can be sent, and returns it with its socket and its epoch. Returns
    /// `None` once the queue is closed.
    fn next(&self) -> Option<(Arc<UnixStream>, u64, Request)> {
        let mut state = lock(&self.state);
        while !state.closed {
            let epoch = state.epoch();
            state.waiting.retain(|(made_in, _)| *made_in == epoch);
            if state.is_running()
                && let Some(socket) = state.socket.clone()
                && let Some((_, request)) = state.waiting.pop_front()
            {
                return Some((socket, epoch, request));
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    fn send(&self, mut socket: &UnixStream, epoch: u64, request: Request) -> io::Result<()> {
        match request {
            Request::ConfigChange => send_config_change(socket, VhostUserHeaderFlag::empty()),
            Request::Map { offset, memory, answer } => {
                if let Err(error) = send_map(socket, offset, &memory) {
                    self.answer(&answer, false);
                    return Err(error);
                }
                lock(&self.state).waiting.push_front((epoch, Request::ConfirmMap { answer }));
                Ok(())
            }
            Request::ConfirmMap { answer } => {
                // The reply is a header and a status, which says nothing about the mapping.
                let mut reply = [0; HEADER_BYTES + size_of::<u64>()];
                let outcome = send_config_change(socket, VhostUserHeaderFlag::NEED_REPLY)
                    .and_then(|()| socket.read_exact(&mut reply));
                self.answer(&answer, true);
                outcome
            }
            Request::Unmap { offset, length } => {
                shmem_client(socket)?.shmem_unmap(&host_visible_range(offset, length)).map(drop)
            }
        }
    }

    /// Tells the gpu thread whether a blob has been mapped.
    fn answer(&self, asker: &mpsc::Sender<bool>, is_mapped: bool) {
        let _ = asker.send(is_mapped);
        self.gpu.wake();
    }
}

/// Sends CONFIG_CHANGE_MSG, which is a bare header. The `vhost` crate has no call for it.
fn send_config_change(mut socket: &UnixStream, flags: VhostUserHeaderFlag) -> io::Result<()> {
    const VERSION: u32 = 1;
    let header = [BackendReq::CONFIG_CHANGE_MSG as u32, VERSION | flags.bits(), 0];
    socket.write_all(bytemuck::cast_slice(&header))
}

/// Asks the VMM to map `memory` at `offset` in the host-visible memory, and waits for its answer.
fn send_map(socket: &UnixStream, offset: u64, memory: &SharedMemory) -> io::Result<()> {
    let message = VhostUserMMap {
        fd_offset: memory.offset,
        flags: VhostUserMMapFlags::WRITABLE.bits(),
        ..host_visible_range(offset, memory.length)
    };
    shmem_client(socket)?.shmem_map(&message, &*memory.file).map(drop)
}

fn host_visible_range(offset: u64, length: u64) -> VhostUserMMap {
    VhostUserMMap {
        shmid: SHM_ID_HOST_VISIBLE,
        shm_offset: offset,
        len: length,
        ..Default::default()
    }
}

/// A client for mapping and unmapping, whose calls wait for the VMM's answer.
fn shmem_client(socket: &UnixStream) -> io::Result<Backend> {
    let vmm = Backend::from_stream(socket.try_clone()?);
    vmm.set_shmem_flag(true);
    vmm.set_reply_ack_flag(true);
    Ok(vmm)
}

impl Aperture for Requests {
    fn size(&self) -> u64 {
        bar_bytes(self.gpu.max_memory())
    }

    fn max_mappings(&self) -> usize {
        MAX_BLOB_MAPPINGS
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
