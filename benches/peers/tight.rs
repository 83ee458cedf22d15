//! A viewer that decodes Raw, CopyRect and Tight, passes over ZRLE and H.264, and counts its bytes.

use flate2::{Decompress, FlushDecompress};
use rustix::event::{PollFd, PollFlags, poll};

use crate::rfb::{CONTINUOUS, FENCE, Viewer};
use crate::support::Picture;

/// What TigerVNC's viewer asks for: Tight, CopyRect, LastRect, compression 2, JPEG quality 8, and a cursor.
pub const TIGHT: [i32; 6] = [7, 1, -224, -256 + 2, -32 + 8, -239];
pub const ZRLE: i32 = 16;
pub const H264: i32 = 50;
pub const RAW: [i32; 3] = [0, -224, -239];

pub struct TightViewer {
    pub rfb: Viewer,
    pub bytes: usize,
    /// Without it the viewer only reads, and so takes no CPU from what is measured.
    pub decodes: bool,
    is_continuous: bool,
    streams: [Decompress; 4],
}

impl TightViewer {
    pub fn connect(address: &str, encodings: &[i32]) -> Self {
        let mut rfb = Viewer::connect_to(address, encodings);
        rfb.set_format(32, false, [255; 3], [16, 8, 0]);
        rfb.request(false);
        let streams = [(); 4].map(|()| Decompress::new(true));
        Self { rfb, bytes: 0, decodes: true, is_continuous: false, streams }
    }

    /// With fences and continuous updates, as TigerVNC's viewer has them.
    pub fn continuous(address: &str) -> Self {
        let mut viewer = Self::connect(address, &[&TIGHT[..], &[FENCE, CONTINUOUS]].concat());
        viewer.rfb.enable_continuous_updates();
        Self { is_continuous: true, ..viewer }
    }

    fn read(&mut self, length: usize) -> Vec<u8> {
        self.bytes += length;
        self.rfb.read(length)
    }

    fn number(&mut self, length: usize) -> u32 {
        self.bytes += length;
        self.rfb.number(length)
    }

    /// Takes updates until the server has been silent for a second.
    pub fn settle(&mut self) {
        let second = std::time::Duration::from_secs(1).try_into().unwrap();
        while poll(&mut [PollFd::new(&self.rfb.socket, PollFlags::IN)], Some(&second)) == Ok(1) {
            self.update();
        }
    }

    /// Takes one update, and asks for the next.
    pub fn update(&mut self) {
        let mut kind = [0];
        while self.rfb.socket.peek(&mut kind).is_ok() && kind != [0] {
            self.rfb.receive();
        }
        let header = self.number(4);
        assert_eq!(header >> 24, 0, "not an update");
        for _ in 0..header & 0xffff {
            let [x, y, width, height] = [0; 4].map(|_| self.number(2));
            let area = (width * height) as usize;
            let pixels = match self.number(4) as i32 {
                0 => crate::vmm::words_of(&self.read(area * 4))
                    .iter()
                    .map(|pixel| pixel & 0xffffff)
                    .collect(),
                1 if !self.decodes => {
                    self.read(4);
                    continue;
                }
                1 => {
                    let [x, y] = [0; 2].map(|_| self.number(2));
                    self.rfb.picture.crop([x, y, width, height]).pixels
                }
                7 => self.tight(width as usize, height as usize),
                encoding @ (ZRLE | H264) => {
                    let length = self.number(4) + if encoding == H264 { 4 } else { 0 };
                    self.read(length as usize);
                    continue;
                }
                -224 => break,
                -239 => {
                    self.read(area * 4 + (width.div_ceil(8) * height) as usize);
                    continue;
                }
                other => panic!("unexpected encoding {other}"),
            };
            self.rfb.picture.paste(x, y, &Picture { width, height, pixels });
        }
        if !self.is_continuous {
            self.rfb.request(true);
        }
    }

    fn tight(&mut self, width: usize, height: usize) -> Vec<u32> {
        let rgb = |bytes: &[u8]| Picture::from_rgb(0, 0, bytes, 3).pixels;
        let control = self.number(1) as usize;
        (0..4)
            .filter(|stream| control & 1 << stream != 0)
            .for_each(|stream| self.streams[stream].reset(true));
        match control >> 4 {
            8 => return vec![self.number(3); width * height],
            9 => {
                let jpeg = self.sized();
                let decode =
                    || turbojpeg::decompress(&jpeg, turbojpeg::PixelFormat::RGB).unwrap().pixels;
                return if self.decodes { rgb(&decode()) } else { Vec::new() };
            }
            _ => {}
        }
        let colours = if control & 0x40 != 0 && self.number(1) == 1 {
            self.number(1) as usize + 1
        } else {
            0
        };
        let palette = rgb(&self.read(colours * 3));
        let row = [width * 3, width, width.div_ceil(8), width][colours.min(3)];
        let mut data = Vec::with_capacity(row * height + 1);
        if row * height < 12 {
            data = self.read(row * height);
        } else {
            let packed = self.sized();
            self.streams[control >> 4 & 3]
                .decompress_vec(&packed, &mut data, FlushDecompress::Sync)
                .unwrap();
        }
        let bit = |index: usize| {
            data[index / width * row + index % width / 8] >> (7 - index % width % 8) & 1
        };
        match colours {
            0 => rgb(&data),
            2 => (0..width * height).map(|index| palette[usize::from(bit(index))]).collect(),
            _ => data.iter().map(|&index| palette[usize::from(index)]).collect(),
        }
    }

    fn sized(&mut self) -> Vec<u8> {
        let mut length = 0;
        for shift in [0, 7, 14] {
            let byte = self.number(1) as usize;
            length |= if shift == 14 { byte } else { byte & 127 } << shift;
            if byte < 128 {
                break;
            }
        }
        self.read(length)
    }
}
