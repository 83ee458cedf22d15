//! A guest's GPU driver.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;

use virtgpud_test_vmm::command::*;
use virtgpud_test_vmm::virtio_gpu::{CONTROL_QUEUE, CURSOR_QUEUE, MAX_SCANOUTS};
use virtgpud_test_vmm::{Flavour, Frontend, bytes_of, words_of};

use super::window::Window;
use crate::support::{Backend, Picture};

/// How many commands [`Vm::run`] offers before it takes their replies: half of the ring.
const BATCH: usize = 128;
const PAGE_BYTES: u32 = 4096;

/// A running VM with a GPU.
pub struct Vm {
    pub vmm: Frontend,
    /// What [`Vm::back`] has given to each resource.
    backings: HashMap<u32, Backing>,
}

#[derive(Clone, Copy)]
struct Backing {
    address: u64,
    width: u32,
}

impl Backing {
    fn offset_of(self, x: u32, y: u32) -> u64 {
        u64::from(y * self.width + x) * 4
    }
}

impl Vm {
    /// Starts a backend with these options, and connects to it as a QEMU that has no window.
    pub fn start(options: &str) -> (Backend, Self) {
        let backend = Backend::start(options);
        let vm = Self::connect(&backend, Flavour::Qemu);
        (backend, vm)
    }

    /// Connects to a backend that is running.
    pub fn connect(backend: &Backend, flavour: Flavour) -> Self {
        Self::on(UnixStream::connect(backend.path("gpu.sock")).unwrap(), flavour)
    }

    /// Drives the backend at the other end of `socket`.
    pub fn on(socket: UnixStream, flavour: Flavour) -> Self {
        Self::behind(Frontend::new(socket, flavour))
    }

    /// Starts the rings of a VMM that has only negotiated so far.
    pub fn behind(mut vmm: Frontend) -> Self {
        vmm.start();
        Self { vmm, backings: HashMap::new() }
    }

    /// Gives the backend a window whose heads have these sizes.
    pub fn open_window(&self, sizes: &[(u32, u32)]) -> Window {
        Window::new(self.vmm.send_gpu_socket(), sizes)
    }

    /// Puts a command on the control queue, and does not wait.
    pub fn offer(&mut self, command: &Command) {
        let request = bytes_of(&command.0);
        self.vmm.rings[CONTROL_QUEUE].offer(&self.vmm.ram, &request, usize::MAX, REPLY_ROOM);
    }

    /// Waits for the next reply on the control queue.
    #[track_caller]
    pub fn take(&mut self) -> Reply {
        Reply::parse(self.vmm.rings[CONTROL_QUEUE].take(&self.vmm.ram)).unwrap()
    }

    /// Sends one command, and returns its reply.
    #[track_caller]
    pub fn ask(&mut self, command: Command) -> Reply {
        self.offer(&command);
        self.take()
    }

    /// Sends commands that must all succeed.
    #[track_caller]
    pub fn run(&mut self, commands: impl IntoIterator<Item = Command>) {
        let commands: Vec<_> = commands.into_iter().collect();
        for batch in commands.chunks(BATCH) {
            for command in batch {
                self.offer(command);
            }
            for Command(words) in batch {
                let code = self.take().code;
                assert!(code == OK, "{code:#x} in reply to {:x?}", &words[..words.len().min(24)]);
            }
        }
    }

    /// Sends a command on the cursor queue, which has no replies, and waits until it is done.
    #[track_caller]
    pub fn cursor(&mut self, command: Command) {
        let ring = &mut self.vmm.rings[CURSOR_QUEUE];
        ring.offer(&self.vmm.ram, &bytes_of(&command.0), usize::MAX, 0);
        assert_eq!(ring.take(&self.vmm.ram), [0; 0]);
    }

    /// The size of each head, or zeros where it is not connected.
    pub fn modes(&mut self) -> Vec<(u32, u32)> {
        let info = words_of(&self.ask(display_info()).body);
        assert_eq!(info.len(), MAX_SCANOUTS * 6);
        let mode = |&[_x, _y, width, height, enabled, _flags]: &[u32; 6]| {
            (width * enabled, height * enabled)
        };
        info.as_chunks().0.iter().map(mode).collect()
    }

    /// Attaches a backing of four bytes a pixel to a resource, and returns its address.
    pub fn back(&mut self, resource: u32, width: u32, height: u32) -> u64 {
        let bytes = width * height * 4;
        let address = self.vmm.ram.allocate(bytes.into());
        self.backings.insert(resource, Backing { address, width });
        // Other backends take no entry that straddles two regions of memory.
        let entry_bytes = if self.vmm.flavour == Flavour::Plain { PAGE_BYTES } else { u32::MAX };
        let entries: Vec<_> = (0..bytes)
            .step_by(entry_bytes as usize)
            .map(|offset| (address + u64::from(offset), entry_bytes.min(bytes - offset)))
            .collect();
        self.run([attach_backing(resource, &entries)]);
        address
    }

    /// Writes a picture into a resource's backing, and tells the device nothing.
    pub fn paint(&mut self, resource: u32, x: u32, y: u32, picture: &Picture) {
        let backing = self.backings[&resource];
        for (y, row) in (y..).zip(picture.pixels.chunks(picture.width as usize)) {
            self.vmm
                .ram
                .write(backing.address + backing.offset_of(x, y), bytemuck::cast_slice(row));
        }
    }

    /// Paints a picture, and transfers it to the host.
    pub fn draw(&mut self, resource: u32, x: u32, y: u32, picture: &Picture) {
        self.paint(resource, x, y, picture);
        let offset = self.backings[&resource].offset_of(x, y);
        self.run([transfer_2d(resource, [x, y, picture.width, picture.height], offset)]);
    }

    /// Paints a picture, transfers it to the host, and flushes it to the screen.
    pub fn update(&mut self, resource: u32, x: u32, y: u32, picture: &Picture) {
        self.draw(resource, x, y, picture);
        self.run([flush(resource, [x, y, picture.width, picture.height])]);
    }

    /// Creates a 2D resource that holds a picture.
    pub fn create(&mut self, resource: u32, picture: &Picture) {
        self.run([create_2d(resource, BGRX, picture.width, picture.height)]);
        self.back(resource, picture.width, picture.height);
        self.draw(resource, 0, 0, picture);
    }

    /// Puts a resource on a head, and flushes all of it.
    pub fn flip(&mut self, head: u32, resource: u32, width: u32, height: u32) {
        let whole = [0, 0, width, height];
        self.run([set_scanout(head, resource, whole), flush(resource, whole)]);
    }

    /// Creates a resource that holds a picture, and puts it on a head.
    pub fn show(&mut self, head: u32, resource: u32, picture: &Picture) {
        self.create(resource, picture);
        self.flip(head, resource, picture.width, picture.height);
    }
}
