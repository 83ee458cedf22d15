//! A 1080p screen: ours, or that of an X server such as TigerVNC's. Both take pixels from shared memory.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use rustix::fs::{MemfdFlags, memfd_create};
use x11rb::connection::Connection;
use x11rb::protocol::Event;
use x11rb::protocol::shm::ConnectionExt as _;
use x11rb::protocol::xproto::{
    ChangeWindowAttributesAux, ConnectionExt as _, CreateGCAux, EventMask,
};
use x11rb::rust_connection::RustConnection;

use crate::support::{Backend, Picture, Process};
use crate::vmm::command::{flush, transfer_2d};
use crate::vmm::{Flavour, Frontend, Vm};

pub enum Screen {
    /// With its GPU and its keyboard.
    Ours(Backend, Box<(Vm, Frontend)>),
    /// With its X connection, the shared memory, the ids of that and of a graphics context, and its VNC port.
    X11(Process, Box<RustConnection>, File, [u32; 2], Option<u16>),
}

pub const OPTIONS: &str =
    "--renderer 2d --resolution 1920x1080 --vnc 127.0.0.1:0 --insecure --keyboard-socket keyboard";
const EVENT_BYTES: u32 = 8;

impl Screen {
    pub fn of(backend: Backend) -> Self {
        let mut vm = Vm::connect(&backend, Flavour::Qemu);
        vm.show(0, 1, &Picture::solid(1920, 1080, 0));
        let mut keyboard =
            Frontend::new(UnixStream::connect(backend.path("keyboard")).unwrap(), Flavour::Qemu);
        keyboard.start();
        (0..16).for_each(|_| keyboard.rings[0].offer(&keyboard.ram, &[], 1, EVENT_BYTES));
        Self::Ours(backend, Box::new((vm, keyboard)))
    }

    pub fn start(is_ours: bool) -> Self {
        if is_ours {
            return Self::of(Backend::start(OPTIONS));
        }
        let port = crate::support::free_port();
        let mut server = Command::new("Xtigervnc");
        server.args("-displayfd 1 -geometry 1920x1080 -depth 24 -localhost -SecurityTypes None -nolisten tcp".split(' '));
        Self::of_x_server(server.args(["-rfbport", &port.to_string()]), Some(port)).0
    }

    /// Xvfb's screen, and the name of its display.
    pub fn xvfb() -> (Self, String) {
        let options = "-displayfd 1 -screen 0 1920x1080x24 -nolisten tcp";
        Self::of_x_server(Command::new("Xvfb").args(options.split(' ')), None)
    }

    fn of_x_server(server: &mut Command, port: Option<u16>) -> (Self, String) {
        let mut server = Process::start(server.stdout(Stdio::piped()).stderr(Stdio::null()));
        let number =
            BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let display = format!(":{number}");
        let (x11, _) = RustConnection::connect(Some(&display)).unwrap();
        let memory = File::from(memfd_create("pixels", MemfdFlags::CLOEXEC).unwrap());
        memory.set_len(1920 * 1080 * 4).unwrap();
        let ids @ [segment, pen] = [0; 2].map(|_| x11.generate_id().unwrap());
        x11.shm_attach_fd(segment, memory.try_clone().unwrap(), true).unwrap().check().unwrap();
        x11.create_gc(pen, x11.setup().roots[0].root, &CreateGCAux::new())
            .unwrap()
            .check()
            .unwrap();
        let keys = ChangeWindowAttributesAux::new().event_mask(EventMask::KEY_PRESS);
        x11.change_window_attributes(x11.setup().roots[0].root, &keys).unwrap().check().unwrap();
        (Self::X11(server, Box::new(x11), memory, ids, port), display)
    }

    pub fn process(&self) -> &Process {
        match self {
            Self::Ours(backend, _) => &backend.process,
            Self::X11(server, ..) => server,
        }
    }

    pub fn address(&self) -> String {
        match self {
            Self::Ours(backend, _) => backend.vnc_address(0),
            Self::X11(.., port) => format!("127.0.0.1:{}", port.unwrap()),
        }
    }

    /// Whether a viewer has pressed a key since the last call.
    pub fn take_key_press(&mut self) -> bool {
        match self {
            Self::Ours(_, guest) => {
                let (ring, ram) = (&mut guest.1.rings[0], &guest.1.ram);
                (0..ring.replies_waiting(ram)).fold(false, |is_pressed, _| {
                    let event = ring.take(ram);
                    ring.offer(ram, &[], 1, EVENT_BYTES);
                    is_pressed || matches!(event[..], [1, 0, _, _, 1, ..])
                })
            }
            Self::X11(_, x11, ..) => {
                matches!(x11.poll_for_event().unwrap(), Some(Event::KeyPress(_)))
            }
        }
    }

    /// Returns once the server has taken the pixels.
    pub fn draw(&mut self, x: u32, y: u32, picture: &Picture) {
        match self {
            // Linux sends the two commands together.
            Self::Ours(_, guest) => {
                let (area, offset) = ([x, y, picture.width, picture.height], (y * 1920 + x) * 4);
                guest.0.paint(1, x, y, picture);
                guest.0.run([transfer_2d(1, area, offset.into()), flush(1, area)]);
            }
            Self::X11(_, x11, memory, [segment, pen], _) => {
                memory.write_all_at(bytemuck::cast_slice(&picture.pixels), 0).unwrap();
                let (root, width, height) =
                    (x11.setup().roots[0].root, picture.width as u16, picture.height as u16);
                let put = x11.shm_put_image(
                    root, *pen, width, height, 0, 0, width, height, x as i16, y as i16, 24, 2,
                    false, *segment, 0,
                );
                put.unwrap().check().unwrap();
            }
        }
    }
}
