//! The VMM's side of vhost-user, in the order in which real VMMs send it.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use crate::error::{Error, Result};
use crate::memory::{RAM_BYTES, REGIONS, Ram};
use crate::ring::{Ring, RingLayout, wait_for_any};
use crate::vhost_user::*;
use crate::words::{bytes_of, join, wide, words_of};

/// The feature bits that belong to the type of device, as opposed to the transport.
const DEVICE_FEATURES: u64 = 0xff_ffff;
/// Where the VMM pretends to have mapped the guest's RAM.
const VMM_BASE: u64 = 0x7000_0000_0000;
/// The payload of an acknowledgement that reports success.
const SUCCESS: [u8; 8] = [0; 8];
// The directions of `SET_DEVICE_STATE_FD`, and its only phase.
const DIRECTION_SAVE: u32 = 0;
const DIRECTION_LOAD: u32 = 1;
const PHASE_STOPPED: u32 = 0;

/// Which VMM a [`Frontend`] behaves like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// Passes the device's features on, sends `RESET_DEVICE`, and adds memory region by region.
    Qemu,
    /// Does none of that, and never sends a GPU socket.
    CloudHypervisor,
    /// Sends only what every backend understands, so that benchmarks can measure other backends.
    Plain,
}

impl Flavour {
    /// The protocol features that this VMM asks for.
    fn protocol_features(self) -> u64 {
        const USUAL: u64 = PROTOCOL_F_MQ
            | PROTOCOL_F_REPLY_ACK
            | PROTOCOL_F_BACKEND_REQ
            | PROTOCOL_F_CONFIG
            | PROTOCOL_F_CONFIGURE_MEM_SLOTS;
        match self {
            Self::Qemu => USUAL | PROTOCOL_F_RESET_DEVICE,
            Self::CloudHypervisor => USUAL,
            Self::Plain => PROTOCOL_F_REPLY_ACK,
        }
    }
}

/// What [`Frontend::try_next_event`] has waited for.
#[derive(Debug)]
pub enum Event {
    /// The device has answered a request of the driver with these bytes.
    Reply(Vec<u8>),
    /// The backend has asked something of the VMM, and has been told that it succeeded.
    Request(Message),
}

/// A VMM that is connected to one vhost-user device, with its guest's RAM and rings.
pub struct Frontend {
    pub flavour: Flavour,
    /// The device's feature bits. [`Self::try_start`] accepts these, so a test may change them first.
    pub offered_features: u64,
    pub ram: Ram,
    pub rings: Vec<Ring>,
    /// The channel on which the backend sends requests to the VMM, if it has been given one.
    pub requests: Option<Channel>,
    channel: Channel,
    protocol_features: u64,
    /// For each ring, the index at which the device resumes it.
    ring_bases: Vec<u32>,
    /// Whether the backend has regions from `ADD_MEM_REG`, which must be removed before new ones.
    has_regions: bool,
    timeout: Duration,
}

impl Frontend {
    /// Negotiates with the backend at the other end of `socket`. The rings do not run yet.
    ///
    /// No later wait for the backend lasts longer than `timeout`.
    pub fn try_new(
        socket: UnixStream,
        flavour: Flavour,
        ring_count: usize,
        timeout: Duration,
    ) -> Result<Self> {
        let mut vmm = Self {
            flavour,
            offered_features: 0,
            ram: Ram::try_new()?,
            rings: Vec::new(),
            requests: None,
            channel: Channel::new(socket, timeout)?,
            protocol_features: 0,
            ring_bases: Vec::new(),
            has_regions: false,
            timeout,
        };
        vmm.create_rings(ring_count)?;
        vmm.negotiate()?;
        Ok(vmm)
    }

    fn create_rings(&mut self, count: usize) -> Result<()> {
        let create = |index| Ring::try_new(&self.ram, RingLayout::in_ram(index), self.timeout);
        self.rings = (0..count).map(create).collect::<Result<_>>()?;
        self.ring_bases = vec![0; count];
        Ok(())
    }

    fn negotiate(&mut self) -> Result<()> {
        self.send(SET_OWNER, &[], &[])?;
        self.offered_features = self.ask_u64(GET_FEATURES)?;
        let offered = self.ask_u64(GET_PROTOCOL_FEATURES)?;
        let wanted = self.flavour.protocol_features();
        // Only a device that has something to ask of the VMM offers a channel for it.
        let missing = wanted & !offered & !PROTOCOL_F_BACKEND_REQ;
        if missing != 0 {
            return Err(Error::Protocol(format!("it lacks the protocol features {missing:#x}")));
        }
        self.protocol_features = wanted & offered;
        self.send(SET_PROTOCOL_FEATURES, &wide(self.protocol_features), &[])?;
        if self.flavour == Flavour::Qemu {
            self.send_request_channel()?;
            self.tell(RESET_DEVICE, &[], &[])?;
        }
        Ok(())
    }

    /// Sends a request, and does not wait.
    fn send(&self, request: u32, payload: &[u32], fds: &[RawFd]) -> Result<()> {
        self.channel.send(request, VERSION, &bytes_of(payload), fds)
    }

    /// Returns the payload of the reply to `request`.
    fn receive(&self, request: u32) -> Result<Vec<u8>> {
        let Message { header, payload } = self.channel.receive()?;
        if header.request != request {
            let found = header.request;
            return Err(Error::Protocol(format!("it has answered request {request} as {found}")));
        }
        Ok(payload)
    }

    /// Sends a request that has a reply, and returns the reply's payload.
    fn ask(&self, request: u32, payload: &[u32]) -> Result<Vec<u8>> {
        self.send(request, payload, &[])?;
        self.receive(request)
    }

    /// Sends a request without a payload, whose reply is one 64-bit number.
    fn ask_u64(&self, request: u32) -> Result<u64> {
        let bytes = self.ask(request, &[])?.try_into().map_err(|_| malformed_reply(request))?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// Sends a request that has no reply of its own, and waits for its acknowledgement.
    fn tell(&self, request: u32, payload: &[u32], fds: &[RawFd]) -> Result<()> {
        self.tell_bytes(request, &bytes_of(payload), fds)
    }

    fn tell_bytes(&self, request: u32, payload: &[u8], fds: &[RawFd]) -> Result<()> {
        self.channel.send(request, VERSION | NEED_REPLY, payload, fds)?;
        if self.receive(request)? != SUCCESS {
            return Err(Error::Refused(request));
        }
        Ok(())
    }

    /// Whether the backend offers one of the `PROTOCOL_F_*` features.
    pub fn try_offers(&self, protocol_feature: u64) -> Result<bool> {
        Ok(self.ask_u64(GET_PROTOCOL_FEATURES)? & protocol_feature != 0)
    }

    /// Accepts one protocol feature beyond the flavour's own.
    fn accept(&self, protocol_feature: u64) -> Result<()> {
        self.tell(SET_PROTOCOL_FEATURES, &wide(self.protocol_features | protocol_feature), &[])
    }

    /// Reads from the device's configuration space.
    pub fn try_read_config(&self, offset: u32, size: u32) -> Result<Vec<u8>> {
        let header = config_header(offset, size);
        let request = [header.clone(), vec![0; size as usize]].concat();
        self.channel.send(GET_CONFIG, VERSION, &request, &[])?;
        let reply = self.receive(GET_CONFIG)?;
        reply.get(header.len()..).map(Vec::from).ok_or(Error::Refused(GET_CONFIG))
    }

    /// Writes to the device's configuration space.
    pub fn try_write_config(&self, offset: u32, bytes: &[u8]) -> Result<()> {
        let request = [&config_header(offset, bytes.len() as u32), bytes].concat();
        self.tell_bytes(SET_CONFIG, &request, &[])
    }

    /// Offers to map blobs into the guest, as only QEMU's generic device does.
    ///
    /// Returns the size of the host-visible memory.
    pub fn try_offer_shared_memory(&self) -> Result<u64> {
        self.accept(PROTOCOL_F_SHMEM)?;
        match words_of(&self.ask(GET_SHMEM_CONFIG, &[])?)[..] {
            // There must be one region. The host-visible memory has the id 1, so region 0 is empty.
            [1, _padding, 0, 0, low, high, ..] => Ok(join(low, high)),
            _ => Err(malformed_reply(GET_SHMEM_CONFIG)),
        }
    }

    /// Waits for the backend's next request, and acknowledges it with `status`: 0 for success.
    pub fn try_answer_request(&self, status: u32) -> Result<Message> {
        let Some(requests) = &self.requests else {
            return Err(Error::Protocol("it takes no channel for requests".into()));
        };
        let message = requests.receive()?;
        if message.header.flags & NEED_REPLY != 0 {
            let payload = u64::from(status).to_le_bytes();
            requests.send(message.header.request, VERSION | REPLY, &payload, &[])?;
        }
        Ok(message)
    }

    /// Waits for a reply on the ring `queue` or for a request of the backend, which it grants.
    ///
    /// Unlike [`Ring::try_take`], this fails at once if the backend ends.
    pub fn try_next_event(&mut self, queue: usize) -> Result<Event> {
        loop {
            if let Some(reply) = self.rings[queue].try_poll(&self.ram)? {
                return Ok(Event::Reply(reply));
            }
            let ring = &self.rings[queue];
            let mut watched = vec![
                PollFd::new(&ring.call, PollFlags::IN),
                PollFd::new(&self.channel, PollFlags::IN),
            ];
            if let Some(requests) = &self.requests {
                watched.push(PollFd::new(requests, PollFlags::IN));
            }
            wait_for_any(&mut watched, self.timeout)?;
            let [has_interrupted, has_hung_up] =
                [0, 1].map(|index| !watched[index].revents().is_empty());
            if has_interrupted {
                ring.acknowledge_interrupt()?;
            } else if has_hung_up {
                // The backend writes to this socket only when it is asked, so this is its end.
                return Err(Error::HungUp);
            } else {
                return self.try_answer_request(0).map(Event::Request);
            }
        }
    }

    /// Returns the device's state, or `None` if the backend refuses to save it.
    pub fn try_save_state(&self) -> Result<Option<Vec<u8>>> {
        let pipe = self.open_state_pipe(DIRECTION_SAVE)?;
        let mut state = Vec::new();
        pipe.socket().read_to_end(&mut state).map_err(|cause| pipe.classify(cause))?;
        drop(pipe);
        Ok(self.has_transferred_state()?.then_some(state))
    }

    /// Gives the device a saved state. Returns whether the backend has accepted it.
    pub fn try_load_state(&self, state: &[u8]) -> Result<bool> {
        let pipe = self.open_state_pipe(DIRECTION_LOAD)?;
        pipe.socket().write_all(state).map_err(|cause| pipe.classify(cause))?;
        drop(pipe);
        self.has_transferred_state()
    }

    fn open_state_pipe(&self, direction: u32) -> Result<Channel> {
        self.accept(PROTOCOL_F_DEVICE_STATE)?;
        let (ours, theirs) = UnixStream::pair()?;
        self.send(SET_DEVICE_STATE_FD, &[direction, PHASE_STOPPED], &[theirs.as_raw_fd()])?;
        // The reply's lowest byte is its error code.
        if self.receive(SET_DEVICE_STATE_FD)?.first() != Some(&0) {
            return Err(Error::Refused(SET_DEVICE_STATE_FD));
        }
        Channel::new(ours, self.timeout)
    }

    fn has_transferred_state(&self) -> Result<bool> {
        Ok(self.ask(CHECK_DEVICE_STATE, &[])? == SUCCESS)
    }

    /// Takes the stopped guest to another backend, with its rings where they were.
    pub fn try_move_to(&mut self, socket: UnixStream) -> Result<()> {
        self.channel = Self::try_new(socket, self.flavour, 0, self.timeout)?.channel;
        self.has_regions = false;
        Ok(())
    }

    /// Gives the backend a new GPU socket, and returns the VMM's end of it.
    pub fn try_send_gpu_socket(&self) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        self.send(GPU_SET_SOCKET, &[], &[theirs.as_raw_fd()])?;
        // A reply to any later request shows that the backend has taken the socket.
        self.ask_u64(GET_FEATURES)?;
        Ok(ours)
    }

    fn send_request_channel(&mut self) -> Result<()> {
        if self.protocol_features & PROTOCOL_F_BACKEND_REQ != 0 {
            let (ours, theirs) = UnixStream::pair()?;
            self.tell(SET_BACKEND_REQ_FD, &[], &[theirs.as_raw_fd()])?;
            self.requests = Some(Channel::new(ours, self.timeout)?);
        }
        Ok(())
    }

    fn send_memory(&mut self) -> Result<()> {
        let regions = REGIONS.map(|(start, length)| memory_region(start, length, start));
        let fd = self.ram.file.as_raw_fd();
        if self.flavour != Flavour::Qemu {
            let table = [&wide(regions.len() as u64)[..], &regions.concat()].concat();
            return self.tell(SET_MEM_TABLE, &table, &[fd; REGIONS.len()]);
        }
        for region in regions {
            if self.has_regions {
                self.tell_region(REM_MEM_REG, &region, &[])?;
            }
            self.tell_region(ADD_MEM_REG, &region, &[fd])?;
        }
        self.has_regions = true;
        Ok(())
    }

    fn tell_region(&self, request: u32, region: &[u32], fds: &[RawFd]) -> Result<()> {
        let padding = [0; 2];
        self.tell(request, &[&padding, region].concat(), fds)
    }

    /// Adds a region of guest memory at `start`, which shows the start of the RAM's file once more.
    pub fn try_add_region(&self, start: u64, length: u64) -> Result<()> {
        self.tell_region(
            ADD_MEM_REG,
            &memory_region(start, length, 0),
            &[self.ram.file.as_raw_fd()],
        )
    }

    /// Moves the guest into another file while it runs, and zeroes the old one.
    pub fn try_replace_memory(&mut self) -> Result<()> {
        let copy = self.ram.try_duplicate()?;
        let old = std::mem::replace(&mut self.ram, copy);
        self.send_memory()?;
        old.file.set_len(0)?;
        Ok(old.file.set_len(RAM_BYTES)?)
    }

    /// Starts the rings, or resumes them where [`Self::try_stop`] has left them.
    pub fn try_start(&mut self) -> Result<()> {
        let features = match self.flavour {
            Flavour::Qemu => self.offered_features,
            Flavour::CloudHypervisor | Flavour::Plain => self.offered_features & !DEVICE_FEATURES,
        };
        self.tell(SET_FEATURES, &wide(features), &[])?;
        self.send_memory()?;
        for (index, ring) in (0..).zip(&self.rings) {
            self.set_up_ring(index, ring)?;
        }
        self.try_enable(true)?;
        match self.flavour {
            // QEMU sends the eventfds for interrupts only once the rings run.
            Flavour::Qemu => {
                for (index, ring) in (0..).zip(&self.rings) {
                    self.send_call(index, ring)?;
                }
            }
            Flavour::CloudHypervisor => self.send_request_channel()?,
            Flavour::Plain => {}
        }
        Ok(())
    }

    fn set_up_ring(&self, index: u32, ring: &Ring) -> Result<()> {
        let (flags, log) = (0, 0);
        let tables =
            [ring.descriptors, ring.used, ring.available, log].map(|it| wide(VMM_BASE + it));
        let addresses = [&[index, flags], tables.as_flattened()].concat();
        let base = [index, self.ring_bases[index as usize]];
        self.tell(SET_VRING_NUM, &[index, ring.size.into()], &[])?;
        if self.flavour == Flavour::Qemu {
            self.tell(SET_VRING_BASE, &base, &[])?;
            self.tell(SET_VRING_ADDR, &addresses, &[])?;
        } else {
            self.tell(SET_VRING_ADDR, &addresses, &[])?;
            self.tell(SET_VRING_BASE, &base, &[])?;
            self.send_call(index, ring)?;
        }
        self.tell(SET_VRING_KICK, &wide(index.into()), &[ring.kick.as_raw_fd()])
    }

    fn send_call(&self, index: u32, ring: &Ring) -> Result<()> {
        self.tell(SET_VRING_CALL, &wide(index.into()), &[ring.call.as_raw_fd()])
    }

    /// Enables or disables every ring. cloud-hypervisor pauses and resumes a VM with this alone.
    pub fn try_enable(&self, is_enabled: bool) -> Result<()> {
        for index in 0..self.rings.len() as u32 {
            self.tell(SET_VRING_ENABLE, &[index, is_enabled.into()], &[])?;
        }
        Ok(())
    }

    /// Stops the rings, and remembers where the device has left each.
    pub fn try_stop(&mut self) -> Result<()> {
        self.try_enable(false)?;
        for index in 0..self.rings.len() {
            let reply = self.ask(GET_VRING_BASE, &[index as u32, 0])?;
            let [_index, base] = words_of(&reply)[..] else {
                return Err(malformed_reply(GET_VRING_BASE));
            };
            self.ring_bases[index] = base;
        }
        Ok(())
    }

    /// Plays a reboot or a reload of the driver. The new rings lie where the old ones did.
    pub fn try_reset(&mut self) -> Result<()> {
        self.try_stop()?;
        if self.flavour == Flavour::Qemu {
            self.tell(RESET_DEVICE, &[], &[])?;
        }
        self.create_rings(self.rings.len())?;
        self.try_start()
    }
}

/// The words that describe a region of guest memory to the backend.
fn memory_region(start: u64, length: u64, file_offset: u64) -> Vec<u32> {
    [start, length, VMM_BASE + start, file_offset].map(wide).concat()
}

/// The start of the payload of `GET_CONFIG` and `SET_CONFIG`.
fn config_header(offset: u32, size: u32) -> Vec<u8> {
    let flags = 0;
    bytes_of(&[offset, size, flags])
}

fn malformed_reply(request: u32) -> Error {
    Error::Protocol(format!("its reply to request {request} is malformed"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(1);

    /// Connects to a backend that has sent `replies` in advance, and then says nothing.
    fn connect(replies: &[u32]) -> (Result<Frontend>, UnixStream) {
        let (socket, mut backend) = UnixStream::pair().unwrap();
        backend.write_all(&bytes_of(replies)).unwrap();
        (Frontend::try_new(socket, Flavour::Plain, 1, TIMEOUT), backend)
    }

    fn reply(request: u32, value: u64) -> Vec<u32> {
        [&[request, VERSION | REPLY, 8][..], &wide(value)].concat()
    }

    #[test]
    fn a_backend_that_stalls_or_ends_is_an_error() {
        assert!(matches!(connect(&[]).0, Err(Error::Timeout(TIMEOUT))));

        let greeting = [reply(GET_FEATURES, 0), reply(GET_PROTOCOL_FEATURES, PROTOCOL_F_REPLY_ACK)];
        let (vmm, backend) = connect(&greeting.concat());
        let mut vmm = vmm.unwrap();
        assert!(matches!(vmm.try_next_event(0), Err(Error::Timeout(TIMEOUT))));
        drop(backend);
        assert!(matches!(vmm.try_next_event(0), Err(Error::HungUp)));
        assert!(matches!(vmm.try_start(), Err(Error::HungUp)));
    }

    #[test]
    fn a_malformed_reply_is_an_error() {
        for replies in [
            reply(SET_OWNER, 0),
            vec![GET_FEATURES, VERSION | REPLY, 0],
            vec![GET_FEATURES, VERSION | REPLY, u32::MAX],
            [reply(GET_FEATURES, 0), reply(GET_PROTOCOL_FEATURES, 0)].concat(),
        ] {
            assert!(matches!(connect(&replies).0, Err(Error::Protocol(_))), "{replies:x?}");
        }
    }
}
