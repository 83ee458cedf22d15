//! A 1080p screen behind a VNC server: ours, or TigerVNC's. Both take pixels from shared memory.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use rustix::fs::{MemfdFlags, memfd_create};
use x11rb::connection::Connection;
use x11rb::protocol::shm::ConnectionExt as _;
use x11rb::protocol::xproto::{ConnectionExt as _, CreateGCAux};
use x11rb::rust_connection::RustConnection;

use crate::support::{Backend, Picture, Process};
use crate::vmm::{Flavour, Vm};

pub enum Screen {
    Ours(Backend, Box<Vm>),
    /// With its X connection, the shared memory, the ids of that and of a graphics context, and its port.
    Tiger(Process, Box<RustConnection>, File, [u32; 2], u16),
}

pub const OPTIONS: &str = "--renderer 2d --resolution 1920x1080 --vnc 127.0.0.1:0";

impl Screen {
    pub fn of(backend: Backend) -> Self {
        let mut vm = Vm::connect(&backend, Flavour::Qemu);
        vm.show(0, 1, &Picture::solid(1920, 1080, 0));
        Self::Ours(backend, Box::new(vm))
    }

    pub fn start(is_ours: bool) -> Self {
        if is_ours {
            return Self::of(Backend::start(OPTIONS));
        }
        let port = crate::support::free_port();
        let mut server = Command::new("Xtigervnc");
        server.args("-displayfd 1 -geometry 1920x1080 -depth 24 -localhost -SecurityTypes None -nolisten tcp".split(' '));
        let mut server = Process::start(
            server
                .args(["-rfbport", &port.to_string()])
                .stdout(Stdio::piped())
                .stderr(Stdio::null()),
        );
        let display =
            BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let (x11, _) = RustConnection::connect(Some(&format!(":{display}"))).unwrap();
        let memory = File::from(memfd_create("pixels", MemfdFlags::CLOEXEC).unwrap());
        memory.set_len(1920 * 1080 * 4).unwrap();
        let ids @ [segment, pen] = [0; 2].map(|_| x11.generate_id().unwrap());
        x11.shm_attach_fd(segment, memory.try_clone().unwrap(), true).unwrap().check().unwrap();
        x11.create_gc(pen, x11.setup().roots[0].root, &CreateGCAux::new())
            .unwrap()
            .check()
            .unwrap();
        Self::Tiger(server, Box::new(x11), memory, ids, port)
    }

    pub fn process(&self) -> &Process {
        match self {
            Self::Ours(backend, _) => &backend.process,
            Self::Tiger(server, ..) => server,
        }
    }

    pub fn address(&self) -> String {
        match self {
            Self::Ours(backend, _) => backend.vnc_address(0),
            Self::Tiger(.., port) => format!("127.0.0.1:{port}"),
        }
    }

    /// Returns once the server has taken the pixels.
    pub fn draw(&mut self, x: u32, y: u32, picture: &Picture) {
        match self {
            Self::Ours(_, vm) => vm.update(1, x, y, picture),
            Self::Tiger(_, x11, memory, [segment, pen], _) => {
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
