//! A VMM's messages and their descriptors, through the relay into the crate and the device.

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
use virtgpud_fuzzing::Choices;
use virtgpud_ipc::device::WindowFeed;

use super::rig::start_gpu;
use crate::transport::Transport;
use crate::transport::vhost_user::{GpuTransport, Relays, VmmSource, serve};

const RAM: u32 = 64 << 10;

static DEVICE: LazyLock<Arc<GpuTransport>> =
    LazyLock::new(|| GpuTransport::new(start_gpu(None), WindowFeed::Pixels));

static RELAYS: LazyLock<Relays> = LazyLock::new(super::peers::relays);

pub fn vhost_user(bytes: &[u8]) {
    let (choose, (vmm, backend)) = (&mut Choices::new(bytes), UnixStream::pair().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| serve(VmmSource::Connected(backend), &DEVICE, &RELAYS));
        scope.spawn(|| io::copy(&mut &vmm, &mut io::sink()));
        let mut script = set_up();
        script.truncate(choose.below(script.len() as u32 + 1) as usize);
        let mut script = script.into_iter();
        while let Some(message) =
            script.next().or_else(|| choose.has_more().then(|| message(choose)))
            && send(&vmm, &message).is_ok()
        {}
        let _ = vmm.shutdown(Shutdown::Write);
    });
    assert!(!DEVICE.status().connected);
}

struct Message {
    /// The header, and then the payload.
    words: Vec<u32>,
    fds: Vec<OwnedFd>,
}

fn make(request: u32, payload: &[u32], fds: impl IntoIterator<Item = OwnedFd>) -> Message {
    let words = [&[request, 1, size_of_val(payload) as u32], payload].concat();
    Message { words, fds: fds.into_iter().collect() }
}

fn ram(bytes: u32) -> OwnedFd {
    let file = File::from(memfd_create("guest", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(bytes.into()).unwrap();
    file.into()
}

fn event() -> OwnedFd {
    eventfd(1, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).unwrap()
}

/// Its other end is closed.
fn socket() -> OwnedFd {
    UnixStream::pair().unwrap().0.into()
}

/// All that it takes to run the control queue.
fn set_up() -> Vec<Message> {
    vec![
        make(3, &[], None),
        make(1, &[], None),
        make(2, &[1 << 30, 1], None),
        make(15, &[], None),
        make(16, &[1 | 1 << 3 | 1 << 5 | 1 << 9 | 1 << 13 | 1 << 15 | 1 << 19, 0], None),
        make(5, &[1, 0, 0, 0, RAM, 0, 0, 0, 0, 0], Some(ram(RAM))),
        make(8, &[0, 16], None),
        make(9, &[0, 0, 0x1000, 0, 0x2000, 0, 0x3000, 0, 0, 0], None),
        make(13, &[0, 0], Some(event())),
        make(12, &[0, 0], Some(event())),
        make(18, &[0, 1], None),
    ]
}

/// A message of the right shape, which is then perhaps spoilt.
fn message(choose: &mut Choices) -> Message {
    let (ring, start) = (choose.below(2), choose.below(3) * RAM);
    let region = [start, 0, RAM, 0, start, 0, 0, 0];
    let file = |choose: &mut Choices| ram(choose.pick(&[RAM, RAM, 0, 100]));
    let mut message = match choose.below(12) {
        0 => make(choose.pick(&[1, 3, 4, 15, 17, 34, 36, 40, 43, 44]), &[], None),
        1 => make(choose.pick(&[2, 16, 8, 10, 11, 18, 39]), &[ring, choose.word()], None),
        2 => make(5, &[&[1, 0], &region[..]].concat(), Some(file(choose))),
        3 => make(37, &[&[0, 0], &region[..]].concat(), Some(file(choose))),
        4 => make(38, &[&[0, 0], &region[..]].concat(), None),
        5 => make(9, &[ring, 0, start, 0, 0x2000, 0, 0x3000, 0, 0, 0], None),
        6 => make(12 + choose.below(3), &[ring, 0], Some(event())),
        7 => make(choose.pick(&[21, 33]), &[], Some(socket())),
        8 => make(24 + choose.below(2), &[choose.word(), 4, 0, choose.word()], None),
        9 => make(42, &[choose.below(2), 0], Some(file(choose))),
        10 => set_up().swap_remove(choose.below(11) as usize),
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
        let makers: [fn() -> OwnedFd; 3] = [event, socket, || ram(RAM)];
        message.fds = (0..choose.pick(&[1, 0, 2, 40])).map(|_| choose.pick(&makers)()).collect();
    }
    message
}

fn send(vmm: &UnixStream, message: &Message) -> rustix::io::Result<usize> {
    let fds: Vec<_> = message.fds.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(40))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&fds));
    }
    let bytes = [IoSlice::new(bytemuck::cast_slice(&message.words))];
    sendmsg(vmm, &bytes, &mut control, SendFlags::NOSIGNAL)
}
