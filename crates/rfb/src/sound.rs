//! The sample formats of QEMU's audio extension.

use std::ops::RangeInclusive;

use crate::ParseError;
use crate::writer::Writer;

/// The sample rates that a viewer may ask for, in Hz.
const RATES: RangeInclusive<u32> = 4000..=192_000;
/// The sample formats are numbered U8, S8, U16, S16, U32 and S32.
const LAST_SAMPLE_FORMAT: u8 = 5;

/// The format in which a viewer wants sound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SoundFormat {
    sample_bytes: usize,
    is_signed: bool,
    is_stereo: bool,
    /// Samples a second in each channel.
    pub rate: u32,
}

impl Default for SoundFormat {
    /// The format that QEMU uses until a viewer names one.
    fn default() -> Self {
        Self { sample_bytes: 2, is_signed: true, is_stereo: true, rate: 44_100 }
    }
}

impl SoundFormat {
    pub(crate) fn new(sample_format: u8, channels: u8, rate: u32) -> Result<Self, ParseError> {
        if sample_format > LAST_SAMPLE_FORMAT
            || !matches!(channels, 1 | 2)
            || !RATES.contains(&rate)
        {
            return Err(ParseError::UnsupportedSoundFormat { sample_format, channels, rate });
        }
        Ok(Self {
            sample_bytes: 1 << (sample_format / 2),
            is_signed: sample_format % 2 == 1,
            is_stereo: channels == 2,
            rate,
        })
    }

    pub(crate) fn write(self, writer: Writer) -> Writer {
        let sample_format = self.sample_bytes.ilog2() as u8 * 2 + u8::from(self.is_signed);
        let channels = if self.is_stereo { 2 } else { 1 };
        writer.u8(sample_format).u8(channels).u32(self.rate)
    }

    /// Appends one stereo pair of 16-bit samples to `out`, in this format.
    ///
    /// The extension leaves the byte order open. QEMU and its viewers use little-endian.
    #[inline]
    pub fn put(self, [left, right]: [i16; 2], out: &mut Vec<u8>) {
        let samples: &[i16] = if self.is_stereo { &[left, right] } else { &[left.midpoint(right)] };
        let sign_flip = if self.is_signed { 0 } else { i32::MIN };
        for &sample in samples {
            let wide = (i32::from(sample) << 16) ^ sign_flip;
            out.extend(&wide.to_le_bytes()[4 - self.sample_bytes..]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_are_narrowed_mixed_and_offset() {
        let put = |sample_format, channels| {
            let mut out = Vec::new();
            SoundFormat::new(sample_format, channels, 8000)
                .unwrap()
                .put([0x1234, 0x3456], &mut out);
            out
        };
        assert_eq!(put(3, 2), [0x34, 0x12, 0x56, 0x34]);
        assert_eq!(put(0, 1), [0xa3]);
        assert_eq!(put(5, 1), [0, 0, 0x45, 0x23]);
    }

    #[test]
    fn odd_formats_are_refused() {
        for (sample_format, channels, rate) in [(6, 2, 8000), (3, 0, 8000), (3, 3, 8000), (3, 2, 0)]
        {
            assert!(SoundFormat::new(sample_format, channels, rate).is_err());
        }
    }
}
