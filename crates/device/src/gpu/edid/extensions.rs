//! The extension blocks of an EDID: CTA-861 and DisplayID.

use virtgpud_screen::Size;

use super::timing::{H_FRONT_PORCH, H_SYNC, Timing, V_FRONT_PORCH, V_SYNC};
use super::{
    BLOCK_BYTES, GAMMA, NAME, PRODUCT_CODE, WEEK_UNSPECIFIED, YEAR_OF_MANUFACTURE, checksum,
};

/// A CTA-861 extension block with the 4K modes, which Windows' driver finds nowhere else.
///
/// That driver reads only the first extension, and takes every byte of its data blocks but the last
/// for a mode's number. At a zero it reads outside its table, which rules out a video capability
/// block. `is_base_native` says whether the base block's first timing is the native one.
pub fn cta(is_base_native: bool) -> Vec<u8> {
    const TAG_CTA: u8 = 0x02;
    const REVISION: u8 = 3;
    const HEADER_BYTES: u8 = 4;
    const UNDERSCAN: u8 = 0x80;
    const VIDEO_DATA_BLOCK: u8 = 2 << 5;
    const VIC_3840X2160_60: u8 = 97;
    const VIC_3840X2160_30: u8 = 95;
    const VIC_640X480_60: u8 = 1;

    let modes = [VIC_3840X2160_60, VIC_3840X2160_30, VIC_640X480_60];
    let end_of_data_blocks = HEADER_BYTES + 1 + modes.len() as u8;
    let native_timings = u8::from(is_base_native);
    let mut block = vec![TAG_CTA, REVISION, end_of_data_blocks, UNDERSCAN | native_timings];
    block.push(VIDEO_DATA_BLOCK | modes.len() as u8);
    block.extend(modes);
    finish(block)
}

/// A DisplayID 1.3 extension block that holds one preferred timing.
pub fn display_id(timing: &Timing, millimetres: Size) -> Vec<u8> {
    const TAG_DISPLAY_ID: u8 = 0x70;
    const VERSION_1_3: u8 = 0x13;
    const STANDALONE_DISPLAY: u8 = 3;
    const FURTHER_SECTIONS: u8 = 0;
    const PRODUCT_IDENTIFICATION: u8 = 0x00;
    const DISPLAY_PARAMETERS: u8 = 0x01;
    const TYPE_I_TIMING: u8 = 0x03;
    const DISPLAY_INTERFACE: u8 = 0x0f;
    const BLOCK_REVISION: u8 = 0;
    /// DisplayPort with one link; 8-bit RGB.
    const INTERFACE: [u8; 10] = [0xa1, 0x11, 0x02, 0, 0, 0, 0, 0, 0, 0];

    let mut data_blocks = Vec::new();
    for (tag, payload) in [
        (PRODUCT_IDENTIFICATION, product_identification()),
        (DISPLAY_PARAMETERS, display_parameters(timing.size, millimetres)),
        (DISPLAY_INTERFACE, INTERFACE.to_vec()),
        (TYPE_I_TIMING, type_i_timing(timing)),
    ] {
        data_blocks.extend([tag, BLOCK_REVISION, payload.len() as u8]);
        data_blocks.extend(payload);
    }
    let length = data_blocks.len() as u8;
    let mut section = vec![VERSION_1_3, length, STANDALONE_DISPLAY, FURTHER_SECTIONS];
    section.extend(data_blocks);
    section.push(checksum(&section));
    finish([&[TAG_DISPLAY_ID], section.as_slice()].concat())
}

fn product_identification() -> Vec<u8> {
    const NO_SERIAL_NUMBER: [u8; 4] = [0; 4];
    let mut payload = b"RHT".to_vec();
    payload.extend(PRODUCT_CODE);
    payload.extend(NO_SERIAL_NUMBER);
    payload.extend([WEEK_UNSPECIFIED, (YEAR_OF_MANUFACTURE - 2000) as u8]);
    payload.push(NAME.len() as u8);
    payload.extend(NAME);
    payload
}

fn display_parameters(size: Size, millimetres: Size) -> Vec<u8> {
    const NO_FEATURES: u8 = 0;
    const EIGHT_BITS_A_COLOUR: u8 = 0x77;
    // The long side over the short one, as hundredths above 1.
    let aspect_ratio = size.width.max(size.height) * 100 / size.width.min(size.height) - 100;
    // The physical size is in tenths of a millimetre.
    let mut payload =
        le_words(&[millimetres.width * 10, millimetres.height * 10, size.width, size.height]);
    payload.extend([NO_FEATURES, GAMMA, aspect_ratio.min(255) as u8, EIGHT_BITS_A_COLOUR]);
    payload
}

/// A detailed timing of type I, which stores each number less one.
fn type_i_timing(timing: &Timing) -> Vec<u8> {
    const PREFERRED: u8 = 0x80;
    const ASPECT_UNDEFINED: u8 = 0x08;
    const POSITIVE_SYNC: u32 = 0x8000;
    let Timing { size, h_blank, v_blank, clock } = *timing;
    let horizontal = [size.width, h_blank, H_FRONT_PORCH | POSITIVE_SYNC, H_SYNC];
    let vertical = [size.height, v_blank, V_FRONT_PORCH, V_SYNC];

    let mut payload = (clock - 1).to_le_bytes()[..3].to_vec();
    payload.push(PREFERRED | ASPECT_UNDEFINED);
    payload.extend(le_words(&horizontal.map(|length| length - 1)));
    payload.extend(le_words(&vertical.map(|length| length - 1)));
    payload
}

/// Each value as 16 bits, little-endian.
fn le_words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|&value| (value as u16).to_le_bytes()).collect()
}

/// Pads an extension block to its length, and ends it with its checksum.
fn finish(mut block: Vec<u8>) -> Vec<u8> {
    block.resize(BLOCK_BYTES - 1, 0);
    block.push(checksum(&block));
    block
}
