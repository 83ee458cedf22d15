//! Every device over each transport, whichever the program serves it over.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{MemfdFlags, memfd_create};
use vfio_bindings::bindings::vfio::VFIO_PCI_CONFIG_REGION_INDEX;
use vhost::vhost_user::message::{VhostUserConfigFlags, VhostUserVirtioFeatures};
use vhost::vhost_user::{Frontend, VhostUserFrontend};
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use virtgpud_base::sync::block_on;
use virtgpud_ipc::Endpoint;
use virtgpud_ipc::device::AGENT_PORT_NAME;
use virtgpud_ipc::evdev::{Event, KEY_ENTER, Kind};
use virtgpud_ipc::input::{Inbox, Report};
use virtgpud_memory::Memory;
use virtgpud_test_vmm::{Ring, RingLayout};
use virtio_bindings::virtio_config::VIRTIO_F_RING_RESET;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;
use vm_memory::{FileOffset, GuestAddress, GuestMemoryMmap};
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

use super::vfio_user::Function;
use super::vfio_user::layout::{DEVICE_CFG, NOTIFY_CFG, NOTIFY_OFF_MULTIPLIER, VIRTIO_BAR};
use super::vhost_user::{Server, VmmSource};
use crate::agent_port::AgentPort;
use crate::gpu::spec::{CMD_GET_DISPLAY_INFO, RESP_OK_DISPLAY_INFO};
use crate::input::VirtioInput;
use crate::sound::{R_PCM_INFO, R_PCM_RELEASE, S_OK, VirtioSound};
use crate::testing::driver::{QUEUE_SIZE, new_ring, ring_layout, start_pci_driver};
use crate::testing::gpu::{CONTROL_QUEUE, DEADLINE, HEADS, MODE, start_gpu};
use crate::testing::peers;
use crate::virtio::{UNSHARED_MEMORY, VirtioDevice};

const MEMORY_BYTES: usize = 64 << 10;
/// The offered features that the guest declines. Without EVENT_IDX it is interrupted at each reply.
const DECLINED_FEATURES: u64 = 1 << VIRTIO_RING_F_EVENT_IDX | 1 << VIRTIO_F_RING_RESET;

/// What a guest can do to a device through its VMM.
trait Vmm {
    fn read_config(&mut self, offset: u32, size: u32) -> Vec<u8>;
    fn write_config(&mut self, offset: u32, bytes: &[u8]);
    fn kick(&self, queue: usize);
}

struct VfioUserVmm {
    function: Function,
}

impl Vmm for VfioUserVmm {
    fn read_config(&mut self, offset: u32, size: u32) -> Vec<u8> {
        let mut bytes = vec![0; size as usize];
        self.function.read(VIRTIO_BAR.index, DEVICE_CFG.start + u64::from(offset), &mut bytes);
        bytes
    }

    fn write_config(&mut self, offset: u32, bytes: &[u8]) {
        self.function.write(VIRTIO_BAR.index, DEVICE_CFG.start + u64::from(offset), bytes);
    }

    fn kick(&self, queue: usize) {
        let doorbell = NOTIFY_CFG.start + queue as u64 * NOTIFY_OFF_MULTIPLIER;
        self.function.write(VIRTIO_BAR.index, doorbell, &(queue as u16).to_le_bytes());
    }
}

struct VhostUserVmm {
    frontend: Frontend,
    kicks: Vec<EventFd>,
}

impl Vmm for VhostUserVmm {
    fn read_config(&mut self, offset: u32, size: u32) -> Vec<u8> {
        let room = vec![0; size as usize];
        self.frontend.get_config(offset, size, VhostUserConfigFlags::empty(), &room).unwrap().1
    }

    fn write_config(&mut self, offset: u32, bytes: &[u8]) {
        self.frontend.set_config(offset, VhostUserConfigFlags::empty(), bytes).unwrap();
    }

    fn kick(&self, queue: usize) {
        self.kicks[queue].write(1).unwrap();
    }
}

/// A guest whose driver has started a device.
struct Guest {
    vmm: Box<dyn Vmm>,
    memory: Memory,
    rings: Vec<RefCell<Ring>>,
    /// Reports each write to the eventfd through which all queues interrupt.
    interrupts: Epoll,
}

impl Guest {
    fn over_vfio_user(device: Arc<dyn VirtioDevice>) -> Self {
        let (memory, _) = new_memory();
        let rings = new_rings(&memory, device.num_queues());
        let interrupt = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).unwrap();
        let interrupts = watch(&interrupt);
        let function = Function::new(device.clone());
        function.connect();
        function.change_memory(|_| Ok(memory.clone())).unwrap();
        function.set_vector(0, Some(interrupt.into()));
        start_pci_driver(&function, device.features() & !DECLINED_FEATURES, device.num_queues());
        Self { vmm: Box::new(VfioUserVmm { function }), memory, rings, interrupts }
    }

    fn over_vhost_user(device: Arc<dyn VirtioDevice>) -> Self {
        let (memory, file) = new_memory();
        let rings = new_rings(&memory, device.num_queues());
        let interrupt = EventFd::new(EFD_NONBLOCK).unwrap();
        let interrupts = watch(&interrupt);
        let (mut frontend, _) = connect_frontend(device.clone());
        frontend.set_mem_table(&[region(&file, MEMORY_BYTES)]).unwrap();
        let mut kicks = Vec::new();
        for queue in 0..device.num_queues() {
            let kick = EventFd::new(EFD_NONBLOCK).unwrap();
            frontend.set_vring_num(queue, QUEUE_SIZE).unwrap();
            frontend.set_vring_addr(queue, &ring_addresses(ring_layout(queue))).unwrap();
            frontend.set_vring_call(queue, &interrupt).unwrap();
            frontend.set_vring_kick(queue, &kick).unwrap();
            frontend.set_vring_enable(queue, true).unwrap();
            kicks.push(kick);
        }
        // None of those requests has a reply. This one's comes only once all rings run.
        frontend.get_features().unwrap();
        Self { vmm: Box::new(VhostUserVmm { frontend, kicks }), memory, rings, interrupts }
    }

    /// Offers a request with room for `reply_len` bytes, and returns the reply once the device has
    /// handed it back and has interrupted.
    fn ask(&self, queue: usize, request: &[u8], reply_len: usize) -> Vec<u8> {
        let mut ring = self.rings[queue].borrow_mut();
        ring.try_offer(&self.memory, request, usize::MAX, reply_len as u32).unwrap();
        self.vmm.kick(queue);
        loop {
            let woken =
                self.interrupts.wait(DEADLINE.as_millis() as i32, &mut [EpollEvent::default()]);
            assert_eq!(woken.unwrap(), 1, "the device has not interrupted");
            if let Some(reply) = ring.try_poll(&self.memory).unwrap() {
                return reply;
            }
        }
    }
}

fn new_rings(memory: &Memory, count: usize) -> Vec<RefCell<Ring>> {
    (0..count).map(|queue| new_ring(memory, queue).into()).collect()
}

/// Guest memory, and the file that holds it.
fn new_memory() -> (Memory, File) {
    let file = File::from(memfd_create("guest", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(MEMORY_BYTES as u64).unwrap();
    let range =
        (GuestAddress(0), MEMORY_BYTES, Some(FileOffset::new(file.try_clone().unwrap(), 0)));
    (GuestMemoryMmap::from_ranges_with_files([range]).unwrap().into(), file)
}

fn watch(eventfd: &impl AsRawFd) -> Epoll {
    let epoll = Epoll::new().unwrap();
    let each_write = EpollEvent::new(EventSet::IN | EventSet::EDGE_TRIGGERED, 0);
    epoll.ctl(ControlOperation::Add, eventfd.as_raw_fd(), each_write).unwrap();
    epoll
}

/// Serves `device` on a thread, and returns a frontend that has agreed on the features with it.
fn connect_frontend(device: Arc<dyn VirtioDevice>) -> (Frontend, JoinHandle<io::Result<()>>) {
    let (vmm, backend) = UnixStream::pair().unwrap();
    let mut frontend = Frontend::from_stream(vmm, device.num_queues() as u64);
    let server = Server::new(device.clone(), peers::relays());
    let serving = thread::spawn(move || server.serve(VmmSource::Connected(backend)));
    frontend.set_owner().unwrap();
    let offered = frontend.get_features().unwrap();
    assert_eq!(offered, device.features() | VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits());
    frontend.set_features(offered & !DECLINED_FEATURES).unwrap();
    let protocol_features = frontend.get_protocol_features().unwrap();
    frontend.set_protocol_features(protocol_features).unwrap();
    (frontend, serving)
}

/// A region at address 0, both in the guest and in the VMM.
fn region(file: &File, length: usize) -> VhostUserMemoryRegionInfo {
    VhostUserMemoryRegionInfo {
        memory_size: length as u64,
        mmap_handle: file.as_raw_fd(),
        ..Default::default()
    }
}

fn ring_addresses(ring: RingLayout) -> VringConfigData {
    VringConfigData {
        queue_max_size: QUEUE_SIZE,
        queue_size: QUEUE_SIZE,
        desc_table_addr: ring.descriptors,
        avail_ring_addr: ring.available,
        used_ring_addr: ring.used,
        ..Default::default()
    }
}

/// Runs a device's task on a thread of its own, until the tests end.
fn run_in_background(task: impl Future + Send + 'static) {
    thread::spawn(|| {
        block_on(async {
            task.await;
            Ok(())
        })
    });
}

fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

type StartGuest = fn(Arc<dyn VirtioDevice>) -> Guest;

fn the_gpu_describes_its_heads(start_guest: StartGuest) {
    let mut guest = start_guest(start_gpu(None));
    let num_scanouts = guest.vmm.read_config(8, 4);
    assert_eq!(words(&num_scanouts), [HEADS as u32]);
    let command = [CMD_GET_DISPLAY_INFO, 0, 0, 0, 0, 0];
    let reply = words(&guest.ask(CONTROL_QUEUE, bytemuck::cast_slice(&command), 408));
    assert_eq!(reply[0], RESP_OK_DISPLAY_INFO);
    assert_eq!(reply[8..10], [MODE.width, MODE.height]);
}

fn the_keyboard_has_a_name_and_types(start_guest: StartGuest) {
    let inbox = Arc::<Inbox>::default();
    let keyboard = VirtioInput::new(inbox.device(Kind::Keyboard));
    let (near, far) = virtgpud_ipc::pair().unwrap();
    run_in_background(keyboard.clone().run());
    run_in_background(async move { inbox.serve(far).await });
    let mut guest = start_guest(keyboard);

    let select_name = [1, 0];
    guest.vmm.write_config(0, &select_name);
    assert_eq!(guest.vmm.read_config(2, 1), [17]);
    assert_eq!(guest.vmm.read_config(8, 17), b"virtgpud keyboard");

    let (mut reports, mut states) = Endpoint::split(near);
    let resets = loop {
        let state = states.receive_blocking().unwrap().devices[Kind::Keyboard as usize];
        if state.is_listening {
            break state.resets;
        }
    };
    let events = vec![Event::Key(KEY_ENTER, true)];
    reports.send_blocking(&Report { kind: Kind::Keyboard, number: 1, resets, events }).unwrap();
    assert_eq!(guest.ask(0, &[], 8), [1, 0, KEY_ENTER as u8, 0, 1, 0, 0, 0]);
}

fn the_sound_card_describes_its_stream(start_guest: StartGuest) {
    let card = Arc::<VirtioSound>::default();
    run_in_background(card.clone().run());
    let mut guest = start_guest(card);
    assert_eq!(words(&guest.vmm.read_config(0, 12)), [0, 2, 2]);
    let reply = guest.ask(0, bytemuck::cast_slice(&[R_PCM_INFO, 0, 1, 32]), 36);
    assert_eq!(words(&reply), [S_OK, 0, 0, 1 << 5, 0, 1 << 7, 0, 0x0002_0200, 0]);
}

fn the_sound_card_gives_its_periods_back_at_a_release(start_guest: StartGuest) {
    const TXQ: usize = 2;
    let card = Arc::<VirtioSound>::default();
    run_in_background(card.clone().run());
    let guest = start_guest(card);
    guest.rings[TXQ].borrow_mut().try_offer(&guest.memory, &[0; 8], usize::MAX, 8).unwrap();
    let reply = guest.ask(0, bytemuck::cast_slice(&[R_PCM_RELEASE, 0]), 4);
    assert_eq!(words(&reply), [S_OK]);
    let period = guest.rings[TXQ].borrow_mut().try_poll(&guest.memory).unwrap();
    assert_eq!(words(&period.unwrap()), [S_OK, 0]);
}

fn the_agents_port_is_added_and_named(start_guest: StartGuest) {
    const TO_GUEST: usize = 2;
    const FROM_GUEST: usize = 3;
    let port = Arc::<AgentPort>::default();
    run_in_background(port.clone().run());
    let mut guest = start_guest(port);
    let max_nr_ports = guest.vmm.read_config(4, 4);
    assert_eq!(words(&max_nr_ports), [1]);

    let message = |event| [0, 0, 0, 0, event, 0, 1, 0];
    let [device_ready, device_add, port_ready, port_name] = [0, 1, 3, 7].map(message);
    guest.ask(FROM_GUEST, &device_ready, 0);
    assert_eq!(guest.ask(TO_GUEST, &[], 8), device_add);
    guest.ask(FROM_GUEST, &port_ready, 0);
    let named = [&port_name, AGENT_PORT_NAME.as_bytes()].concat();
    assert_eq!(guest.ask(TO_GUEST, &[], named.len()), named);
}

/// Makes a module for each check, with a test for each transport.
macro_rules! over_both_transports {
    ($($check:ident),*) => {$(
        mod $check {
            #[test]
            fn over_vhost_user() {
                super::$check(super::Guest::over_vhost_user);
            }

            #[test]
            fn over_vfio_user() {
                super::$check(super::Guest::over_vfio_user);
            }
        }
    )*};
}

over_both_transports!(
    the_gpu_describes_its_heads,
    the_keyboard_has_a_name_and_types,
    the_sound_card_describes_its_stream,
    the_sound_card_gives_its_periods_back_at_a_release,
    the_agents_port_is_added_and_named
);

#[test]
fn each_device_has_its_own_pci_id_and_class() {
    let devices: [(Arc<dyn VirtioDevice>, u32, u32); 3] = [
        (VirtioInput::new(Arc::<Inbox>::default().device(Kind::Mouse)), 0x1052, 0x0980),
        (Arc::<VirtioSound>::default(), 0x1059, 0x0401),
        (Arc::<AgentPort>::default(), 0x1043, 0x0780),
    ];
    for (device, id, class) in devices {
        let mut header = [0; 12];
        Function::new(device).read(VFIO_PCI_CONFIG_REGION_INDEX, 0, &mut header);
        let header = words(&header);
        assert_eq!((header[0] >> 16, header[2] >> 16), (id, class));
    }
}

/// Sends what `set_up` sends to a new server, and returns the error with which that hangs up.
fn refusal(set_up: impl FnOnce(&Frontend, &File)) -> String {
    let (frontend, serving) = connect_frontend(Arc::<VirtioSound>::default());
    let (_, file) = new_memory();
    set_up(&frontend, &file);
    assert!(frontend.get_features().is_err(), "the server still answers");
    serving.join().unwrap().unwrap_err().to_string()
}

#[test]
fn a_ring_without_any_shared_memory_is_explained() {
    let error = refusal(|frontend, _| {
        frontend.set_vring_addr(0, &ring_addresses(ring_layout(0))).unwrap();
    });
    assert!(error.ends_with(UNSHARED_MEMORY), "{error}");
}

#[test]
fn a_ring_that_reaches_past_the_shared_memory_is_explained() {
    let outside = MEMORY_BYTES as u64;
    for ring in [
        RingLayout { descriptors: outside, ..ring_layout(0) },
        RingLayout { used: outside, ..ring_layout(0) },
    ] {
        let error = refusal(|frontend, file| {
            frontend.set_mem_table(&[region(file, MEMORY_BYTES)]).unwrap();
            frontend.set_vring_addr(0, &ring_addresses(ring)).unwrap();
        });
        assert!(error.ends_with(UNSHARED_MEMORY), "{error}");
    }
}

#[test]
fn a_region_that_is_longer_than_its_file_is_refused() {
    let error = refusal(|frontend, file| {
        frontend.set_mem_table(&[region(file, 2 * MEMORY_BYTES)]).unwrap();
    });
    assert!(error.ends_with("longer than its file"), "{error}");
}
