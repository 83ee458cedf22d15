//! The EDID (version 1.4) of a virtual monitor.

use virtgpud_screen::Size;

const BLOCK: usize = 128;
const NAME: &[u8; 13] = b"virtgpud\n    ";
/// sRGB's red, green, blue and white points, packed as bytes 25 to 34.
const SRGB_CHROMATICITY: [u8; 10] = [0xee, 0x91, 0xa3, 0x54, 0x4c, 0x99, 0x26, 0x0f, 0x50, 0x54];
/// 640x480, 800x600 and 1024x768 at 60 Hz.
const ESTABLISHED_MODES: [u8; 3] = [0x21, 0x08, 0x00];
/// Widths, each with its aspect code: 16:10, 4:3, 5:4 or 16:9.
const STANDARD_MODES: [(u32, u8); 8] =
    [(1280, 3), (1280, 0), (1280, 2), (1440, 0), (1600, 3), (1680, 0), (1920, 3), (1920, 0)];
const LARGE_MODES: [Size; 2] = [Size::new(2560, 1440), Size::new(3840, 2160)];

const H_FRONT_PORCH: u32 = 48;
const H_SYNC: u32 = 32;
const V_FRONT_PORCH: u32 = 3;
const V_SYNC: u32 = 5;

/// A monitor that prefers `mode`. Unless `exact`, it also has the usual modes up to 4K.
pub fn edid(head: usize, mode: Size, refresh_rate: u32, exact: bool) -> Vec<u8> {
    let preferred = Timing::new(mode, refresh_rate);
    // A mode too large for the base block goes in an extension. The base block must then prefer a
    // stand-in, which Linux drops because it does not match the display info.
    let (mut size, mut rate) = (mode, refresh_rate);
    while !Timing::new(size, rate).fits_descriptor() {
        (size, rate) = (
            Size::new(size.width.div_ceil(2).max(64), size.height.div_ceil(2).max(64)),
            rate.min(60),
        );
    }
    let needs_extension = !preferred.fits_descriptor();
    // At 96 dots an inch, so that desktops do not scale.
    let millimetres = Size::new(mode.width * 254 / 960, mode.height * 254 / 960);

    let mut edid = vec![0x00, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x00];
    // Red Hat's id, by which desktops know virtio monitors as virtual; a product; a serial number.
    edid.extend([0x49, 0x14, 0x50, 0x10, head as u8 + 1, 0, 0, 0]);
    // Made in 2024; version 1.4; digital, 8 bits a colour, DisplayPort.
    edid.extend([0, 34, 1, 4, 0xa5]);
    edid.extend([millimetres.width, millimetres.height].map(|side| ((side + 5) / 10) as u8));
    // Gamma 2.2; sRGB, and the first timing is the native one.
    edid.extend([120, 0x06]);
    edid.extend(SRGB_CHROMATICITY);
    edid.extend(if exact { [0; 3] } else { ESTABLISHED_MODES });
    for (width, aspect) in STANDARD_MODES {
        edid.extend(if exact { [1, 1] } else { [(width / 8 - 31) as u8, aspect << 6] });
    }
    edid.extend(Timing::new(size, rate).descriptor(millimetres));
    for large in LARGE_MODES.into_iter().filter(|&large| !exact && large != size) {
        edid.extend(Timing::new(large, 60).descriptor(millimetres));
    }
    edid.extend([0, 0, 0, 0xfc, 0].iter().chain(NAME));
    while edid.len() < BLOCK - 2 {
        edid.extend([0, 0, 0, 0x10].iter().chain(&[0; 14]));
    }
    edid.push(u8::from(!exact) + u8::from(needs_extension));
    edid.push(checksum(&edid));
    if !exact {
        edid.extend(cta(!needs_extension));
    }
    if needs_extension {
        edid.extend(display_id(&preferred, millimetres));
    }
    edid
}

/// A CTA-861 extension block with the 4K modes, which Windows' driver finds nowhere else. That reads
/// only the first extension, and takes every byte of its data blocks but the last for a mode's number.
/// At a zero it reads outside its table, which rules out a video capability block.
fn cta(is_base_native: bool) -> Vec<u8> {
    // 3840x2160 at 60 and at 30 Hz, and 640x480.
    let video = [0x43, 97, 95, 1];
    // Revision 3, where its data blocks end, no overscan, and whether the first timing is native.
    extension([[0x02, 3, 4 + video.len() as u8, 0x80 | u8::from(is_base_native)], video].concat())
}

fn extension(mut block: Vec<u8>) -> Vec<u8> {
    block.resize(BLOCK - 1, 0);
    block.push(checksum(&block));
    block
}

/// A DisplayID 1.3 extension block that holds one preferred timing.
fn display_id(timing: &Timing, millimetres: Size) -> Vec<u8> {
    let words = |values: &[u32]| {
        values.iter().flat_map(|&value| (value as u16).to_le_bytes()).collect::<Vec<_>>()
    };
    let Timing { size, h_blank, v_blank, clock } = *timing;
    let product = [b"RHT".as_slice(), &[0x50, 0x10, 0, 0, 0, 0, 0, 24, 8], &NAME[..8]].concat();
    let aspect =
        (size.width.max(size.height) * 100 / size.width.min(size.height) - 100).min(255) as u8;
    let geometry =
        words(&[millimetres.width * 10, millimetres.height * 10, size.width, size.height]);
    let parameters = [geometry.as_slice(), &[0, 120, aspect, 0x77]].concat();
    // DisplayPort with one link; 8-bit RGB.
    let interface = vec![0xa1, 0x11, 0x02, 0, 0, 0, 0, 0, 0, 0];
    let lengths = [
        size.width,
        h_blank,
        H_FRONT_PORCH | 0x8000,
        H_SYNC,
        size.height,
        v_blank,
        V_FRONT_PORCH,
        V_SYNC,
    ];
    let detail =
        [&(clock - 1).to_le_bytes()[..3], &[0x88], &words(&lengths.map(|length| length - 1))]
            .concat();

    // The version, the length, "a standalone display", and no further sections.
    let mut section = vec![0x13, 0, 3, 0];
    for (tag, block) in [(0x00, product), (0x01, parameters), (0x0f, interface), (0x03, detail)] {
        section.extend([tag, 0, block.len() as u8].iter().chain(&block));
    }
    section[1] = section.len() as u8 - 4;
    section.push(checksum(&section));
    extension([&[0x70], section.as_slice()].concat())
}

fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum: u8, byte| sum.wrapping_sub(*byte))
}

#[derive(Clone, Copy)]
struct Timing {
    size: Size,
    h_blank: u32,
    v_blank: u32,
    /// In units of 10 kHz.
    clock: u32,
}

impl Timing {
    /// Reduced blanking, stretched where the pixel clock would be under 10 MHz and so invalid.
    fn new(size: Size, refresh_rate: u32) -> Self {
        let mut timing = Self { size, h_blank: 160, v_blank: 30, clock: 0 };
        loop {
            let total =
                u64::from(size.width + timing.h_blank) * u64::from(size.height + timing.v_blank);
            timing.clock = (total * u64::from(refresh_rate)).div_ceil(10_000) as u32;
            if timing.clock >= 1000 {
                return timing;
            }
            timing.h_blank += 8;
            timing.v_blank += 8;
        }
    }

    fn fits_descriptor(&self) -> bool {
        self.size.width.max(self.size.height) < 1 << 12 && self.clock < 1 << 16
    }

    /// A detailed timing descriptor.
    fn descriptor(&self, millimetres: Size) -> Vec<u8> {
        let pair = |a: u32, b: u32| [a as u8, b as u8, (a >> 8 << 4 | b >> 8) as u8];
        [
            (self.clock as u16).to_le_bytes().as_slice(),
            &pair(self.size.width, self.h_blank),
            &pair(self.size.height, self.v_blank),
            &[H_FRONT_PORCH as u8, H_SYNC as u8, (V_FRONT_PORCH << 4 | V_SYNC) as u8, 0],
            &pair(millimetres.width, millimetres.height),
            // No borders; separate digital sync, positive horizontally.
            &[0, 0, 0x1a],
        ]
        .concat()
    }
}
