//! The EDID (version 1.4) of a virtual monitor: a base block, and up to two extension blocks.

mod extensions;
mod timing;

use virtgpud_screen::Size;

use self::timing::Timing;

const BLOCK_BYTES: usize = 128;
const HEADER: [u8; 8] = [0x00, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x00];
/// "RHT" in five bits a letter. By Red Hat's id, desktops know virtio monitors as virtual.
const MANUFACTURER_ID: [u8; 2] = [0x49, 0x14];
const PRODUCT_CODE: [u8; 2] = 0x1050u16.to_le_bytes();
const YEAR_OF_MANUFACTURE: u32 = 2024;
const WEEK_UNSPECIFIED: u8 = 0;
const VERSION_AND_REVISION: [u8; 2] = [1, 4];
/// Digital, 8 bits a colour, DisplayPort.
const VIDEO_INPUT: u8 = 0xa5;
/// A gamma of 2.2, as hundredths above 1.
const GAMMA: u8 = 120;
/// The colour space is sRGB, and the first timing is the native one.
const FEATURE_SUPPORT: u8 = 0x06;
/// sRGB's red, green, blue and white points, packed as bytes 25 to 34.
const SRGB_CHROMATICITY: [u8; 10] = [0xee, 0x91, 0xa3, 0x54, 0x4c, 0x99, 0x26, 0x0f, 0x50, 0x54];
/// 640x480, 800x600 and 1024x768 at 60 Hz.
const ESTABLISHED_TIMINGS: [u8; 3] = [0x21, 0x08, 0x00];

const ASPECT_16_10: u8 = 0;
const ASPECT_5_4: u8 = 2;
const ASPECT_16_9: u8 = 3;
/// Modes at 60 Hz, each as its width and its aspect ratio.
const STANDARD_TIMINGS: [(u32, u8); 8] = [
    (1280, ASPECT_16_9),
    (1280, ASPECT_16_10),
    (1280, ASPECT_5_4),
    (1440, ASPECT_16_10),
    (1600, ASPECT_16_9),
    (1680, ASPECT_16_10),
    (1920, ASPECT_16_9),
    (1920, ASPECT_16_10),
];
const UNUSED_STANDARD_TIMING: [u8; 2] = [1, 1];
/// These are too wide for a standard timing, so each takes a descriptor.
const LARGE_MODES: [Size; 2] = [Size::new(2560, 1440), Size::new(3840, 2160)];
const USUAL_REFRESH_RATE: u32 = 60;

const TAG_PRODUCT_NAME: u8 = 0xfc;
const TAG_DUMMY: u8 = 0x10;
const NAME: &[u8] = b"virtgpud";
/// The descriptors end where the count of extensions and the checksum begin.
const DESCRIPTORS_END: usize = BLOCK_BYTES - 2;

/// The EDID of a monitor that prefers `mode`. Unless `exact`, it also has the usual modes up to 4K.
pub fn edid(head: usize, mode: Size, refresh_rate: u32, exact: bool) -> Vec<u8> {
    let preferred = Timing::new(mode, refresh_rate);
    let millimetres = physical_size(mode);
    let mut extensions = Vec::new();
    if !exact {
        extensions.push(extensions::cta(preferred.fits_descriptor()));
    }
    if !preferred.fits_descriptor() {
        extensions.push(extensions::display_id(&preferred, millimetres));
    }

    let mut edid = HEADER.to_vec();
    push_identification(&mut edid, head);
    push_display_parameters(&mut edid, millimetres);
    push_usual_timings(&mut edid, exact);
    push_descriptors(&mut edid, first_timing(mode, refresh_rate), millimetres, exact);
    edid.push(extensions.len() as u8);
    edid.push(checksum(&edid));
    edid.extend(extensions.concat());
    edid
}

/// The size in millimetres at 96 dots an inch, so that desktops do not scale.
fn physical_size(mode: Size) -> Size {
    const TENTHS_OF_MM_PER_INCH: u32 = 254;
    const DOTS_PER_INCH: u32 = 96;
    let millimetres = |pixels: u32| pixels * TENTHS_OF_MM_PER_INCH / (10 * DOTS_PER_INCH);
    Size::new(millimetres(mode.width), millimetres(mode.height))
}

/// The timing that the base block prefers. A mode that is too large for that block goes in an
/// extension. The base block then gets a smaller stand-in, which Linux drops because it does not
/// match the display info.
fn first_timing(mode: Size, refresh_rate: u32) -> Timing {
    let halve = |side: u32| side.div_ceil(2).max(64);
    let mut timing = Timing::new(mode, refresh_rate);
    while !timing.fits_descriptor() {
        let size = Size::new(halve(timing.size.width), halve(timing.size.height));
        timing = Timing::new(size, refresh_rate.min(USUAL_REFRESH_RATE));
    }
    timing
}

fn push_identification(edid: &mut Vec<u8>, head: usize) {
    let serial_number = head as u32 + 1;
    edid.extend(MANUFACTURER_ID);
    edid.extend(PRODUCT_CODE);
    edid.extend(serial_number.to_le_bytes());
    edid.extend([WEEK_UNSPECIFIED, (YEAR_OF_MANUFACTURE - 1990) as u8]);
    edid.extend(VERSION_AND_REVISION);
}

fn push_display_parameters(edid: &mut Vec<u8>, millimetres: Size) {
    let centimetres = |side: u32| ((side + 5) / 10) as u8;
    edid.push(VIDEO_INPUT);
    edid.extend([centimetres(millimetres.width), centimetres(millimetres.height)]);
    edid.extend([GAMMA, FEATURE_SUPPORT]);
    edid.extend(SRGB_CHROMATICITY);
}

/// Adds the established and the standard timings, or with `exact` their empty fields.
fn push_usual_timings(edid: &mut Vec<u8>, exact: bool) {
    edid.extend(if exact { [0; 3] } else { ESTABLISHED_TIMINGS });
    for (width, aspect) in STANDARD_TIMINGS {
        let timing = [(width / 8 - 31) as u8, aspect << 6];
        edid.extend(if exact { UNUSED_STANDARD_TIMING } else { timing });
    }
}

/// Adds the four descriptors: the detailed timings, the monitor's name, and dummies for the rest.
fn push_descriptors(edid: &mut Vec<u8>, first: Timing, millimetres: Size, exact: bool) {
    edid.extend(first.descriptor(millimetres));
    for large in LARGE_MODES {
        if !exact && large != first.size {
            edid.extend(Timing::new(large, USUAL_REFRESH_RATE).descriptor(millimetres));
        }
    }
    let mut name = [b' '; 13];
    name[..NAME.len()].copy_from_slice(NAME);
    name[NAME.len()] = b'\n';
    push_display_descriptor(edid, TAG_PRODUCT_NAME, name);
    while edid.len() < DESCRIPTORS_END {
        push_display_descriptor(edid, TAG_DUMMY, [0; 13]);
    }
}

fn push_display_descriptor(edid: &mut Vec<u8>, tag: u8, data: [u8; 13]) {
    edid.extend([0, 0, 0, tag, 0]);
    edid.extend(data);
}

/// The byte that brings the sum of `bytes` to zero.
fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum: u8, byte| sum.wrapping_sub(*byte))
}
