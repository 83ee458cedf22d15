//! The VM that the checks run in: a scripted VMM, and a driver for its control queue.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use virtgpud_memory::Mapping;
use virtgpud_screen::{Image, Size};
use virtgpud_test_vmm::command::{self, Command, REPLY_ROOM, Rect, Reply};
use virtgpud_test_vmm::pci::PciVm;
use virtgpud_test_vmm::vhost_user::{MapRequest, PROTOCOL_F_SHMEM};
use virtgpud_test_vmm::virtio_gpu::CONTROL_QUEUE;
use virtgpud_test_vmm::{Event, Flavour, Frontend, Ram, bytes_of, words_of};

use crate::limits::SELFTEST_DEADLINE;

/// The control queue and the cursor queue.
const QUEUES: usize = 2;
/// Each resource id has this much room for its blob in the host-visible memory.
const BLOB_ROOM: u64 = 1 << 20;

/// A guest whose GPU is the backend under test.
pub struct Guest {
    vmm: Vmm,
    last_id: u32,
}

enum Vmm {
    VhostUser {
        frontend: Box<Frontend>,
        /// What the backend has last asked the VMM to map.
        last_map: Option<MapRequest>,
    },
    VfioUser(Box<PciVm>),
}

impl Vmm {
    fn ram(&mut self) -> &mut Ram {
        match self {
            Self::VhostUser { frontend, .. } => &mut frontend.ram,
            Self::VfioUser(vm) => &mut vm.ram,
        }
    }

    fn send(&mut self, command: Command) -> Result<()> {
        match self {
            Self::VhostUser { frontend, .. } => {
                let ring = &mut frontend.rings[CONTROL_QUEUE];
                ring.try_offer(&frontend.ram, &bytes_of(&command.0), usize::MAX, REPLY_ROOM)?;
            }
            Self::VfioUser(vm) => vm.try_send(command)?,
        }
        Ok(())
    }

    fn next_reply(&mut self) -> Result<Vec<u8>> {
        match self {
            Self::VhostUser { frontend, last_map } => loop {
                match frontend.try_next_event(CONTROL_QUEUE)? {
                    Event::Reply(bytes) => return Ok(bytes),
                    Event::Request(request) => {
                        if let Some(map) = request.into_map_request() {
                            *last_map = Some(map);
                        }
                    }
                }
            },
            Self::VfioUser(vm) => Ok(vm.ring.try_take(&vm.ram)?),
        }
    }
}

/// The part of a file that the VMM shows its guest as a host blob.
pub struct BlobFile {
    pub file: Arc<File>,
    pub offset: u64,
    length: u64,
}

impl BlobFile {
    /// Maps the blob into this process, as a VMM would map it into its guest.
    pub fn map(&self) -> Result<Mapping> {
        Mapping::of_file(&self.file, self.offset, self.length)
            .context("the driver exports memory that a VMM cannot map")
    }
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
    pub fn connect_vhost_user(socket: &Path) -> Result<Self> {
        let socket = UnixStream::connect(socket)?;
        let mut vmm = Frontend::try_new(socket, Flavour::Qemu, QUEUES, SELFTEST_DEADLINE)?;
        if vmm.try_offers(PROTOCOL_F_SHMEM)? {
            vmm.try_offer_shared_memory()?;
        }
        vmm.try_start()?;
        Ok(Self { vmm: Vmm::VhostUser { frontend: Box::new(vmm), last_map: None }, last_id: 0 })
    }

    /// Connects to a backend's vfio-user socket, and starts the GPU.
    pub fn connect_vfio_user(socket: &Path) -> Result<Self> {
        let mut vm = PciVm::try_connect(socket, SELFTEST_DEADLINE)?;
        vm.try_start()?;
        Ok(Self { vmm: Vmm::VfioUser(Box::new(vm)), last_id: 0 })
    }

    /// Gives the backend a socket for a window, and returns the window's end.
    pub fn send_gpu_socket(&self) -> Result<UnixStream> {
        match &self.vmm {
            Vmm::VhostUser { frontend, .. } => Ok(frontend.try_send_gpu_socket()?),
            Vmm::VfioUser(_) => bail!("vfio-user has no window"),
        }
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
        for command in commands {
            self.vmm.send(command)?;
            count += 1;
        }
        let mut replies = Vec::new();
        for _ in 0..count {
            replies.push(Reply::parse(self.vmm.next_reply()?)?);
        }
        if let Some(refusal) = replies.iter().find(|reply| reply.is_error()) {
            bail!("the device has refused a command with {:#x}", refusal.code);
        }
        Ok(replies)
    }

    /// Writes a picture into fresh guest memory.
    pub fn store(&mut self, picture: &Image) -> Result<Backing> {
        let bytes: &[u8] = bytemuck::cast_slice(&picture.pixels);
        let address = self.vmm.ram().allocate(bytes.len() as u64);
        self.vmm.ram().try_write(address, bytes)?;
        Ok(Backing { address, size: picture.size })
    }

    /// Reads the picture that a backing holds now.
    pub fn load(&mut self, Backing { address, size }: Backing) -> Result<Image> {
        let bytes = self.vmm.ram().try_read(address, size.area() * 4)?;
        Ok(Image { size, pixels: words_of(&bytes) })
    }

    /// Maps a host blob of this many `bytes`, and returns the memory that the VMM has there.
    pub fn map(&mut self, resource: u32, bytes: u32) -> Result<BlobFile> {
        let place = u64::from(resource) * BLOB_ROOM;
        self.run([command::map_blob(resource, place)])?;
        match &mut self.vmm {
            Vmm::VhostUser { last_map, .. } => {
                let MapRequest { file, offset, length } =
                    last_map.take().context("the backend has sent no memory")?;
                Ok(BlobFile { file: Arc::new(file), offset, length })
            }
            Vmm::VfioUser(vm) => {
                let (file, start) = vm.try_shared_memory()?;
                Ok(BlobFile { file, offset: start + place, length: bytes.into() })
            }
        }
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
