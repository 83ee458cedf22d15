//! Fragmented MP4 with an H.264 track (ISO/IEC 14496-12 and -15), and perhaps an Opus one.
//!
//! Each frame is a fragment of its own, with its true start and length, so a file that is cut off
//! plays up to the cut. The exception is a cut inside a `moof` box, which ffmpeg may refuse.

use std::ops::Range;
use std::time::Duration;

use mp4_atom::{
    Audio, Avc1, Avcc, Codec, Dinf, Dops, Dref, Encode, Ftyp, Hdlr, Mdat, Mdhd, Mdia, Mfhd, Minf,
    Moof, Moov, Mvex, Mvhd, Opus, Smhd, Stbl, Stco, Stsd, Tfdt, Tfhd, Tkhd, Traf, Trak, Trex, Trun,
    TrunEntry, Url, Visual, Vmhd,
};
use virtgpud_ipc::device::Samples;
use virtgpud_screen::Size;

use crate::h264::nal;
use crate::sound::PACKET_PAIRS;

/// The video track's ticks in a second.
const TIMESCALE: u32 = 90_000;
const VIDEO_TRACK: u32 = 1;
const SOUND_TRACK: u32 = 2;
/// The flags of a sample that can be decoded alone: `sample_depends_on` is 2.
const SYNC_SAMPLE_FLAGS: u32 = 2 << 24;
/// The flags of a sample that needs earlier ones: `sample_depends_on` is 1, and
/// `sample_is_non_sync_sample` is set.
const DEPENDENT_SAMPLE_FLAGS: u32 = 1 << 24 | 1 << 16;
/// The delay of libopus in its low-delay mode, in samples.
const OPUS_PRE_SKIP: u16 = 120;

/// The start of the file. `key_frame` is the first frame, in Annex B.
pub fn header(size: Size, key_frame: &[u8], has_sound: bool) -> Vec<u8> {
    let trak: Vec<_> =
        [video_track(size, key_frame)].into_iter().chain(has_sound.then(sound_track)).collect();
    let trex = trak.iter().map(|track| Trex {
        track_id: track.tkhd.track_id,
        default_sample_description_index: 1,
        ..Default::default()
    });
    let moov = Moov {
        mvhd: Mvhd {
            timescale: TIMESCALE,
            rate: 1.into(),
            volume: 1.into(),
            next_track_id: trak.len() as u32 + 1,
            ..Default::default()
        },
        mvex: Some(Mvex { mehd: None, trex: trex.collect() }),
        trak,
        ..Default::default()
    };
    let ftyp = Ftyp {
        major_brand: b"iso6".into(),
        minor_version: 0,
        compatible_brands: vec![b"iso6".into(), b"avc1".into(), b"mp41".into()],
    };
    [encoded(&ftyp), encoded(&moov)].concat()
}

fn video_track(size: Size, key_frame: &[u8]) -> Trak {
    let (sps, pps) = nal::parameter_sets(key_frame).expect("a key frame has its parameter sets");
    let (width, height) = (size.width as u16, size.height as u16);
    let avc1 = Avc1 {
        visual: Visual { data_reference_index: 1, width, height, ..Default::default() },
        avcc: Avcc::new(sps, pps).expect("the sequence parameter set is long enough"),
        ..Default::default()
    };
    let mut trak = track(VIDEO_TRACK, TIMESCALE, b"vide", avc1.into());
    (trak.tkhd.width, trak.tkhd.height) = (width.into(), height.into());
    trak.mdia.minf.vmhd = Some(Vmhd::default());
    trak
}

fn sound_track() -> Trak {
    let sample_rate = (Samples::RATE as u16).into();
    let audio = Audio { data_reference_index: 1, channel_count: 2, sample_size: 16, sample_rate };
    let dops = Dops {
        output_channel_count: 2,
        pre_skip: OPUS_PRE_SKIP,
        input_sample_rate: Samples::RATE,
        output_gain: 0,
        channel_mapping: None,
    };
    let mut trak =
        track(SOUND_TRACK, Samples::RATE, b"soun", Opus { audio, dops, btrt: None }.into());
    trak.tkhd.volume = 1.into();
    trak.mdia.minf.smhd = Some(Smhd::default());
    trak
}

/// A track without samples, since those all come in fragments.
fn track(track_id: u32, timescale: u32, handler: &[u8; 4], codec: Codec) -> Trak {
    let minf = Minf {
        dinf: Dinf { dref: Dref { entries: vec![Url::default().into()] } },
        stbl: Stbl {
            stsd: Stsd { codecs: vec![codec] },
            stco: Some(Stco::default()),
            ..Default::default()
        },
        ..Default::default()
    };
    Trak {
        tkhd: Tkhd { track_id, enabled: true, in_movie: true, ..Default::default() },
        mdia: Mdia {
            mdhd: Mdhd { timescale, language: "und".into(), ..Default::default() },
            hdlr: Hdlr { handler: handler.into(), name: "virtgpud".into() },
            minf,
        },
        ..Default::default()
    }
}

/// The fragment for one frame, given in Annex B, that is shown from `start` to `end`. `number`
/// counts the fragments from 1.
///
/// A key frame keeps its parameter sets, since the encoder may have changed since the header's.
pub fn frame(number: u32, start: Duration, end: Duration, frame: &[u8]) -> Vec<u8> {
    let ticks = |time: Duration| (time.as_micros() * u128::from(TIMESCALE) / 1_000_000) as u64;
    // In an MP4, each unit has its length in front of it instead of a start code.
    let data = nal::units(frame)
        .flat_map(|unit| [&(unit.len() as u32).to_be_bytes(), unit].concat())
        .collect();
    let flags = if nal::is_key(frame) { SYNC_SAMPLE_FLAGS } else { DEPENDENT_SAMPLE_FLAGS };
    fragment(number, VIDEO_TRACK, ticks(start)..ticks(end), flags, &[data])
}

/// The fragment for some Opus packets. `earlier` is how many packets the track has had before them.
pub fn sound(number: u32, earlier: u64, packets: &[Vec<u8>]) -> Vec<u8> {
    let start = earlier * PACKET_PAIRS as u64;
    fragment(number, SOUND_TRACK, start..start + PACKET_PAIRS as u64, SYNC_SAMPLE_FLAGS, packets)
}

/// A `moof` and an `mdat` box with `samples`. `first` is the time span of the first sample, in the
/// track's ticks, and the others last as long.
fn fragment(
    number: u32,
    track_id: u32,
    first: Range<u64>,
    flags: u32,
    samples: &[Vec<u8>],
) -> Vec<u8> {
    const MDAT_HEADER: i32 = 8;
    let entry = |sample: &Vec<u8>| TrunEntry {
        duration: Some((first.end - first.start) as u32),
        size: Some(sample.len() as u32),
        flags: Some(flags),
        cts: None,
    };
    let moof = |offset| {
        let traf = Traf {
            tfhd: Tfhd { track_id, default_base_is_moof: true, ..Default::default() },
            tfdt: Some(Tfdt { base_media_decode_time: first.start }),
            trun: vec![Trun {
                data_offset: Some(offset),
                samples: Vec::from_iter(samples.iter().map(entry)).into(),
            }],
            ..Default::default()
        };
        encoded(&Moof { mfhd: Mfhd { sequence_number: number }, traf: vec![traf] })
    };
    // The samples' offset counts from the start of the box that holds the offset.
    // So the box is encoded twice, the first time only to measure it.
    let data_offset = moof(0).len() as i32 + MDAT_HEADER;
    [moof(data_offset), encoded(&Mdat { data: samples.concat() })].concat()
}

fn encoded(atom: &impl Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    atom.encode(&mut bytes).expect("the boxes are well formed, and far below 4 GiB");
    bytes
}
