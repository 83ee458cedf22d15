//! A VMM with a guest's memory and its control queue.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use vhost::vhost_user::message::{FrontendReq, VhostUserHeaderFlag, VhostUserMMap};
use vhost::vhost_user::{
    Frontend, FrontendReqHandler, VhostUserFrontend, VhostUserFrontendReqHandlerMut,
    VhostUserProtocolFeatures as Protocol,
};
use vhost::{VhostBackend, VhostUserMemoryRegionInfo};
use virtgpud_base::sync::lock;
use virtgpud_memory::Mapping;
use virtgpud_screen::{Image, Size};
use virtio_bindings::virtio_gpu::virtio_gpu_ctrl_type_VIRTIO_GPU_RESP_ERR_UNSPEC as FIRST_ERROR;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;
use vm_memory::{Bytes, FileOffset, GuestAddress, GuestMemoryMmap, GuestRegionMmap};
use vmm_sys_util::poll::PollContext;
use vmm_sys_util::sock_ctrl_msg::ScmSocket;

use super::command::{self, Command};
use super::ring::{self, Reply, Ring};
use crate::limits::SELFTEST_DEADLINE;

/// Each id has this much room for a backing, and as much in the host-visible memory.
const ROOM: u32 = 1 << 20;
const RAM_BYTES: u32 = 64 * ROOM;
const INTERRUPT: u32 = 0;
const REQUEST: u32 = 1;
const HANGUP: u32 = 2;

pub struct Vmm {
    socket: UnixStream,
    frontend: Frontend,
    ram: GuestMemoryMmap,
    control: Ring,
    requests: FrontendReqHandler<Mutex<LastMap>>,
    last_map: Arc<Mutex<LastMap>>,
    events: PollContext<u32>,
    last_id: u32,
}

/// The file that the backend has last asked us to map, with the offset and the length.
#[derive(Default)]
struct LastMap(Option<(File, u64, u64)>);

impl VhostUserFrontendReqHandlerMut for LastMap {
    fn shmem_map(&mut self, request: &VhostUserMMap, fd: &dyn AsRawFd) -> io::Result<u64> {
        let file = virtgpud_base::sys::duplicate(fd.as_raw_fd())?.into();
        self.0 = Some((file, request.fd_offset, request.len));
        Ok(0)
    }

    fn handle_config_change(&mut self) -> io::Result<u64> {
        Ok(0)
    }

    fn shmem_unmap(&mut self, _: &VhostUserMMap) -> io::Result<u64> {
        Ok(0)
    }
}

impl Vmm {
    pub fn connect(path: &Path) -> Result<Self> {
        let socket = UnixStream::connect(path)?;
        let mut frontend = Frontend::from_stream(socket.try_clone()?, 2);
        frontend.set_owner()?;
        let features = frontend.get_features()? & !(1 << VIRTIO_RING_F_EVENT_IDX);
        let wanted = Protocol::REPLY_ACK | Protocol::BACKEND_REQ | Protocol::SHMEM;
        let protocol = frontend.get_protocol_features()? & wanted;
        frontend.set_protocol_features(protocol)?;
        frontend.set_hdr_flags(VhostUserHeaderFlag::NEED_REPLY);
        let last_map = Arc::<Mutex<LastMap>>::default();
        let mut requests = FrontendReqHandler::new(last_map.clone())?;
        requests.set_reply_ack_flag(true);
        frontend.set_backend_request_fd(&requests.get_tx_raw_fd())?;
        if protocol.contains(Protocol::SHMEM) {
            frontend.get_shmem_config()?;
        }
        frontend.set_features(features)?;

        let file = File::from(memfd_create("guest", MemfdFlags::CLOEXEC)?);
        file.set_len(RAM_BYTES.into())?;
        let file = Some(FileOffset::new(file, 0));
        let region = GuestRegionMmap::from_range(GuestAddress(0), RAM_BYTES as usize, file)?;
        let table = VhostUserMemoryRegionInfo::from_guest_region(&region)?;
        frontend.set_mem_table(&[table])?;
        let (control, cursor) = (Ring::new(0)?, Ring::new(ring::BYTES)?);
        for (index, ring) in [&control, &cursor].into_iter().enumerate() {
            frontend.set_vring_num(index, ring::SIZE)?;
            frontend.set_vring_base(index, 0)?;
            frontend.set_vring_addr(index, &ring.addresses(table.userspace_addr))?;
            frontend.set_vring_call(index, &ring.call)?;
            frontend.set_vring_kick(index, &ring.kick)?;
            frontend.set_vring_enable(index, true)?;
        }

        let events = PollContext::new()?;
        events.add(&control.call, INTERRUPT)?;
        events.add(&requests, REQUEST)?;
        events.add(&socket, HANGUP)?;
        let ram = GuestMemoryMmap::from_regions(vec![region])?;
        Ok(Self { socket, frontend, ram, control, requests, last_map, events, last_id: 0 })
    }

    /// Returns our end of a socket for a window. The crate has no call for this.
    pub fn send_gpu_socket(&self) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let (version, length) = (1, 0);
        let header = [FrontendReq::GPU_SET_SOCKET.into(), version, length];
        self.socket.send_with_fd(bytemuck::cast_slice::<u32, u8>(&header), theirs.as_raw_fd())?;
        self.frontend.get_features()?;
        Ok(ours)
    }

    /// For a resource or a context.
    pub fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    /// Sends all of them at once, and returns the replies in the order in which they come.
    pub fn run(&mut self, commands: impl IntoIterator<Item = Command>) -> Result<Vec<Reply>> {
        let mut count = 0;
        for Command(words) in commands {
            self.control.send(&self.ram, bytemuck::cast_slice(&words))?;
            count += 1;
        }
        let replies = (0..count).map(|_| self.receive()).collect::<Result<Vec<_>>>()?;
        match replies.iter().find(|[kind, ..]| *kind >= FIRST_ERROR) {
            Some([kind, ..]) => bail!("the device has refused a command with {kind:#x}"),
            None => Ok(replies),
        }
    }

    fn receive(&mut self) -> Result<Reply> {
        loop {
            if let Some(reply) = self.control.receive(&self.ram)? {
                return Ok(reply);
            }
            let events = self.events.wait_timeout(SELFTEST_DEADLINE)?;
            match events.iter().next().map(|event| event.token()) {
                Some(INTERRUPT) => drop(self.control.call.read()?),
                Some(REQUEST) => drop(self.requests.handle_request()?),
                Some(_) => bail!("the backend has hung up"),
                None => bail!("the device has not answered in {SELFTEST_DEADLINE:?}"),
            }
        }
    }

    /// Writes a picture into guest memory, and returns the command that makes it the backing.
    pub fn back(&self, resource: u32, picture: &Image) -> Result<Command> {
        let (address, bytes) = (resource * ROOM, bytemuck::cast_slice(&picture.pixels));
        ensure!(bytes.len() <= ROOM as usize);
        self.ram.write_slice(bytes, GuestAddress(address.into()))?;
        Ok(command::attach_backing(resource, address, picture.size))
    }

    pub fn read_backing(&self, resource: u32, size: Size) -> Result<Image> {
        let (mut pixels, address) = (vec![0; size.area()], GuestAddress((resource * ROOM).into()));
        self.ram.read_slice(bytemuck::cast_slice_mut(&mut pixels), address)?;
        Ok(Image { size, pixels })
    }

    /// Maps a host blob, as a VMM would into its guest.
    pub fn map(&mut self, resource: u32) -> Result<Mapping> {
        self.run([command::map_blob(resource, resource * ROOM)])?;
        let request = lock(&self.last_map).0.take();
        let (file, offset, length) = request.context("the backend has sent no memory")?;
        Mapping::of_file(&Arc::new(file), offset, length)
            .context("the driver exports memory that a VMM cannot map")
    }
}
