//! The samples of a viewer's microphone, between the console, which gets them in bursts, and the guest, which takes
//! them at an even pace.

use std::collections::VecDeque;

use virtgpud_ipc::limits::MAX_SOUND_PERIOD_BYTES;

use crate::limits::{MAX_VOICE_LAG_SAMPLES, VOICE_RESERVE_SAMPLES};

#[derive(Default)]
pub struct VoiceBuffer {
    samples: VecDeque<i16>,
    /// The buffer has filled up since it last ran dry. Until then the guest gets silence.
    is_flowing: bool,
}

impl VoiceBuffer {
    pub fn add(&mut self, samples: &[i16]) {
        self.samples.extend(samples);
        self.keep_newest(MAX_SOUND_PERIOD_BYTES / size_of::<i16>() + MAX_VOICE_LAG_SAMPLES);
    }

    /// The next `count` samples, with silence for those that are missing.
    pub fn take(&mut self, count: usize) -> Vec<i16> {
        if self.samples.len() > count + MAX_VOICE_LAG_SAMPLES {
            self.keep_newest(count + VOICE_RESERVE_SAMPLES);
        }
        self.is_flowing |= self.samples.len() >= count + VOICE_RESERVE_SAMPLES;
        let available = if self.is_flowing { self.samples.len().min(count) } else { 0 };
        self.is_flowing &= available == count;
        let mut period: Vec<_> = self.samples.drain(..available).collect();
        period.resize(count, 0);
        period
    }

    fn keep_newest(&mut self, count: usize) {
        self.samples.drain(..self.samples.len().saturating_sub(count));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: usize = 480;

    #[test]
    fn it_fills_up_first_then_rides_out_a_gap_and_loses_nothing() {
        let mut buffer = VoiceBuffer::default();
        buffer.add(&[1; PERIOD]);
        assert_eq!(buffer.take(PERIOD), [0; PERIOD]);
        buffer.add(&[1; VOICE_RESERVE_SAMPLES + 7]);
        let heard: Vec<_> = (0..20).flat_map(|_| buffer.take(PERIOD)).collect();
        let (voice, silence) = heard.split_at(PERIOD + VOICE_RESERVE_SAMPLES + 7);
        assert!(voice.iter().all(|&it| it == 1) && silence.iter().all(|&it| it == 0));
    }

    #[test]
    fn a_burst_after_a_stall_leaves_no_lasting_delay() {
        let mut buffer = VoiceBuffer::default();
        buffer.add(&vec![1; 1 << 20]);
        buffer.add(&[2; PERIOD + VOICE_RESERVE_SAMPLES]);
        assert_eq!(buffer.take(PERIOD), [2; PERIOD]);
    }
}
