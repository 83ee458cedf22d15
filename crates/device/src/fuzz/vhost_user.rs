//! A VMM's messages and their descriptors, through the relay into the daemon and the GPU.

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use vhost::vhost_user::message::FrontendReq::{self, *};
use vhost::vhost_user::message::{VhostUserProtocolFeatures, VhostUserVirtioFeatures};
use virtgpud_fuzzing::Choices;
use virtgpud_ipc::device::WindowFeed;
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;

use crate::testing::gpu::start_gpu;
use crate::testing::peers;
use crate::transport::GpuTransport;
use crate::transport::vhost_user::{Server, VhostUserGpu, VmmSource};

/// The size of a region of guest memory.
const RAM: u32 = 64 << 10;
/// More descriptors than a message may have.
const TOO_MANY_FDS: usize = 40;

const REQUESTS_WITHOUT_PAYLOAD: [FrontendReq; 10] = [
    GET_FEATURES,
    SET_OWNER,
    RESET_OWNER,
    GET_PROTOCOL_FEATURES,
    GET_QUEUE_NUM,
    RESET_DEVICE,
    GET_MAX_MEM_SLOTS,
    GET_STATUS,
    CHECK_DEVICE_STATE,
    GET_SHMEM_CONFIG,
];
const REQUESTS_WITH_TWO_WORDS: [FrontendReq; 7] = [
    SET_FEATURES,
    SET_PROTOCOL_FEATURES,
    SET_VRING_NUM,
    SET_VRING_BASE,
    GET_VRING_BASE,
    SET_VRING_ENABLE,
    SET_STATUS,
];

// Starting a gpu thread for each input would be slow, so all inputs share these.
static GPU: LazyLock<Arc<VhostUserGpu>> =
    LazyLock::new(|| VhostUserGpu::new(start_gpu(None), WindowFeed::Pixels));
static SERVER: LazyLock<Server> = LazyLock::new(|| Server::for_gpu(GPU.clone(), peers::relays()));

/// Fuzzes one connection: some or all of a correct set-up, and then any messages.
pub fn vhost_user(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    let (vmm, backend) = UnixStream::pair().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| SERVER.serve(VmmSource::Connected(backend)));
        scope.spawn(|| io::copy(&mut &vmm, &mut io::sink()));
        let mut script = set_up();
        script.truncate(choose.below(script.len() as u32 + 1) as usize);
        let random = std::iter::from_fn(|| choose.has_more().then(|| random_message(choose)));
        for message in script.into_iter().chain(random) {
            if send(&vmm, &message).is_err() {
                break;
            }
        }
        let _ = vmm.shutdown(Shutdown::Write);
    });
    assert!(!GPU.status().connected);
}

struct Message {
    /// The header, and then the payload.
    words: Vec<u32>,
    fds: Vec<OwnedFd>,
}

fn make(request: impl Into<u32>, payload: &[u32], fd: Option<OwnedFd>) -> Message {
    const VERSION: u32 = 1;
    let header = [request.into(), VERSION, size_of_val(payload) as u32];
    Message { words: [&header, payload].concat(), fds: fd.into_iter().collect() }
}

/// A number as two words of a payload.
fn split(number: u64) -> [u32; 2] {
    bytemuck::cast(number)
}

fn memory_file(bytes: u32) -> OwnedFd {
    let file = File::from(memfd_create("guest", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(bytes.into()).unwrap();
    file.into()
}

fn signalled_eventfd() -> OwnedFd {
    eventfd(1, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).unwrap()
}

/// A socket whose other end is closed.
fn orphaned_socket() -> OwnedFd {
    UnixStream::pair().unwrap().0.into()
}

/// A region of memory that lies at `start`, both in the guest and in the VMM, after a word that
/// holds a table's `count`.
fn region(count: u32, start: u32) -> [u32; 10] {
    [count, 0, start, 0, RAM, 0, start, 0, 0, 0]
}

/// The addresses of a ring: its descriptors, its used ring and its available ring.
fn ring_addresses(ring: u32, descriptors: u32) -> [u32; 10] {
    [ring, 0, descriptors, 0, 0x2000, 0, 0x3000, 0, 0, 0]
}

/// The messages that it takes to run the control queue.
fn set_up() -> Vec<Message> {
    let features = VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits() | 1 << VIRTIO_F_VERSION_1;
    let protocol_features = VhostUserProtocolFeatures::MQ
        | VhostUserProtocolFeatures::REPLY_ACK
        | VhostUserProtocolFeatures::BACKEND_REQ
        | VhostUserProtocolFeatures::CONFIG
        | VhostUserProtocolFeatures::RESET_DEVICE
        | VhostUserProtocolFeatures::CONFIGURE_MEM_SLOTS
        | VhostUserProtocolFeatures::DEVICE_STATE;
    vec![
        make(SET_OWNER, &[], None),
        make(GET_FEATURES, &[], None),
        make(SET_FEATURES, &split(features), None),
        make(GET_PROTOCOL_FEATURES, &[], None),
        make(SET_PROTOCOL_FEATURES, &split(protocol_features.bits()), None),
        make(SET_MEM_TABLE, &region(1, 0), Some(memory_file(RAM))),
        make(SET_VRING_NUM, &[0, 16], None),
        make(SET_VRING_ADDR, &ring_addresses(0, 0x1000), None),
        make(SET_VRING_CALL, &[0, 0], Some(signalled_eventfd())),
        make(SET_VRING_KICK, &[0, 0], Some(signalled_eventfd())),
        make(SET_VRING_ENABLE, &[0, 1], None),
    ]
}

/// Makes a message of the right shape, and then perhaps corrupts it.
fn random_message(choose: &mut Choices) -> Message {
    let ring = choose.below(2);
    let start = choose.below(3) * RAM;
    let file = |choose: &mut Choices| Some(memory_file(choose.pick(&[RAM, RAM, 0, 100])));
    let mut message = match choose.below(12) {
        0 => make(choose.pick(&REQUESTS_WITHOUT_PAYLOAD), &[], None),
        1 => make(choose.pick(&REQUESTS_WITH_TWO_WORDS), &[ring, choose.word()], None),
        2 => make(SET_MEM_TABLE, &region(1, start), file(choose)),
        3 => make(ADD_MEM_REG, &region(0, start), file(choose)),
        4 => make(REM_MEM_REG, &region(0, start), None),
        5 => make(SET_VRING_ADDR, &ring_addresses(ring, start), None),
        6 => {
            let request = choose.pick(&[SET_VRING_KICK, SET_VRING_CALL, SET_VRING_ERR]);
            make(request, &[ring, 0], Some(signalled_eventfd()))
        }
        7 => make(choose.pick(&[SET_BACKEND_REQ_FD, GPU_SET_SOCKET]), &[], Some(orphaned_socket())),
        8 => make(
            choose.pick(&[GET_CONFIG, SET_CONFIG]),
            &[choose.word(), 4, 0, choose.word()],
            None,
        ),
        9 => make(SET_DEVICE_STATE_FD, &[choose.below(2), 0], file(choose)),
        10 => {
            let mut script = set_up();
            script.swap_remove(choose.below(script.len() as u32) as usize)
        }
        // Any request, known or not, with any payload.
        _ => {
            let length = choose.below(12);
            make(choose.below(48), &choose.words(length), None)
        }
    };
    for _ in 0..choose.pick(&[0, 0, 0, 0, 1, 2]) {
        let index = choose.below(message.words.len() as u32) as usize;
        message.words[index] = choose.word();
    }
    if choose.below(32) == 31 {
        let makers: [fn() -> OwnedFd; 3] =
            [signalled_eventfd, orphaned_socket, || memory_file(RAM)];
        let count = choose.pick(&[1, 0, 2, TOO_MANY_FDS]);
        message.fds = (0..count).map(|_| choose.pick(&makers)()).collect();
    }
    message
}

fn send(vmm: &UnixStream, message: &Message) -> rustix::io::Result<usize> {
    let fds: Vec<_> = message.fds.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(TOO_MANY_FDS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&fds));
    }
    let bytes = [IoSlice::new(bytemuck::cast_slice(&message.words))];
    sendmsg(vmm, &bytes, &mut control, SendFlags::NOSIGNAL)
}
