//! Fragmented MP4 with one H.264 track (ISO/IEC 14496-12 and -15).
//!
//! Each frame is a fragment of its own, with its true start and length, so a file that is cut off
//! plays up to the cut. The exception is a cut inside a `moof` box, which ffmpeg may refuse.

use std::time::Duration;

use mp4_atom::{
    Avc1, Avcc, Dinf, Dref, Encode, Ftyp, Hdlr, Mdat, Mdhd, Mdia, Mfhd, Minf, Moof, Moov, Mvex,
    Mvhd, Stbl, Stco, Stsd, Tfdt, Tfhd, Tkhd, Traf, Trak, Trex, Trun, TrunEntry, Url, Visual, Vmhd,
};

use crate::screen::Size;

/// Ticks a second.
const TIMESCALE: u32 = 90_000;
const TRACK: u32 = 1;
const SPS: u8 = 7;
const PPS: u8 = 8;

/// The start of the file. `key_frame` is the first frame, in Annex B.
pub fn header(size: Size, key_frame: &[u8]) -> Vec<u8> {
    let set = |kind| units(key_frame).find(|unit| unit[0] & 0x1f == kind).unwrap_or_default();
    let (width, height) = (size.width as u16, size.height as u16);
    let avc1 = Avc1 {
        visual: Visual { data_reference_index: 1, width, height, ..Default::default() },
        avcc: Avcc::new(set(SPS), set(PPS)).expect("a key frame has its parameter sets"),
        ..Default::default()
    };
    let minf = Minf {
        vmhd: Some(Vmhd::default()),
        dinf: Dinf { dref: Dref { entries: vec![Url::default().into()] } },
        stbl: Stbl {
            stsd: Stsd { codecs: vec![avc1.into()] },
            stco: Some(Stco::default()),
            ..Default::default()
        },
        ..Default::default()
    };
    let trak = Trak {
        tkhd: Tkhd {
            track_id: TRACK,
            enabled: true,
            in_movie: true,
            width: width.into(),
            height: height.into(),
            ..Default::default()
        },
        mdia: Mdia {
            mdhd: Mdhd { timescale: TIMESCALE, language: "und".into(), ..Default::default() },
            hdlr: Hdlr { handler: b"vide".into(), name: "virtgpud".into() },
            minf,
        },
        ..Default::default()
    };
    let trex = Trex { track_id: TRACK, default_sample_description_index: 1, ..Default::default() };
    let moov = Moov {
        mvhd: Mvhd {
            timescale: TIMESCALE,
            rate: 1.into(),
            volume: 1.into(),
            next_track_id: TRACK + 1,
            ..Default::default()
        },
        mvex: Some(Mvex { mehd: None, trex: vec![trex] }),
        trak: vec![trak],
        ..Default::default()
    };
    let ftyp = Ftyp {
        major_brand: b"iso6".into(),
        minor_version: 0,
        compatible_brands: vec![b"iso6".into(), b"avc1".into(), b"mp41".into()],
    };
    [encoded(&ftyp), encoded(&moov)].concat()
}

/// One frame, in Annex B, that is shown from `start` to `end`. `number` counts from 1.
pub fn fragment(
    number: u32,
    start: Duration,
    end: Duration,
    frame: &[u8],
    is_key: bool,
) -> Vec<u8> {
    const STANDS_ALONE: u32 = 0x200_0000;
    const NEEDS_EARLIER_FRAMES: u32 = 0x101_0000;
    const MDAT_HEADER: i32 = 8;
    let ticks = |time: Duration| (time.as_micros() * u128::from(TIMESCALE) / 1_000_000) as u64;
    let slices = units(frame).filter(|unit| !matches!(unit[0] & 0x1f, SPS | PPS));
    let data: Vec<u8> =
        slices.flat_map(|unit| [&(unit.len() as u32).to_be_bytes(), unit].concat()).collect();
    let sample = TrunEntry {
        duration: Some((ticks(end) - ticks(start)) as u32),
        size: Some(data.len() as u32),
        flags: Some(if is_key { STANDS_ALONE } else { NEEDS_EARLIER_FRAMES }),
        cts: None,
    };
    let moof = |offset| {
        let traf = Traf {
            tfhd: Tfhd { track_id: TRACK, default_base_is_moof: true, ..Default::default() },
            tfdt: Some(Tfdt { base_media_decode_time: ticks(start) }),
            trun: vec![Trun { data_offset: Some(offset), samples: vec![sample].into() }],
            ..Default::default()
        };
        encoded(&Moof { mfhd: Mfhd { sequence_number: number }, traf: vec![traf] })
    };
    // The sample's offset counts from the start of the box that holds the offset.
    [moof(moof(0).len() as i32 + MDAT_HEADER), encoded(&Mdat { data })].concat()
}

fn encoded(atom: &impl Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    atom.encode(&mut bytes).expect("the boxes are well formed, and far below 4 GiB");
    bytes
}

fn units(frame: &[u8]) -> impl Iterator<Item = &[u8]> {
    openh264::nal_units(frame).map(without_start_code)
}

/// A unit never ends in zero, so trailing zeros belong to the next start code.
fn without_start_code(mut unit: &[u8]) -> &[u8] {
    while let [rest @ .., 0] = unit {
        unit = rest;
    }
    &unit[unit.iter().position(|&byte| byte == 1).map_or(0, |one| one + 1)..]
}
