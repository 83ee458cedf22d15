//! Tones, and what has become of them.

use std::f64::consts::TAU;
use std::path::Path;
use std::process::Command;

use super::ensure;

pub const RATE: u32 = 48_000;
const LEVEL: f64 = 16_000.0;

/// Pairs of a left and a right sample.
#[derive(Clone, PartialEq, Eq)]
pub struct Audio {
    pub rate: u32,
    pub pairs: Vec<[i16; 2]>,
}

impl Audio {
    /// A sine on each side.
    pub fn tone(hertz: [f64; 2], seconds: f64) -> Self {
        let sample = |index: u32, hertz: f64| {
            (LEVEL * (TAU * hertz * f64::from(index) / f64::from(RATE)).sin()) as i16
        };
        let pairs =
            (0..(seconds * f64::from(RATE)) as u32).map(|index| hertz.map(|it| sample(index, it)));
        Self { rate: RATE, pairs: pairs.collect() }
    }

    pub fn from_bytes(rate: u32, bytes: &[u8]) -> Self {
        Self { rate, pairs: bytes.as_chunks::<4>().0.iter().copied().map(bytemuck::cast).collect() }
    }

    /// Both sides get the same.
    pub fn from_mono(bytes: &[u8]) -> Self {
        let pairs = bytes.as_chunks().0.iter().map(|&sample| [i16::from_le_bytes(sample); 2]);
        Self { rate: RATE, pairs: pairs.collect() }
    }

    /// Scaled so that its loudest sample has the level of [`Self::tone`]. A browser sets its microphone's gain itself.
    pub fn normalised(self) -> Self {
        let peak = self.pairs.iter().map(|pair| pair[0].unsigned_abs()).max().unwrap_or_default();
        let scale = |sample| (f64::from(sample) * LEVEL / f64::from(peak.max(1))) as i16;
        Self { pairs: self.pairs.iter().map(|pair| pair.map(scale)).collect(), ..self }
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.pairs)
    }

    /// The track of a recording. Fails if ffmpeg has any complaint.
    pub fn of_video(path: &Path) -> Self {
        let mut ffmpeg = Command::new("ffmpeg");
        let output = ffmpeg
            .args(["-v", "error", "-i"])
            .arg(path)
            .args(["-vn", "-f", "s16le", "-"])
            .output()
            .unwrap();
        assert!(output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
        Self::from_bytes(RATE, &output.stdout)
    }

    pub fn seconds(&self) -> f64 {
        self.pairs.len() as f64 / f64::from(self.rate)
    }

    /// From the first loud sample to the last.
    pub fn loud_part(&self) -> std::ops::Range<usize> {
        let is_loud = |pair: &[i16; 2]| f64::from(pair[0]).abs() > LEVEL / 2.0;
        let first = self.pairs.iter().position(is_loud).unwrap_or(0);
        first..self.pairs.iter().rposition(is_loud).unwrap_or(0)
    }

    /// The length of each wave on one side, in seconds.
    fn waves(&self, side: usize) -> Vec<f64> {
        let samples: Vec<_> =
            self.pairs[self.loud_part()].iter().map(|pair| f64::from(pair[side])).collect();
        let rises = samples.windows(2).enumerate().filter(|(_, two)| two[0] < 0.0 && two[1] >= 0.0);
        let times: Vec<_> =
            rises.map(|(index, two)| index as f64 + two[0] / (two[0] - two[1])).collect();
        times.windows(2).map(|two| (two[1] - two[0]) / f64::from(self.rate)).collect()
    }

    /// Passes if each side has that frequency for at least `seconds`, with or without gaps.
    pub fn has_tone(&self, hertz: [f64; 2], seconds: f64) -> Result<(), String> {
        (0..2).try_for_each(|side| {
            let right =
                self.waves(side).into_iter().filter(|wave| (wave * hertz[side] - 1.0).abs() < 0.01);
            let time: f64 = right.sum();
            ensure(time >= seconds, || format!("{time} s of side {side} have {} Hz", hertz[side]))
        })
    }

    /// The waves of a left tone that are cut or stretched, apart from those at its two ends.
    pub fn gaps(&self, hertz: f64) -> usize {
        let waves = self.waves(0);
        waves[10..waves.len() - 10].iter().filter(|&wave| (wave * hertz - 1.0).abs() > 0.03).count()
    }
}
