//! The VMM's side of vhost-user, in the order in which real ones send it.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use vmm_sys_util::sock_ctrl_msg::ScmSocket;

use super::memory::{REGIONS, Ram, VMM_BASE};
use super::ring::{self, Ring};
use super::{bytes_of, wide, words_of};
use crate::support::DEADLINE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// Passes the device's features on, sends RESET_DEVICE, and adds memory region by region.
    Qemu,
    /// Does none of that, and never sends a GPU socket.
    CloudHypervisor,
    /// The least that any backend understands, for measuring others.
    Plain,
}

const GET_FEATURES: u32 = 1;
const SET_FEATURES: u32 = 2;
const SET_OWNER: u32 = 3;
const SET_MEM_TABLE: u32 = 5;
const SET_VRING_NUM: u32 = 8;
const SET_VRING_ADDR: u32 = 9;
const SET_VRING_BASE: u32 = 10;
const GET_VRING_BASE: u32 = 11;
const SET_VRING_KICK: u32 = 12;
const SET_VRING_CALL: u32 = 13;
const GET_PROTOCOL_FEATURES: u32 = 15;
const SET_PROTOCOL_FEATURES: u32 = 16;
const SET_VRING_ENABLE: u32 = 18;
const SET_BACKEND_REQ_FD: u32 = 21;
const GET_CONFIG: u32 = 24;
const SET_CONFIG: u32 = 25;
const GPU_SET_SOCKET: u32 = 33;
const RESET_DEVICE: u32 = 34;
const ADD_MEM_REG: u32 = 37;
const REM_MEM_REG: u32 = 38;
const SET_DEVICE_STATE_FD: u32 = 42;
const CHECK_DEVICE_STATE: u32 = 43;
const GET_SHMEM_CONFIG: u32 = 44;
const BACKEND_REQ: u32 = 1 << 5;
const DEVICE_FEATURES: u64 = 0xff_ffff;

pub struct Frontend {
    socket: UnixStream,
    pub flavour: Flavour,
    pub offered_features: u64,
    pub ram: Ram,
    pub rings: Vec<Ring>,
    /// The channel on which the backend asks things of us.
    pub requests: Option<UnixStream>,
    protocol_features: u32,
    bases: Vec<u32>,
    has_memory: bool,
}

impl Frontend {
    pub fn new(socket: UnixStream, flavour: Flavour) -> Self {
        Self::with_rings(socket, flavour, 2)
    }

    pub fn with_rings(socket: UnixStream, flavour: Flavour, count: usize) -> Self {
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let ram = Ram::new();
        let rings = (0..count as u64).map(|index| Ring::new(&ram, index)).collect();
        let mut vmm = Self {
            socket,
            flavour,
            offered_features: 0,
            ram,
            rings,
            requests: None,
            protocol_features: 0,
            bases: vec![0; count],
            has_memory: false,
        };
        vmm.send(SET_OWNER, 0, &[], &[]);
        vmm.offered_features = u64::from_le_bytes(vmm.ask(GET_FEATURES, &[]).try_into().unwrap());
        // MQ, REPLY_ACK, BACKEND_REQ, CONFIG and CONFIGURE_MEM_SLOTS; for QEMU also RESET_DEVICE.
        let wanted =
            1 | 1 << 3 | BACKEND_REQ | 1 << 9 | 1 << 15 | u32::from(flavour == Flavour::Qemu) << 13;
        let wanted = if flavour == Flavour::Plain { 1 << 3 } else { wanted };
        let offered = words_of(&vmm.ask(GET_PROTOCOL_FEATURES, &[]))[0];
        let wanted = wanted & (offered | !BACKEND_REQ);
        assert_eq!(offered & wanted, wanted);
        vmm.protocol_features = wanted;
        vmm.send(SET_PROTOCOL_FEATURES, 0, &bytes_of(&[wanted, 0]), &[]);
        if flavour == Flavour::Qemu {
            vmm.send_request_channel();
            vmm.tell(RESET_DEVICE, &[], &[]);
        }
        vmm
    }

    fn send(&self, request: u32, flags: u32, payload: &[u8], fds: &[RawFd]) {
        let message = [&bytes_of(&[request, 1 | flags, payload.len() as u32]), payload].concat();
        assert_eq!(self.socket.send_with_fds(&[&message[..]], fds), Ok(message.len()));
    }

    fn receive(&self, request: u32) -> Vec<u8> {
        let mut header = [0; 12];
        (&self.socket)
            .read_exact(&mut header)
            .unwrap_or_else(|cause| panic!("no answer to request {request}: {cause}"));
        let header = words_of(&header);
        assert_eq!(header[0], request);
        let mut payload = vec![0; header[2] as usize];
        (&self.socket).read_exact(&mut payload).unwrap();
        payload
    }

    fn ask(&self, request: u32, payload: &[u8]) -> Vec<u8> {
        self.send(request, 0, payload, &[]);
        self.receive(request)
    }

    /// Sends a request, and waits for its acknowledgement.
    fn tell(&self, request: u32, payload: &[u32], fds: &[RawFd]) {
        self.send(request, 8, &bytes_of(payload), fds);
        assert_eq!(self.receive(request), [0; 8], "request {request} failed");
    }

    pub fn read_config(&self, offset: u32, size: u32) -> Vec<u8> {
        self.ask(GET_CONFIG, &[bytes_of(&[offset, size, 0]), vec![0; size as usize]].concat())
            .split_off(12)
    }

    pub fn write_config(&self, offset: u32, bytes: &[u8]) {
        self.send(
            SET_CONFIG,
            8,
            &[&bytes_of(&[offset, bytes.len() as u32, 0]), bytes].concat(),
            &[],
        );
        assert_eq!(self.receive(SET_CONFIG), [0; 8]);
    }

    /// Does what only QEMU's generic device does. Returns the size of the host-visible memory.
    pub fn offer_shared_memory(&self) -> u64 {
        self.tell(SET_PROTOCOL_FEATURES, &[self.protocol_features | 1 << 22, 0], &[]);
        let config = words_of(&self.ask(GET_SHMEM_CONFIG, &[]));
        assert_eq!([config[0], config[2], config[3]], [1, 0, 0], "one region, and not the first");
        u64::from(config[4]) | u64::from(config[5]) << 32
    }

    /// Takes the backend's next request, and acknowledges it with `status`.
    pub fn answer_request(&self, status: u32) -> (Vec<u32>, Option<std::fs::File>) {
        let mut socket = self.requests.as_ref().unwrap();
        let mut bytes = [0; 12 + 40];
        let (length, file) = socket.recv_with_fd(&mut bytes).unwrap();
        let words = words_of(&bytes[..length]);
        socket.write_all(&bytes_of(&[words[0], 5, 8, status, 0])).unwrap();
        (words, file)
    }

    /// Grants a request for a mapping, and acknowledges the config change that follows it.
    #[track_caller]
    pub fn answer_mapping(&self) {
        assert_eq!([(); 2].map(|()| self.answer_request(0).0[0]), [9, 2]);
    }

    /// Saves with `None`, and else restores. Returns what was saved, or `None` for a refusal.
    pub fn transfer_state(&self, state: Option<&[u8]>) -> Option<Vec<u8>> {
        self.tell(SET_PROTOCOL_FEATURES, &[self.protocol_features | 1 << 19, 0], &[]);
        let ((mut ours, theirs), mut saved) = (UnixStream::pair().unwrap(), Vec::new());
        self.send(
            SET_DEVICE_STATE_FD,
            0,
            &bytes_of(&[state.is_some().into(), 0]),
            &[theirs.as_raw_fd()],
        );
        assert_eq!(self.receive(SET_DEVICE_STATE_FD)[0], 0);
        drop(theirs);
        match state {
            Some(state) => ours.write_all(state).unwrap(),
            None => _ = ours.read_to_end(&mut saved).unwrap(),
        }
        drop(ours);
        (self.ask(CHECK_DEVICE_STATE, &[]) == [0; 8]).then_some(saved)
    }

    /// Takes the stopped guest to another backend, with its rings where they were.
    pub fn move_to(&mut self, socket: UnixStream) {
        let Self { socket, .. } = Self::new(socket, self.flavour);
        (self.socket, self.has_memory) = (socket, false);
    }

    pub fn offers_state(&self) -> bool {
        words_of(&self.ask(GET_PROTOCOL_FEATURES, &[]))[0] & 1 << 19 != 0
    }

    /// Returns our end of a new GPU socket.
    pub fn send_gpu_socket(&self) -> UnixStream {
        let (ours, theirs) = UnixStream::pair().unwrap();
        self.send(GPU_SET_SOCKET, 0, &[], &[theirs.as_raw_fd()]);
        self.ask(GET_FEATURES, &[]);
        ours
    }

    fn send_request_channel(&mut self) {
        if self.protocol_features & BACKEND_REQ == 0 {
            return;
        }
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(DEADLINE)).unwrap();
        self.tell(SET_BACKEND_REQ_FD, &[], &[theirs.as_raw_fd()]);
        self.requests = Some(ours);
    }

    fn send_memory(&mut self) {
        let regions = REGIONS
            .map(|(start, length)| [start, length, VMM_BASE + start, start].map(wide).concat());
        let fd = self.ram.file.as_raw_fd();
        if self.flavour != Flavour::Qemu {
            return self.tell(SET_MEM_TABLE, &[vec![2, 0], regions.concat()].concat(), &[fd, fd]);
        }
        for region in regions.map(|region| [vec![0, 0], region].concat()) {
            if self.has_memory {
                self.tell(REM_MEM_REG, &region, &[]);
            }
            self.tell(ADD_MEM_REG, &region, &[fd]);
        }
        self.has_memory = true;
    }

    /// Adds a region of guest memory that shows the start of the RAM's file once more.
    pub fn add_region(&self, start: u64, length: u64) {
        let region = [0, start, length, VMM_BASE + start, 0].map(wide).concat();
        self.tell(ADD_MEM_REG, &region, &[self.ram.file.as_raw_fd()]);
    }

    /// Moves the guest into another file while it runs, and spoils the old one.
    pub fn replace_memory(&mut self) {
        let copy = self.ram.duplicate();
        let old = std::mem::replace(&mut self.ram, copy);
        self.send_memory();
        old.file.set_len(0).and_then(|()| old.file.set_len(super::RAM_BYTES)).unwrap();
    }

    /// Starts the rings, or resumes them where `stop` left them.
    pub fn start(&mut self) {
        let is_qemu = self.flavour == Flavour::Qemu;
        self.tell(
            SET_FEATURES,
            &wide(self.offered_features & if is_qemu { !0 } else { !DEVICE_FEATURES }),
            &[],
        );
        self.send_memory();
        let rings = || (0..).zip(&self.rings);
        for (index, ring) in rings() {
            let addresses = [ring.descriptors, ring.used, ring.available, 0]
                .map(|address| wide(VMM_BASE + address));
            let address =
                || self.tell(SET_VRING_ADDR, &[vec![index, 0], addresses.concat()].concat(), &[]);
            let base = || self.tell(SET_VRING_BASE, &[index, self.bases[index as usize]], &[]);
            self.tell(SET_VRING_NUM, &[index, ring::SIZE.into()], &[]);
            if is_qemu {
                base();
                address();
            } else {
                address();
                base();
                self.tell(SET_VRING_CALL, &[index, 0], &[ring.call.as_raw_fd()]);
            }
            self.tell(SET_VRING_KICK, &[index, 0], &[ring.kick.as_raw_fd()]);
        }
        self.enable(true);
        if is_qemu {
            rings().for_each(|(index, ring)| {
                self.tell(SET_VRING_CALL, &[index, 0], &[ring.call.as_raw_fd()])
            });
        } else if self.flavour == Flavour::CloudHypervisor {
            self.send_request_channel();
        }
    }

    /// Alone, this is how cloud-hypervisor pauses and resumes.
    pub fn enable(&self, enabled: bool) {
        for index in 0..self.rings.len() as u32 {
            self.tell(SET_VRING_ENABLE, &[index, enabled.into()], &[]);
        }
    }

    pub fn stop(&mut self) {
        self.enable(false);
        let base = |index| words_of(&self.ask(GET_VRING_BASE, &bytes_of(&[index, 0])))[1];
        self.bases = (0..self.rings.len() as u32).map(base).collect();
    }

    /// A reboot or a driver reload. The new rings lie where the old ones did.
    pub fn reset(&mut self) {
        self.stop();
        if self.flavour == Flavour::Qemu {
            self.tell(RESET_DEVICE, &[], &[]);
        }
        self.bases.fill(0);
        self.rings =
            (0..self.rings.len() as u64).map(|index| Ring::new(&self.ram, index)).collect();
        self.start();
    }
}
