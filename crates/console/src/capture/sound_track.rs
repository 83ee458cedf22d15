//! The sound of a recording: what the guest has played, with silence wherever it has not.

use std::io;
use std::time::Duration;

use tokio::time::Instant;
use virtgpud_ipc::device::Samples;

use crate::limits::SILENCE_AFTER;
use crate::sound::opus::Encoder;
use crate::sound::{Listener, PACKET_PAIRS, Pair};

/// A gapless stream of Opus packets, in step with a video.
pub struct SoundTrack {
    listener: Listener,
    encoder: Encoder,
    start: Instant,
    /// How many pairs of samples have been encoded.
    length: u64,
}

impl SoundTrack {
    /// A track that begins at `start`.
    pub fn new(listener: Listener, start: Instant) -> io::Result<Self> {
        Ok(Self { listener, encoder: Encoder::new()?, start, length: 0 })
    }

    /// The time up to which the track has been encoded.
    fn end(&self) -> Duration {
        Samples::duration(self.length as usize)
    }

    /// Encodes the sound that has come by `time`, and returns the new packets.
    ///
    /// The last moments are left open, since their sound may still come. With `is_last`, they are
    /// filled with silence instead.
    pub fn advance(&mut self, time: Duration, is_last: bool) -> io::Result<Vec<Vec<u8>>> {
        let mut packets = Vec::new();
        while let Some(period) = self.listener.waiting() {
            let begins = period.begins.saturating_duration_since(self.start);
            if is_last && begins >= time {
                break;
            }
            // A period that is only a little late still joins the one before.
            if begins > self.end() + SILENCE_AFTER / 2 {
                self.add_silence_until(begins, &mut packets)?;
            }
            self.add(&period.samples, &mut packets)?;
        }
        let known_until = if is_last { time } else { time.saturating_sub(SILENCE_AFTER) };
        self.add_silence_until(known_until, &mut packets)?;
        Ok(packets)
    }

    fn add_silence_until(&mut self, time: Duration, packets: &mut Vec<Vec<u8>>) -> io::Result<()> {
        while self.end() < time {
            self.add(&[[0; 2]; PACKET_PAIRS], packets)?;
        }
        Ok(())
    }

    fn add(&mut self, samples: &[Pair], packets: &mut Vec<Vec<u8>>) -> io::Result<()> {
        self.length += samples.len() as u64;
        packets.extend(self.encoder.encode(samples)?);
        Ok(())
    }
}
