//! A scripted viewer, for the parts of RFB that real ones cannot be made to send. It decodes only Raw.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::{Backend, DEADLINE, Picture};

pub const DESKTOP_SIZE: i32 = -223;
pub const CURSOR: i32 = -239;
pub const POINTER_MODE: i32 = -257;
pub const SOUND: i32 = -259;
pub const LEDS: i32 = -261;
pub const EXTENDED_SIZE: i32 = -308;
pub const FENCE: i32 = -312;
pub const CONTINUOUS: i32 = -313;
pub const ALPHA_CURSOR: i32 = -314;
pub const EXTENDED_CLIPBOARD: i32 = 0xc0a1_e5ce_u32.cast_signed();

pub struct Viewer {
    pub socket: TcpStream,
    /// Pixel values as they arrived, whatever the format.
    pub picture: Picture,
    /// Pseudo-rectangles: the encoding, the header's four numbers, and the data.
    pub notices: Vec<(i32, [u32; 4], Vec<u8>)>,
    /// The other messages, by type, each with its data.
    pub messages: Vec<(u8, Vec<u8>)>,
    pub updates: usize,
    /// Bytes a pixel, and whether they are big-endian.
    format: (usize, bool),
    is_waiting: bool,
}

pub fn shorts(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|&value| (value as u16).to_be_bytes()).collect()
}

impl Viewer {
    /// Has exchanged versions, and nothing more.
    pub fn greet(address: &str, version: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.set_nodelay(true).unwrap();
        let (picture, notices, messages) = Default::default();
        let mut viewer = Self {
            socket,
            picture,
            notices,
            messages,
            updates: 0,
            format: (4, false),
            is_waiting: false,
        };
        assert_eq!(viewer.read(12), b"RFB 003.008\n");
        viewer.send(&[b"RFB ", version.as_bytes(), b"\n"]);
        viewer
    }

    pub fn connect(backend: &Backend, encodings: &[i32]) -> Self {
        Self::connect_to(&backend.vnc_address(0), encodings)
    }

    pub fn connect_to(address: &str, encodings: &[i32]) -> Self {
        let mut viewer = Self::greet(address, "003.008");
        assert_eq!(viewer.read(2), [1, 1]);
        viewer.send(&[&[1]]);
        assert_eq!(viewer.number(4), 0);
        viewer.initialise();
        viewer.set_encodings(encodings);
        viewer
    }

    /// Returns the desktop's name.
    pub fn initialise(&mut self) -> String {
        self.send(&[&[1]]);
        self.picture = Picture::solid(self.number(2), self.number(2), 0);
        self.read(16);
        self.text()
    }

    pub fn send(&mut self, parts: &[&[u8]]) {
        self.socket.write_all(&parts.concat()).unwrap();
    }

    #[track_caller]
    pub fn read(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.socket.read_exact(&mut bytes).expect("the viewer is waiting for the server");
        bytes
    }

    #[track_caller]
    pub fn number(&mut self, length: usize) -> u32 {
        self.read(length).iter().fold(0, |value, &byte| value << 8 | u32::from(byte))
    }

    pub fn text(&mut self) -> String {
        let length = self.number(4);
        String::from_utf8(self.read(length as usize)).unwrap()
    }

    #[track_caller]
    pub fn expect_close(&mut self) {
        let end = self.socket.read_to_end(&mut Vec::new());
        assert!(
            end.is_ok()
                || end.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset),
            "it is still open"
        );
    }

    pub fn set_encodings(&mut self, encodings: &[i32]) {
        let list: Vec<u8> = encodings.iter().flat_map(|encoding| encoding.to_be_bytes()).collect();
        self.send(&[&[2, 0], &shorts(&[encodings.len() as u32]), &list]);
    }

    pub fn set_format(&mut self, bits: u8, big_endian: bool, maxima: [u32; 3], shifts: [u8; 3]) {
        self.format = (usize::from(bits / 8), big_endian);
        self.send(&[
            &[0, 0, 0, 0, bits, bits.min(24), big_endian.into(), 1],
            &shorts(&maxima),
            &shifts,
            &[0; 3],
        ]);
    }

    pub fn request(&mut self, incremental: bool) {
        self.is_waiting = true;
        self.send(&[
            &[3, incremental.into()],
            &shorts(&[0, 0, self.picture.width, self.picture.height]),
        ]);
    }

    pub fn enable_continuous_updates(&mut self) {
        self.send(&[&[150, 1], &shorts(&[0, 0, self.picture.width, self.picture.height])]);
    }

    pub fn keysym(&mut self, keysym: u32, down: bool) {
        self.send(&[&[4, down.into(), 0, 0], &keysym.to_be_bytes()]);
    }

    pub fn scancode(&mut self, scancode: u32, down: bool) {
        self.send(&[&[255, 0, 0, down.into(), 0, 0, 0, b'?'], &scancode.to_be_bytes()]);
    }

    pub fn pointer(&mut self, x: u32, y: u32, buttons: u8) {
        self.send(&[&[5, buttons], &shorts(&[x, y])]);
    }

    pub fn clipboard(&mut self, text: &[u8]) {
        self.send(&[&[6, 0, 0, 0], &(text.len() as u32).to_be_bytes(), text]);
    }

    pub fn extended_clipboard(&mut self, flags: u32, data: &[u8]) {
        self.send(&[
            &[6, 0, 0, 0],
            &(-4 - data.len() as i32).to_be_bytes(),
            &flags.to_be_bytes(),
            data,
        ]);
    }

    /// Waits for a message of a type, and takes it.
    #[track_caller]
    pub fn message(&mut self, kind: u8) -> Vec<u8> {
        loop {
            match self.messages.iter().position(|message| message.0 == kind) {
                Some(index) => return self.messages.remove(index).1,
                None => self.receive(),
            }
        }
    }

    /// Asks for updates until `condition` holds.
    #[track_caller]
    pub fn wait_until(&mut self, condition: impl Fn(&Self) -> bool) {
        while !condition(self) {
            if !self.is_waiting {
                self.request(true);
            }
            self.receive();
        }
    }

    #[track_caller]
    pub fn wait_for(&mut self, picture: &Picture) {
        self.wait_until(|viewer| viewer.picture == *picture);
    }

    /// Waits for a pseudo-rectangle, and takes it.
    #[track_caller]
    pub fn notice(&mut self, encoding: i32) -> ([u32; 4], Vec<u8>) {
        self.wait_until(|viewer| viewer.notices.iter().any(|notice| notice.0 == encoding));
        let (_, header, data) = self
            .notices
            .remove(self.notices.iter().position(|notice| notice.0 == encoding).unwrap());
        (header, data)
    }

    /// Returns once the server has dealt with all that was sent.
    pub fn synchronise(&mut self) {
        self.send(&[&[248, 0, 0, 0, 0x80, 0, 0, 7, 2], b"hi"]);
        while self.messages.pop_if(|message| *message == (248, b"\0\0\0\x03hi".to_vec())).is_none()
        {
            self.receive();
        }
    }

    /// Reads one message. A fence is answered.
    #[track_caller]
    pub fn receive(&mut self) {
        let kind = self.number(1) as u8;
        let data = match kind {
            0 => {
                (0..self.number(3)).for_each(|_| self.receive_rect());
                (self.updates, self.is_waiting) = (self.updates + 1, false);
                return;
            }
            1 => self.read(5 + 256 * 6),
            3 => {
                self.read(3);
                let length = self.number(4).cast_signed().unsigned_abs();
                self.read(length as usize)
            }
            // QEMU's audio: the operation, and any samples.
            255 => {
                let operation = self.number(3) as u8;
                let length = if operation == 2 { self.number(4) } else { 0 };
                [vec![operation], self.read(length as usize)].concat()
            }
            150 => Vec::new(),
            248 => {
                let header = self.read(8);
                let payload = self.read(header[7].into());
                if header[3] & 0x80 != 0 {
                    self.send(&[&[248, 0, 0, 0, 0], &header[4..], &payload]);
                }
                [&header[3..7], &payload].concat()
            }
            _ => panic!("unknown message {kind}"),
        };
        self.messages.push((kind, data));
    }

    fn receive_rect(&mut self) {
        let header @ [x, y, width, height] = [0; 4].map(|_| self.number(2));
        let (encoding, area, (bytes, big_endian)) =
            (self.number(4) as i32, (width * height) as usize, self.format);
        let data = self.read(match encoding {
            0 => area * bytes,
            CURSOR => area * bytes + (width.div_ceil(8) * height) as usize,
            ALPHA_CURSOR => 4 + area * 4,
            EXTENDED_SIZE => 20,
            LEDS => 1,
            _ => 0,
        });
        if encoding == 0 {
            let push = |value: u32, byte: &u8| value << 8 | u32::from(*byte);
            let value = |pixel: &[u8]| {
                if big_endian {
                    pixel.iter().fold(0, push)
                } else {
                    pixel.iter().rev().fold(0, push)
                }
            };
            assert!(x + width <= self.picture.width && y + height <= self.picture.height);
            return self.picture.paste(
                x,
                y,
                &Picture { width, height, pixels: data.chunks(bytes).map(value).collect() },
            );
        }
        if matches!(encoding, DESKTOP_SIZE | EXTENDED_SIZE)
            && self.picture.has_size(width, height).is_err()
        {
            self.picture = Picture::solid(width, height, 0);
        }
        self.notices.push((encoding, header, data));
    }
}
