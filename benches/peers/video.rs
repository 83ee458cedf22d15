//! H.264 of whole 1080p frames, on one thread, with the colour conversion.

use std::process::Command;

use crate::frames::{self, COUNT};
use crate::h264::Encoder;
use crate::meter::milliseconds;
use crate::report::{Report, Samples, Target, in_turn};
use crate::screen::Size;
use crate::support::Picture;

/// What the web viewer gets.
const QUANTIZER: u8 = 24;

pub fn measure(report: &mut Report) {
    let (scene, mut stream) = (frames::scene(), Vec::new());
    let [[rate, bits]] = in_turn(5, [()], |()| {
        let mut encoder = Encoder::new(Size::new(1920, 1080), QUANTIZER).unwrap();
        stream.clear();
        let time = milliseconds(|| {
            scene.iter().for_each(|frame| _ = encoder.encode(&frame.pixels, &mut stream).unwrap())
        });
        [
            f64::from(COUNT) * 1000.0 / time,
            stream.len() as f64 * 8.0 / 1e6 * 60.0 / f64::from(COUNT),
        ]
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, stream).unwrap();
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.args(["-v", "error", "-f", "h264", "-i"]).arg(file.path());
    let decoded = ffmpeg
        .args("-sws_flags accurate_rnd+full_chroma_int -f rawvideo -pix_fmt rgb24 -".split(' '))
        .output()
        .unwrap()
        .stdout;
    let pictures =
        decoded.chunks(1920 * 1080 * 3).map(|bytes| Picture::from_rgb(1920, 1080, bytes, 3));
    let quality = Samples(pictures.zip(&scene).map(|(seen, frame)| seen.psnr(frame)).collect());
    assert_eq!(quality.0.len(), scene.len());
    report.figure(
        "H.264 at 1080p: frames a second on one core",
        &rate,
        Some(Target::AtLeast(60.0)),
    );
    report.figure("H.264 at 1080p60: Mbit/s", &bits, Some(Target::AtMost(10.0)));
    report.figure("H.264: PSNR in RGB, dB", &quality, None);
}
