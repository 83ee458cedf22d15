//! A GPU in this process, with a driver that the fuzz targets control.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Instant;

use virtgpud_base::sync::lock;
use virtgpud_ipc::renderer::Target;
use virtgpud_memory::Memory;
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use vm_memory::{ByteValued, Bytes, GuestAddress, GuestMemoryMmap, GuestRegionMmap};

use crate::gpu::Gpu;
use crate::gpu::spec::{CMD_RESOURCE_CREATE_2D, FORMAT_B8G8R8X8, RESP_OK_NODATA};
use crate::testing::driver::{GuestRing, REPLY, RING_BYTES, start_pci_driver};
use crate::testing::gpu::{CONTROL_QUEUE, CURSOR_QUEUE, DEADLINE, start_gpu};
use crate::transport::vfio_user::{Function, VfioUserGpu};
use crate::virtio::VirtioDevice;

/// Guest memory is three regions of this size in a row. The first has the rings and their buffers.
pub const REGION_BYTES: u64 = 128 << 10;
/// The room that each command has for its reply.
const REPLY_BYTES: u32 = 4096;

// Starting a gpu thread for each input would be slow, so all inputs share these.
static TWO_D: LazyLock<Mutex<Rig>> = LazyLock::new(|| Mutex::new(Rig::new(None)));
static THREE_D: LazyLock<Mutex<Rig>> =
    LazyLock::new(|| Mutex::new(Rig::new(Some(Target::Software))));

/// A GPU behind its PCI function, and the guest's memory.
pub struct Rig {
    pub gpu: Arc<Gpu>,
    pub transport: Arc<VfioUserGpu>,
    pub regions: [Arc<GuestRegionMmap>; 3],
    /// All three regions, even while the device has been given fewer.
    pub memory: Memory,
}

/// The header of a command, `virtio_gpu_ctrl_hdr`, with no fence and no context.
pub fn header(command: u32) -> [u32; 6] {
    [command, 0, 0, 0, 0, 0]
}

impl Rig {
    fn new(target: Option<Target>) -> Self {
        let region = |index| {
            let start = GuestAddress(index * REGION_BYTES);
            Arc::new(GuestRegionMmap::from_range(start, REGION_BYTES as usize, None).unwrap())
        };
        let regions = [0, 1, 2].map(region);
        let memory = Arc::new(GuestMemoryMmap::from_arc_regions(regions.to_vec()).unwrap());
        let gpu = start_gpu(target);
        let transport = VfioUserGpu::new(gpu.clone(), false);
        transport.function().connect();
        Self { gpu, transport, regions, memory }
    }

    /// Locks one of the two rigs, and leaves its device empty, with a running driver.
    pub fn take(wants_3d: bool) -> MutexGuard<'static, Self> {
        let rig = lock(if wants_3d { &THREE_D } else { &TWO_D });
        rig.restart(u32::MAX);
        rig
    }

    pub fn function(&self) -> &Function {
        self.transport.function()
    }

    /// Resets the device, starts it with those of the 32 low `features` that it has, and checks
    /// that it is empty.
    pub fn restart(&self, features: u32) {
        self.function().reset();
        self.function().change_memory(|_| Ok(self.memory.clone())).unwrap();
        self.memory.write_slice(&[0; 2 * RING_BYTES as usize], GuestAddress(0)).unwrap();
        let features = self.gpu.features() & u64::from(features) | 1 << VIRTIO_F_VERSION_1;
        start_pci_driver(self.function(), features, self.gpu.num_queues());
        self.settle();
        let stats = self.gpu.stats();
        assert_eq!((stats.resources, stats.contexts, stats.memory_bytes), (0, 0, 0));
    }

    /// Waits until the gpu thread has done a whole round that began after this call.
    pub fn settle(&self) {
        self.gpu.drain(CONTROL_QUEUE);
        self.gpu.drain(CURSOR_QUEUE);
    }

    /// Restores saved state, and returns whether the device has accepted it.
    pub fn restore(&self, state: &[u8]) -> bool {
        let is_accepted = self.gpu.restore(state).is_ok();
        // A VMM restores while the rings are stopped, so the device sees them run before any reset.
        self.settle();
        is_accepted
    }

    /// Checks that the state, if it can be saved, can be restored and is then the same.
    pub fn check_snapshot(&self) {
        if let Ok(state) = self.gpu.save() {
            assert!(self.restore(&state));
            assert!(self.gpu.save().unwrap() == state);
        }
    }

    /// Writes `value` to guest memory.
    pub fn put<T: ByteValued>(&self, address: u64, value: T) {
        self.memory.write_obj(value, GuestAddress(address)).unwrap();
    }

    /// Sends a command, and returns the header of its reply.
    pub fn ask(&self, queue: usize, request: &[u32]) -> [u32; 6] {
        let ring = GuestRing::of_queue(queue);
        let bytes = bytemuck::cast_slice(request);
        let offered = ring.offer(&self.memory, bytes, bytes.len() as u32, REPLY_BYTES);
        let start = Instant::now();
        while ring.used_idx(&self.memory) != offered {
            assert!(start.elapsed() < DEADLINE, "there is no reply to {request:x?}");
            self.gpu.drain(queue);
        }
        self.memory.read_obj(GuestAddress(REPLY)).unwrap()
    }

    /// Checks that, whatever went before, the next driver finds a working device.
    pub fn check_recovery(&self) {
        self.restart(u32::MAX);
        let create = [&header(CMD_RESOURCE_CREATE_2D)[..], &[1, FORMAT_B8G8R8X8, 8, 8]].concat();
        assert_eq!(self.ask(CONTROL_QUEUE, &create)[0], RESP_OK_NODATA);
    }
}
