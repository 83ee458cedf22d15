//! Encoding sound as Opus, with libopus.

use std::io;

use opus::{Application, Bitrate, Channels};
use virtgpud_ipc::device::Samples;

use super::{PACKET_PAIRS, Pair};

/// At this rate, listeners cannot tell music from the original.
const BITS_PER_SECOND: i32 = 128_000;
/// The most that RFC 6716 allows a packet of one frame.
const MAX_PACKET_BYTES: usize = 1276;

/// Turns a stream of samples into Opus packets of [`PACKET_PAIRS`] each.
pub struct Encoder {
    opus: opus::Encoder,
    /// The samples that do not fill a packet yet.
    rest: Vec<Pair>,
}

impl Encoder {
    pub fn new() -> io::Result<Self> {
        let mut opus = opus::Encoder::new(Samples::RATE, Channels::Stereo, Application::LowDelay)
            .map_err(io::Error::other)?;
        opus.set_bitrate(Bitrate::Bits(BITS_PER_SECOND)).map_err(io::Error::other)?;
        Ok(Self { opus, rest: Vec::new() })
    }

    /// Appends `samples` to the stream, and returns the packets that are now complete.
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
