//! The relay between the VMM and the daemon of `vhost-user-backend`.
//!
//! Only set-up messages come this way, and no request of the guest. The relay exists for what
//! `vhost-user-backend` 0.24 and `vhost` 0.18 lack:
//!
//! | What they lack | What the relay does |
//! |---|---|
//! | A daemon only accepts on a listener or connects to a path, but libvirt gives us a connected socket. `BackendReqHandler::from_stream` takes one, but needs a request handler, and the daemon's is private. | Lets the daemon accept a private connection; see [`RelaySupply`] |
//! | `Backend` cannot send CONFIG_CHANGE_MSG. Neither it nor `GpuBackend` gives its socket out, for a shutdown that would end a blocked call. | Copies both sockets; see `VhostUserGpu::inspect` |
//! | No callback reports the accepted protocol features. | Reads them, in the same place |
//! | The daemon's own thread waits for each kick, and no callback offers the eventfd. | Swaps the eventfd; see `Server::divert_kicks` |
//! | The daemon puts memory to use without checking its file's length, and refuses some messages without a reason. | Checks them first; see `checks` |

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use vhost::vhost_user::message::MAX_MSG_SIZE;
use virtgpud_base::sync::lock;
use virtgpud_ipc::device::{RelayRequest, RelaySockets};
use virtgpud_ipc::{Endpoint, Receiver, Sender};

use super::message::{HEADER_BYTES, Message};

/// The source of the sockets between a relay and its daemon. The supervisor makes them, because
/// the sandbox lets this process neither bind nor connect.
#[derive(Clone)]
pub struct RelaySupply(Arc<Mutex<(Sender<RelayRequest>, Receiver<RelaySockets>)>>);

impl RelaySupply {
    pub fn new(supervisor: Endpoint<RelayRequest, RelaySockets>) -> Self {
        Self(Arc::new(Mutex::new(supervisor.split())))
    }

    /// Returns a listener for the daemon, and our end of the one connection that waits on it.
    pub(super) fn sockets(&self) -> io::Result<(UnixListener, UnixStream)> {
        let (requests, answers) = &mut *lock(&self.0);
        requests.send_blocking(&RelayRequest)?;
        let RelaySockets(sockets) = answers.receive_blocking()?;
        let [listener, stream] = sockets.map_err(io::Error::other)?;
        Ok((listener.0.into(), stream.0.into()))
    }
}

/// Passes the VMM's messages to the daemon and its replies back, on the caller's thread.
///
/// `intercept` sees each message first. The relay ends when that fails or when either side hangs
/// up, and then shuts both sockets down.
pub fn relay(
    vmm: &UnixStream,
    daemon: &UnixStream,
    intercept: impl FnMut(&mut Message) -> io::Result<()>,
) -> io::Result<()> {
    let outcome = pass_messages(vmm, daemon, intercept);
    let _ = daemon.shutdown(Shutdown::Both);
    let _ = vmm.shutdown(Shutdown::Both);
    outcome.or_else(|error| match error.kind() {
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Ok(()),
        _ => Err(error),
    })
}

fn pass_messages(
    mut vmm: &UnixStream,
    daemon: &UnixStream,
    mut intercept: impl FnMut(&mut Message) -> io::Result<()>,
) -> io::Result<()> {
    // None of our replies has a descriptor, so they pass as plain bytes.
    let mut reply = [0; HEADER_BYTES + MAX_MSG_SIZE];
    loop {
        match wait_for_sender(vmm, daemon)? {
            Side::Daemon => match retry_on_intr(|| rustix::io::read(daemon, &mut reply))? {
                0 => return Ok(()),
                length => vmm.write_all(&reply[..length])?,
            },
            Side::Vmm => {
                let Some(mut message) = Message::receive(vmm)? else { return Ok(()) };
                intercept(&mut message)?;
                message.send(daemon)?;
            }
        }
    }
}

enum Side {
    Vmm,
    Daemon,
}

/// Waits until one side has sent something, or has hung up.
///
/// The daemon goes first, and the VMM only while the daemon's socket has room for its message.
/// Otherwise the relay and the daemon could both block, each in a write to the other.
fn wait_for_sender(vmm: &UnixStream, daemon: &UnixStream) -> io::Result<Side> {
    let mut reply_or_room = [PollFd::new(daemon, PollFlags::IN | PollFlags::OUT)];
    retry_on_intr(|| poll(&mut reply_or_room, None))?;
    let mut senders = [PollFd::new(daemon, PollFlags::IN), PollFd::new(vmm, PollFlags::IN)];
    retry_on_intr(|| poll(&mut senders, None))?;
    Ok(if senders[0].revents().is_empty() { Side::Vmm } else { Side::Daemon })
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_flood_of_requests_with_long_replies_does_not_deadlock() {
        const REQUESTS: usize = 2000;
        let (vmm, to_vmm) = UnixStream::pair().unwrap();
        let (daemon, to_daemon) = UnixStream::pair().unwrap();
        vmm.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let relay = thread::spawn(move || relay(&to_vmm, &to_daemon, |_| Ok(())));
        thread::spawn(move || {
            while Message::receive(&daemon).unwrap().is_some() {
                (&daemon).write_all(&[7; MAX_MSG_SIZE]).unwrap();
            }
        });

        (&vmm).write_all(&[0; REQUESTS * HEADER_BYTES]).unwrap();
        let mut replies = vec![0; REQUESTS * MAX_MSG_SIZE];
        (&vmm).read_exact(&mut replies).unwrap();
        assert!(replies.iter().all(|&byte| byte == 7));
        drop(vmm);
        relay.join().unwrap().unwrap();
    }
}
