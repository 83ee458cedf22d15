//! Fragmented MP4 with one H.264 track (ISO/IEC 14496-12 and -15).
//!
//! Each frame is a fragment of its own, with its true start and length, so a file that is cut off
//! anywhere plays up to the cut.

use std::time::Duration;

use crate::display::Size;

/// Ticks a second.
const TIMESCALE: u32 = 90_000;
const SPS: u8 = 7;
const PPS: u8 = 8;
const IDENTITY_MATRIX: [u32; 9] = [0x10000, 0, 0, 0, 0x10000, 0, 0, 0, 0x4000_0000];

fn boxed(kind: &[u8; 4], parts: &[&[u8]]) -> Vec<u8> {
    let length = 8 + parts.iter().map(|part| part.len() as u32).sum::<u32>();
    [&[&length.to_be_bytes()[..], kind], parts].concat().concat()
}

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()).collect()
}

/// The start of the file. `key_frame` is the first frame, in Annex B.
pub fn header(size: Size, key_frame: &[u8]) -> Vec<u8> {
    let set = |kind| {
        openh264::nal_units(key_frame)
            .map(without_start_code)
            .find(|unit| unit[0] & 0x1f == kind)
            .unwrap_or(&[0; 4])
    };
    let sized = |unit: &[u8]| [&(unit.len() as u16).to_be_bytes(), unit].concat();
    // The profile and level, lengths of four bytes, and one parameter set of each kind.
    let avcc = boxed(
        b"avcC",
        &[&[1], &set(SPS)[1..4], &[0xff, 0xe1], &sized(set(SPS)), &[1], &sized(set(PPS))],
    );
    let picture = words(&[0, 1, 0, 0, 0, 0, size.width << 16 | size.height, 72 << 16, 72 << 16, 0]);
    let avc1 = boxed(b"avc1", &[&picture, &[0, 1], &[0; 32], &[0, 24, 0xff, 0xff], &avcc]);
    let no_samples = [(b"stts", 8), (b"stsc", 8), (b"stsz", 12), (b"stco", 8)]
        .map(|(kind, length)| boxed(kind, &[&vec![0; length]]));
    let stbl = boxed(b"stbl", &[&boxed(b"stsd", &[&words(&[0, 1]), &avc1]), &no_samples.concat()]);
    let dinf =
        boxed(b"dinf", &[&boxed(b"dref", &[&words(&[0, 1]), &boxed(b"url ", &[&words(&[1])])])]);
    let minf = boxed(b"minf", &[&boxed(b"vmhd", &[&words(&[1, 0, 0])]), &dinf, &stbl]);
    // 0x55c4 is the language "und".
    let mdhd = boxed(b"mdhd", &[&words(&[0, 0, 0, TIMESCALE, 0, 0x55c4 << 16])]);
    let mdia = boxed(
        b"mdia",
        &[&mdhd, &boxed(b"hdlr", &[&[0; 8], b"vide", &[0; 12], b"virtgpud\0"]), &minf],
    );
    let matrix = words(&IDENTITY_MATRIX);
    let tkhd = boxed(
        b"tkhd",
        &[
            &words(&[3, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
            &matrix,
            &words(&[size.width << 16, size.height << 16]),
        ],
    );
    let mvhd = boxed(
        b"mvhd",
        &[
            &words(&[0, 0, 0, TIMESCALE, 0, 0x10000, 0x100 << 16, 0, 0]),
            &matrix,
            &[0; 24],
            &words(&[2]),
        ],
    );
    let mvex = boxed(b"mvex", &[&boxed(b"trex", &[&words(&[0, 1, 1, 0, 0, 0])])]);
    let moov = boxed(b"moov", &[&mvhd, &boxed(b"trak", &[&tkhd, &mdia]), &mvex]);
    [boxed(b"ftyp", &[b"iso6", &[0; 4], b"iso6avc1mp41"]), moov].concat()
}

/// One frame, in Annex B, that is shown from `start` to `end`. `number` counts from 1.
pub fn fragment(
    number: u32,
    start: Duration,
    end: Duration,
    frame: &[u8],
    is_key: bool,
) -> Vec<u8> {
    const OFFSETS_FROM_MOOF: u32 = 0x2_0000;
    const HAS_OFFSET_DURATION_SIZE_FLAGS: u32 = 0x701;
    let ticks = |time: Duration| (time.as_micros() * u128::from(TIMESCALE) / 1_000_000) as u64;
    let slices = openh264::nal_units(frame)
        .map(without_start_code)
        .filter(|unit| !matches!(unit[0] & 0x1f, SPS | PPS));
    let sample: Vec<u8> =
        slices.flat_map(|unit| [&(unit.len() as u32).to_be_bytes(), unit].concat()).collect();
    let (duration, flags) =
        ((ticks(end) - ticks(start)) as u32, if is_key { 0x200_0000 } else { 0x101_0000 });
    let moof = |offset: u32| {
        let trun = boxed(
            b"trun",
            &[&words(&[
                HAS_OFFSET_DURATION_SIZE_FLAGS,
                1,
                offset,
                duration,
                sample.len() as u32,
                flags,
            ])],
        );
        let tfdt = boxed(b"tfdt", &[&words(&[1 << 24]), &ticks(start).to_be_bytes()]);
        let traf =
            boxed(b"traf", &[&boxed(b"tfhd", &[&words(&[OFFSETS_FROM_MOOF, 1])]), &tfdt, &trun]);
        boxed(b"moof", &[&boxed(b"mfhd", &[&words(&[0, number])]), &traf])
    };
    [moof(moof(0).len() as u32 + 8), boxed(b"mdat", &[&sample])].concat()
}

/// A unit never ends in zero, so trailing zeros belong to the next start code.
fn without_start_code(mut unit: &[u8]) -> &[u8] {
    while let [rest @ .., 0] = unit {
        unit = rest;
    }
    &unit[unit.iter().position(|&byte| byte == 1).map_or(0, |one| one + 1)..]
}
