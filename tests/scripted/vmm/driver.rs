//! A guest's GPU driver.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;

use super::command::*;
use super::{Flavour, Frontend, Window, bytes_of, words_of};
use crate::support::{Backend, Picture};

pub struct Vm {
    pub vmm: Frontend,
    /// The address of each resource's backing, and its width.
    backings: HashMap<u32, (u64, u32)>,
}

pub struct Reply {
    pub code: u32,
    pub fence: Option<u64>,
    pub body: Vec<u8>,
}

impl Vm {
    /// A backend with a QEMU that has no window.
    pub fn start(options: &str) -> (Backend, Self) {
        let backend = Backend::start(options);
        let vm = Self::connect(&backend, Flavour::Qemu);
        (backend, vm)
    }

    pub fn connect(backend: &Backend, flavour: Flavour) -> Self {
        Self::on(UnixStream::connect(backend.path("gpu.sock")).unwrap(), flavour)
    }

    pub fn on(socket: UnixStream, flavour: Flavour) -> Self {
        Self::behind(Frontend::new(socket, flavour))
    }

    /// For a VMM that has not been started yet.
    pub fn behind(mut vmm: Frontend) -> Self {
        vmm.start();
        Self { vmm, backings: HashMap::new() }
    }

    /// Gives the backend a window whose heads have these sizes.
    pub fn open_window(&self, sizes: &[(u32, u32)]) -> Window {
        Window::new(self.vmm.send_gpu_socket(), sizes)
    }

    pub fn offer(&mut self, command: &Command) {
        self.vmm.rings[0].offer(&self.vmm.ram, &bytes_of(&command.0), usize::MAX, 4096);
    }

    #[track_caller]
    pub fn take(&mut self) -> Reply {
        let mut header = self.vmm.rings[0].take(&self.vmm.ram);
        let body = header.split_off(24);
        let fence =
            (header[4] & 1 != 0).then(|| u64::from_le_bytes(header[8..16].try_into().unwrap()));
        Reply { code: words_of(&header)[0], fence, body }
    }

    #[track_caller]
    pub fn ask(&mut self, command: Command) -> Reply {
        self.offer(&command);
        self.take()
    }

    /// Sends commands that must all succeed.
    #[track_caller]
    pub fn run(&mut self, commands: impl IntoIterator<Item = Command>) {
        let commands: Vec<_> = commands.into_iter().collect();
        for batch in commands.chunks(128) {
            batch.iter().for_each(|command| self.offer(command));
            for command in batch {
                let code = self.take().code;
                assert!(
                    code == OK,
                    "{code:#x} in reply to {:x?}",
                    &command.0[..command.0.len().min(24)]
                );
            }
        }
    }

    /// Sends a command on the cursor queue, which has no replies.
    #[track_caller]
    pub fn cursor(&mut self, command: Command) {
        self.vmm.rings[1].offer(&self.vmm.ram, &bytes_of(&command.0), usize::MAX, 0);
        assert_eq!(self.vmm.rings[1].take(&self.vmm.ram), [0; 0]);
    }

    /// The size of each head, or zeros where it is not connected.
    pub fn modes(&mut self) -> Vec<(u32, u32)> {
        let info = words_of(&self.ask(display_info()).body);
        assert_eq!(info.len(), 16 * 6);
        info.chunks(6).map(|head| (head[2] * head[4], head[3] * head[4])).collect()
    }

    /// Gives a resource of four bytes a pixel its backing.
    pub fn back(&mut self, resource: u32, width: u32, height: u32) -> u64 {
        let address = self.vmm.ram.allocate((width * height * 4).into());
        self.backings.insert(resource, (address, width));
        // Other backends take no entry that straddles two regions of memory.
        let (bytes, piece) =
            (width * height * 4, if self.vmm.flavour == Flavour::Plain { 4096 } else { u32::MAX });
        let entries: Vec<_> = (0..bytes)
            .step_by(piece as usize)
            .map(|at| (address + u64::from(at), piece.min(bytes - at)))
            .collect();
        self.run([attach_backing(resource, &entries)]);
        address
    }

    /// Writes to the backing only.
    pub fn paint(&mut self, resource: u32, x: u32, y: u32, picture: &Picture) {
        let (address, width) = self.backings[&resource];
        for (y, row) in (y..).zip(picture.pixels.chunks(picture.width as usize)) {
            self.vmm.ram.write(address + u64::from(y * width + x) * 4, bytemuck::cast_slice(row));
        }
    }

    /// Paints and transfers.
    pub fn draw(&mut self, resource: u32, x: u32, y: u32, picture: &Picture) {
        self.paint(resource, x, y, picture);
        let offset = (y * self.backings[&resource].1 + x) * 4;
        self.run([transfer_2d(resource, [x, y, picture.width, picture.height], offset.into())]);
    }

    /// Paints, transfers and flushes.
    pub fn update(&mut self, resource: u32, x: u32, y: u32, picture: &Picture) {
        self.draw(resource, x, y, picture);
        self.run([flush(resource, [x, y, picture.width, picture.height])]);
    }

    pub fn create(&mut self, resource: u32, picture: &Picture) {
        self.run([create_2d(resource, BGRX, picture.width, picture.height)]);
        self.back(resource, picture.width, picture.height);
        self.draw(resource, 0, 0, picture);
    }

    pub fn flip(&mut self, head: u32, resource: u32, width: u32, height: u32) {
        self.run([
            set_scanout(head, resource, [0, 0, width, height]),
            flush(resource, [0, 0, width, height]),
        ]);
    }

    /// Creates a resource and puts it on a head.
    pub fn show(&mut self, head: u32, resource: u32, picture: &Picture) {
        self.create(resource, picture);
        self.flip(head, resource, picture.width, picture.height);
    }
}
