//! Opus, with libopus.

use std::io;

use opus::{Application, Bitrate, Channels};
use virtgpud_ipc::device::Samples;

use super::{PACKET_PAIRS, Pair};

/// Transparent for music.
const BITS_PER_SECOND: i32 = 128_000;
/// RFC 6716 allows a frame no more.
const MAX_PACKET_BYTES: usize = 1276;

pub struct Encoder {
    opus: opus::Encoder,
    /// Less than a packet.
    rest: Vec<Pair>,
}

impl Encoder {
    pub fn new() -> io::Result<Self> {
        let mut opus = opus::Encoder::new(Samples::RATE, Channels::Stereo, Application::LowDelay)
            .map_err(io::Error::other)?;
        opus.set_bitrate(Bitrate::Bits(BITS_PER_SECOND)).map_err(io::Error::other)?;
        Ok(Self { opus, rest: Vec::new() })
    }

    /// The packets that are complete with `samples`.
    pub fn encode(&mut self, samples: &[Pair]) -> io::Result<Vec<Vec<u8>>> {
        self.rest.extend(samples);
        let (whole, rest) = self.rest.as_chunks::<PACKET_PAIRS>();
        let encode = |pairs: &[Pair; PACKET_PAIRS]| {
            self.opus.encode_vec(pairs.as_flattened(), MAX_PACKET_BYTES)
        };
        let packets = whole.iter().map(encode).collect::<Result<_, _>>().map_err(io::Error::other);
        self.rest = rest.to_vec();
        packets
    }
}
