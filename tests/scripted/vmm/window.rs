//! QEMU's end of the GPU socket. It reads only while a test waits for it, so in between it is a
//! window that has stopped reading.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use vmm_sys_util::sock_ctrl_msg::ScmSocket;

use super::{bytes_of, words_of};
use crate::support::{DEADLINE, Picture};

pub struct Window {
    socket: UnixStream,
    pub sizes: Vec<(u32, u32)>,
    pub surfaces: [Option<Picture>; 16],
    /// Where the cursor is, unless it is hidden.
    pub cursor_position: Option<(i32, i32)>,
    /// The shape, and its hotspot.
    pub cursor: Option<(Picture, u32, u32)>,
    /// Head 0's dma-buf, with the words of the message that brought it.
    pub dmabuf: Option<(File, Vec<u32>)>,
    pub dmabuf_updates: usize,
    pub scanout_messages: usize,
    pub pixels_received: usize,
}

impl Window {
    pub fn new(socket: UnixStream, sizes: &[(u32, u32)]) -> Self {
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let (sizes, surfaces) = (sizes.to_vec(), Default::default());
        Self {
            socket,
            sizes,
            surfaces,
            cursor_position: None,
            cursor: None,
            dmabuf: None,
            dmabuf_updates: 0,
            scanout_messages: 0,
            pixels_received: 0,
        }
    }

    #[track_caller]
    pub fn wait_until(&mut self, condition: impl Fn(&Self) -> bool) {
        while !condition(self) {
            self.serve_one();
        }
    }

    #[track_caller]
    pub fn wait_for(&mut self, head: usize, picture: &Picture) {
        self.wait_until(|window| window.surfaces[head].as_ref() == Some(picture));
    }

    #[track_caller]
    pub fn serve_one(&mut self) {
        let mut header = [0; 12];
        let (length, file) =
            self.socket.recv_with_fd(&mut header).expect("the window is waiting for a message");
        self.socket.read_exact(&mut header[length..]).unwrap();
        let header = words_of(&header);
        let body = self.read(header[2]);
        match header[0] {
            1 => self.socket.write_all(&bytes_of(&[1, 4, 8, 3, 0])).unwrap(),
            2 => {}
            3 => {
                let mut reply = vec![3, 4, 408, 0x1101, 0, 0, 0, 0, 0];
                reply.extend(
                    self.sizes.iter().flat_map(|&(width, height)| [0, 0, width, height, 1, 0]),
                );
                reply.resize(3 + 408 / 4, 0);
                self.socket.write_all(&bytes_of(&reply)).unwrap();
            }
            4 => self.cursor_position = Some((body[1] as i32, body[2] as i32)),
            5 => self.cursor_position = None,
            6 => {
                self.cursor_position = Some((body[1] as i32, body[2] as i32));
                self.cursor = Some((
                    Picture { width: 64, height: 64, pixels: body[5..].to_vec() },
                    body[3],
                    body[4],
                ));
            }
            7 => {
                self.surfaces[body[0] as usize] =
                    (body[1] != 0).then(|| Picture::solid(body[1], body[2], 0));
                self.scanout_messages += 1;
            }
            8 => {
                let update =
                    Picture { width: body[3], height: body[4], pixels: body[5..].to_vec() };
                assert_eq!(update.pixels.len() as u32, update.width * update.height);
                let surface = self.surfaces[body[0] as usize]
                    .as_mut()
                    .expect("an update with no surface crashes QEMU");
                assert!(
                    body[1] + update.width <= surface.width
                        && body[2] + update.height <= surface.height
                );
                surface.paste(body[1], body[2], &update);
                self.pixels_received += update.pixels.len();
            }
            9 | 12 => {
                assert_eq!(body[..3], [0; 3], "QEMU takes no notice of a place in a dma-buf");
                self.dmabuf = file.map(|file| (file, body));
                self.surfaces[0] = None;
            }
            10 => {
                assert!(self.dmabuf.is_some());
                self.dmabuf_updates += 1;
                self.socket.write_all(&bytes_of(&[10, 4, 0])).unwrap();
            }
            other => panic!("unexpected message {other} on the GPU socket"),
        }
    }

    #[track_caller]
    fn read(&mut self, length: u32) -> Vec<u32> {
        let mut bytes = vec![0; length as usize];
        self.socket.read_exact(&mut bytes).expect("the window is waiting for a message");
        words_of(&bytes)
    }
}
