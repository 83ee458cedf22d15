//! The VM that the checks run in: a scripted VMM, and a driver for its control queue.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use virtgpud_memory::Mapping;
use virtgpud_screen::{Image, Size};
use virtgpud_test_vmm::command::{self, Command, REPLY_ROOM, Rect, Reply};
use virtgpud_test_vmm::vhost_user::{MapRequest, PROTOCOL_F_SHMEM};
use virtgpud_test_vmm::virtio_gpu::CONTROL_QUEUE;
use virtgpud_test_vmm::{Event, Flavour, Frontend, bytes_of, words_of};

use crate::limits::SELFTEST_DEADLINE;

/// The control queue and the cursor queue.
const QUEUES: usize = 2;
/// Each resource id has this much room for its blob in the host-visible memory.
const BLOB_ROOM: u64 = 1 << 20;

/// A guest whose GPU is the backend under test.
pub struct Guest {
    vmm: Frontend,
    /// What the backend has last asked the VMM to map.
    last_map: Option<MapRequest>,
    last_id: u32,
}

/// A picture's place in guest memory.
#[derive(Clone, Copy)]
pub struct Backing {
    address: u64,
    size: Size,
}

impl Backing {
    /// The command that makes this memory the backing of `resource`.
    pub fn attach_to(self, resource: u32) -> Command {
        command::attach_backing(resource, &[(self.address, self.size.area() as u32 * 4)])
    }
}

impl Guest {
    /// Connects to a backend's vhost-user socket as QEMU's generic device does, and starts the GPU.
    pub fn connect(socket: &Path) -> Result<Self> {
        let socket = UnixStream::connect(socket)?;
        let mut vmm = Frontend::try_new(socket, Flavour::Qemu, QUEUES, SELFTEST_DEADLINE)?;
        if vmm.try_offers(PROTOCOL_F_SHMEM)? {
            vmm.try_offer_shared_memory()?;
        }
        vmm.try_start()?;
        Ok(Self { vmm, last_map: None, last_id: 0 })
    }

    /// Gives the backend a socket for a window, and returns the window's end.
    pub fn send_gpu_socket(&self) -> Result<UnixStream> {
        Ok(self.vmm.try_send_gpu_socket()?)
    }

    /// Returns an id that no resource or context has had.
    pub fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    /// Sends all `commands` at once, and fails if the device refuses one.
    ///
    /// Returns the replies in the order in which they have come.
    pub fn run(&mut self, commands: impl IntoIterator<Item = Command>) -> Result<Vec<Reply>> {
        let mut count = 0;
        for Command(words) in commands {
            let ring = &mut self.vmm.rings[CONTROL_QUEUE];
            ring.try_offer(&self.vmm.ram, &bytes_of(&words), usize::MAX, REPLY_ROOM)?;
            count += 1;
        }
        let mut replies = Vec::new();
        while replies.len() < count {
            match self.vmm.try_next_event(CONTROL_QUEUE)? {
                Event::Reply(bytes) => replies.push(Reply::parse(bytes)?),
                Event::Request(request) => {
                    if let Some(map) = request.into_map_request() {
                        self.last_map = Some(map);
                    }
                }
            }
        }
        if let Some(refusal) = replies.iter().find(|reply| reply.is_error()) {
            bail!("the device has refused a command with {:#x}", refusal.code);
        }
        Ok(replies)
    }

    /// Writes a picture into fresh guest memory.
    pub fn store(&mut self, picture: &Image) -> Result<Backing> {
        let bytes: &[u8] = bytemuck::cast_slice(&picture.pixels);
        let address = self.vmm.ram.allocate(bytes.len() as u64);
        self.vmm.ram.try_write(address, bytes)?;
        Ok(Backing { address, size: picture.size })
    }

    /// Reads the picture that a backing holds now.
    pub fn load(&self, Backing { address, size }: Backing) -> Result<Image> {
        let bytes = self.vmm.ram.try_read(address, size.area() * 4)?;
        Ok(Image { size, pixels: words_of(&bytes) })
    }

    /// Maps a host blob into this process, as a VMM would map it into its guest.
    pub fn map(&mut self, resource: u32) -> Result<Mapping> {
        self.run([command::map_blob(resource, u64::from(resource) * BLOB_ROOM)])?;
        let MapRequest { file, offset, length } =
            self.last_map.take().context("the backend has sent no memory")?;
        Mapping::of_file(&Arc::new(file), offset, length)
            .context("the driver exports memory that a VMM cannot map")
    }
}

/// The rectangle that covers a resource of this size.
pub fn whole(size: Size) -> Rect {
    [0, 0, size.width, size.height]
}

/// The commands that show a whole resource on head 0.
pub fn flip(resource: u32, size: Size) -> [Command; 2] {
    [command::set_scanout(0, resource, whole(size)), command::flush(resource, whole(size))]
}
