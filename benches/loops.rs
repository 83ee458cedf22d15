//! The hot loops, at 1080p. The crate exports nothing, so their modules are compiled in here.
#![allow(dead_code, unused_imports, reason = "the modules hold more than is measured")]

#[path = "../src/display/mod.rs"]
mod display;
#[path = "../src/h264.rs"]
mod h264;
#[path = "../src/limits.rs"]
mod limits;
#[path = "../src/vnc/encode/palette.rs"]
mod palette;
#[path = "../src/vnc/scroll.rs"]
mod scroll;
#[path = "../src/sync.rs"]
mod sync;
#[path = "../src/sys.rs"]
mod sys;

use criterion::{Criterion, criterion_group, criterion_main};
use display::{Frame, PixelFormat, Pixels, Size};

const SIZE: Size = Size::new(1920, 1080);

/// Rows that are all different, from `top` on.
fn picture(top: u32) -> (Vec<u32>, Frame) {
    let shade =
        |at: u32| (at % 1920 / 8).wrapping_mul(at / 1920 + top).wrapping_mul(0x9e37_79b1) >> 26;
    let pixels: Vec<_> = (0..SIZE.area() as u32).map(|at| shade(at) * 0x040404).collect();
    let mut frame = Frame::solid(SIZE, 0);
    frame.update(SIZE.rect(), Pixels::packed(&pixels, SIZE.width));
    (pixels, frame)
}

fn frames(criterion: &mut Criterion) {
    let ((pixels, old), (scrolled, new)) = (picture(0), picture(19));
    let mut frame = old.clone();
    for format in [PixelFormat::Bgra, PixelFormat::Rgba] {
        let source = Pixels { data: &pixels, stride: SIZE.width, format };
        criterion.bench_function(&format!("compare {format:?}"), |timer| {
            timer.iter(|| frame.update(SIZE.rect(), source))
        });
    }
    let mut sources =
        [&pixels, &scrolled].into_iter().cycle().map(|data| Pixels::packed(data, SIZE.width));
    criterion.bench_function("replace", |timer| {
        timer.iter(|| frame.update(SIZE.rect(), sources.next().unwrap()))
    });
    criterion.bench_function("find changes", |timer| timer.iter(|| new.changes_since(&old)));
    let mut out = Vec::new();
    criterion.bench_function("read", |timer| timer.iter(|| old.read(SIZE.rect(), &mut out)));
    criterion.bench_function("find a scroll", |timer| {
        timer.iter(|| scroll::find(&old, &new, &[SIZE.rect()]).unwrap())
    });
}

fn encoders(criterion: &mut Criterion) {
    let pictures = [0, 1].map(|top| picture(top).0);
    let mut palette = palette::Palette::default();
    criterion.bench_function("palette", |timer| {
        timer.iter(|| assert!(palette.build(&pictures[0], 256)))
    });
    let (mut encoder, mut pictures) =
        (h264::Encoder::new(SIZE, 24).unwrap(), pictures.iter().cycle());
    criterion.bench_function("H.264", |timer| {
        timer.iter(|| encoder.encode(pictures.next().unwrap(), &mut Vec::new()))
    });
}

criterion_group!(benches, frames, encoders);
criterion_main!(benches);
