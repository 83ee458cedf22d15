//! The built-in OpenH264 on whole 1080p frames on one thread, against x264 at its quickest.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use virtgpud_console::OpenH264;
use virtgpud_screen::{Rect, Size};
use yuv::{
    YuvChromaSubsampling, YuvConversionMode, YuvPlanarImageMut, YuvRange, YuvStandardMatrix,
};

use crate::frames::{self, COUNT};
use crate::meter::milliseconds;
use crate::report::{Report, Samples, Target, in_turn};
use crate::support::{Picture, stdout};

/// What the web viewer gets.
const QUANTIZER: u8 = 24;
const X264: &str = "--quiet --preset ultrafast --tune zerolatency --threads 1 --keyint infinite --ipratio 1 \
                    --input-res 1920x1080 --fps 60 --colormatrix smpte170m";

/// Returns the milliseconds that it took.
fn ours(scene: &[Picture], stream: &Path) -> f64 {
    let (mut encoder, mut bytes) =
        (OpenH264::new(Size::new(1920, 1080), QUANTIZER).unwrap(), Vec::new());
    let time = milliseconds(|| {
        for frame in scene {
            let read = |band: Rect, pixels: &mut [u32]| {
                pixels
                    .copy_from_slice(&frame.pixels[(band.y * band.width) as usize..][..band.area()])
            };
            bytes.extend(encoder.encode(QUANTIZER, false, |canvas| canvas.paint(read)).unwrap());
        }
    });
    std::fs::write(stream, bytes).unwrap();
    time
}

/// Writes what x264 reads. Returns the milliseconds of the colour conversion, which we have to do too.
fn convert(scene: &[Picture], file: &Path) -> f64 {
    let mut file = std::fs::File::create(file).unwrap();
    let mut planes = YuvPlanarImageMut::alloc(1920, 1080, YuvChromaSubsampling::Yuv420);
    let convert = |frame: &Picture| {
        let (range, matrix, mode) =
            (YuvRange::Limited, YuvStandardMatrix::Bt601, YuvConversionMode::Balanced);
        let bytes = bytemuck::cast_slice(&frame.pixels);
        let time = milliseconds(|| {
            yuv::bgra_to_yuv420(&mut planes, bytes, 1920 * 4, range, matrix, mode).unwrap()
        });
        for plane in [&planes.y_plane, &planes.u_plane, &planes.v_plane] {
            file.write_all(plane.borrow()).unwrap();
        }
        time
    };
    scene.iter().map(convert).sum()
}

fn x264(input: &Path, quantizer: u8, stream: &Path) -> f64 {
    let mut x264 = Command::new("x264");
    x264.args(X264.split_whitespace())
        .args(["--qp", &quantizer.to_string(), "-o"])
        .args([stream, input]);
    milliseconds(|| drop(stdout(x264.output().unwrap())))
}

fn megabits(stream: &Path) -> f64 {
    stream.metadata().unwrap().len() as f64 * 8.0 / 1e6 * 60.0 / f64::from(COUNT)
}

/// The median, as ffmpeg decodes it.
fn psnr(stream: &Path, scene: &[Picture]) -> f64 {
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.args(["-v", "error", "-f", "h264", "-i"]).arg(stream);
    ffmpeg.args("-sws_flags accurate_rnd+full_chroma_int -f rawvideo -pix_fmt rgb24 -".split(' '));
    let decoded = ffmpeg.output().unwrap().stdout;
    assert_eq!(decoded.len(), scene.len() * 1920 * 1080 * 3);
    let pairs = decoded.chunks(1920 * 1080 * 3).zip(scene).step_by(5);
    Samples(pairs.map(|(rgb, frame)| Picture::from_rgb(1920, 1080, rgb, 3).psnr(frame)).collect())
        .median()
}

pub fn measure(report: &mut Report) {
    const PEER: &str = "x264";
    let (scene, folder) = (frames::scene(), tempfile::tempdir().unwrap());
    let [input, stream] = ["scene.yuv", "stream.264"].map(|name| folder.path().join(name));
    let conversion = convert(&scene, &input);
    ours(&scene, &stream);
    let (rate, quality) = (megabits(&stream), psnr(&stream, &scene));
    // No setting matches both, so x264 gets the coarsest quantizer with our PSNR, and the finest with our rate.
    let quantizers: Vec<_> = (QUANTIZER - 8..QUANTIZER + 16).collect();
    let first_without = |has_it: &dyn Fn() -> bool| {
        quantizers[quantizers
            .partition_point(|&quantizer| (x264(&input, quantizer, &stream), has_it()).1)]
    };
    let same_psnr = first_without(&|| psnr(&stream, &scene) >= quality) - 1;
    let same_rate = first_without(&|| megabits(&stream) > rate);

    let [[time], [at_psnr], [at_rate]] =
        in_turn(5, [None, Some(same_psnr), Some(same_rate)], |quantizer| {
            let time = quantizer
                .map_or_else(|| ours(&scene, &stream), |it| conversion + x264(&input, it, &stream));
            [time / f64::from(COUNT)]
        });
    let once = |figure: f64| Samples(vec![figure]);
    report.compare(
        "OpenH264 at the same PSNR: CPU a frame, ms",
        &time,
        (PEER, &at_psnr),
        Target::AtMost(1.0),
    );
    x264(&input, same_psnr, &stream);
    let theirs = once(megabits(&stream));
    report.compare(
        "OpenH264 at the same PSNR: Mbit/s",
        &once(rate),
        (PEER, &theirs),
        Target::AtMost(1.0),
    );
    report.compare(
        "OpenH264 at the same bit rate: CPU a frame, ms",
        &time,
        (PEER, &at_rate),
        Target::AtMost(1.0),
    );
    x264(&input, same_rate, &stream);
    report.figure("OpenH264: PSNR in RGB, dB", &once(quality), None);
    report.figure(
        "OpenH264: PSNR of x264 at the same bit rate, dB",
        &once(psnr(&stream, &scene)),
        None,
    );
}
