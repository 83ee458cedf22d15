//! A device in this process, and the least of a virtio-pci driver.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use virtgpud_base::sync::{VitalThreads, lock};
use virtgpud_ipc::device::{Options, WindowFeed};
use virtgpud_ipc::renderer::{RenderOptions, Target, VulkanChoice};
use virtgpud_memory::Memory;
use virtgpud_screen::Size;
use vm_memory::{ByteValued, Bytes, GuestAddress, GuestMemoryMmap, GuestRegionMmap};

use crate::gpu;
use crate::gpu::Gpu;
use crate::transport::vfio_user::Function;

pub const MAX_MEMORY: u64 = 4 << 20;
pub const BAR: u32 = 4;
/// Memory is three regions of this size in a row. The first has the rings and their buffers.
pub const REGION: u64 = 128 << 10;
pub const QUEUE_SIZE: u16 = 16;
/// Each queue has this much, with its three parts at these offsets.
pub const QUEUE: u64 = 0x400;
pub const AVAILABLE: u64 = 0x100;
pub const USED: u64 = 0x200;
const REQUEST: u64 = 0x1000;
const REPLY: u64 = 0x8000;
const DEADLINE: Duration = Duration::from_secs(60);

static TWO_D: LazyLock<Mutex<Rig>> = LazyLock::new(|| Rig::new(None));
static THREE_D: LazyLock<Mutex<Rig>> = LazyLock::new(|| Rig::new(Some(Target::Software)));

pub struct Rig {
    pub gpu: Arc<Gpu>,
    pub function: Arc<Function<Gpu>>,
    pub regions: [Arc<GuestRegionMmap>; 3],
    /// Always whole, whatever the device is given.
    pub memory: Memory,
    offered: [u16; 2],
}

pub fn start_gpu(target: Option<Target>) -> Arc<Gpu> {
    let options = Options {
        max_memory: MAX_MEMORY,
        renderer_timeout: DEADLINE,
        heads: 2,
        resolutions: vec![Size::new(128, 96); 2],
        exact_mode: false,
        refresh_rate: 1000,
        snapshots: true,
        is_vga_class: false,
        window: WindowFeed::Pixels,
    };
    let (reason, vulkan) = (String::new(), VulkanChoice::Off("".into()));
    let renderer = RenderOptions { target, reason, is_optional: false, vulkan };
    gpu::start(options, renderer, super::peers::supervisor(), &VitalThreads::default()).unwrap()
}

/// Returns once the gpu thread has done a whole round that began after this call.
pub fn settle(gpu: &Gpu) {
    gpu.drain(0);
    gpu.drain(1);
}

impl Rig {
    fn new(target: Option<Target>) -> Mutex<Self> {
        let region = |index| {
            let start = GuestAddress(index * REGION);
            Arc::new(GuestRegionMmap::from_range(start, REGION as usize, None).unwrap())
        };
        let (gpu, regions) = (start_gpu(target), [0, 1, 2].map(region));
        let memory = Arc::new(GuestMemoryMmap::from_arc_regions(regions.to_vec()).unwrap());
        let function = Function::of_gpu(gpu.clone(), false);
        function.connect();
        Mutex::new(Self { gpu, function, regions, memory, offered: [0; 2] })
    }

    /// An empty device with a running driver.
    pub fn take(wants_3d: bool) -> MutexGuard<'static, Self> {
        let mut rig = lock(if wants_3d { &THREE_D } else { &TWO_D });
        rig.restart(u32::MAX);
        rig
    }

    /// Resets the device, checks that it is empty, and starts it with those of `features` that it has.
    pub fn restart(&mut self, features: u32) {
        self.function.reset();
        self.function.change_memory(|_| Ok(self.memory.clone())).unwrap();
        self.memory.write_slice(&[0; 2 * QUEUE as usize], GuestAddress(0)).unwrap();
        self.offered = [0; 2];
        let write = |offset, data: &[u8]| self.function.write(BAR, offset, data);
        for (page, word) in [(0u32, self.gpu.offered_features() as u32 & features), (1, 1)] {
            write(0x08, page.as_slice());
            write(0x0c, word.as_slice());
        }
        for queue in 0..2u16 {
            write(0x16, queue.as_slice());
            write(0x18, QUEUE_SIZE.as_slice());
            for (register, part) in [(0x20, 0), (0x28, AVAILABLE), (0x30, USED)] {
                write(register, (u64::from(queue) * QUEUE + part).as_slice());
            }
            write(0x1c, 1u16.as_slice());
        }
        write(0x14, &[15]);
        settle(&self.gpu);
        let stats = self.gpu.stats();
        assert_eq!((stats.resources, stats.contexts, stats.memory_bytes), (0, 0, 0));
    }

    /// A VMM restores while the rings are stopped, so no reset can come before the device has seen them run.
    pub fn restore(&self, state: &[u8]) -> bool {
        let is_accepted = self.gpu.restore(state).is_ok();
        settle(&self.gpu);
        is_accepted
    }

    /// What can be saved can be restored, and is the same then.
    pub fn check_snapshot(&self) {
        if let Ok(state) = self.gpu.save() {
            assert!(self.restore(&state) && self.gpu.save().unwrap() == state);
        }
    }

    pub fn put<T: ByteValued>(&self, address: u64, value: T) {
        self.memory.write_obj(value, GuestAddress(address)).unwrap();
    }

    fn get<T: ByteValued>(&self, address: u64) -> T {
        self.memory.read_obj(GuestAddress(address)).unwrap()
    }

    /// Returns the reply's header.
    pub fn ask(&mut self, queue: usize, request: &[u32]) -> [u32; 6] {
        let (base, index) = (queue as u64 * QUEUE, self.offered[queue].wrapping_add(1));
        self.memory.write_slice(bytemuck::cast_slice(request), GuestAddress(REQUEST)).unwrap();
        self.put(base, [REQUEST as u32, 0, size_of_val(request) as u32, 1 | 1 << 16]);
        self.put(base + 16, [REPLY as u32, 0, 4096, 2]);
        self.put(base + AVAILABLE + 2, index);
        self.offered[queue] = index;
        let start = Instant::now();
        while self.get::<u16>(base + USED + 2) != index {
            assert!(start.elapsed() < DEADLINE, "there is no reply to {request:x?}");
            self.gpu.drain(queue);
        }
        self.get(REPLY)
    }

    /// Whatever went before, the next driver must find a working device.
    pub fn check_recovery(&mut self) {
        self.restart(u32::MAX);
        assert_eq!(self.ask(0, &[0x101, 0, 0, 0, 0, 0, 1, 2, 8, 8])[0], 0x1100);
    }
}
