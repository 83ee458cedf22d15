//! Scaling pictures, for thumbnails, recordings and OCR.
//!
//! Shrinking takes the mean of the pixels that fall into each new one. Enlarging is bilinear.

use std::ops::Range;

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x4;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

use crate::{Frame, Image, Rect, Size};

/// A large picture is scaled about this many rows at a time, which spares a copy of all of it.
const BAND_ROWS: u32 = 64;

/// Scales the top-left part of a picture that has one byte a pixel.
///
/// `part` must lie within `size`, and becomes a picture of the size `to`.
pub fn grey(pixels: &[u8], size: Size, part: Size, to: Size) -> Vec<u8> {
    // The scaler is built for four channels only. Bands keep the wider output small.
    let source: Vec<u32> = pixels.iter().copied().map(u32::from).collect();
    let mut scaled = Vec::with_capacity(to.area());
    let mut wide = Vec::new();
    for y in (0..to.height).step_by(BAND_ROWS as usize) {
        let band = Size::new(to.width, BAND_ROWS.min(to.height - y));
        let top = source_y(y, part, to);
        let height = source_y(y + band.height, part, to) - top;
        wide.resize(band.area(), 0);
        resize(&source, size, Window { width: part.width, top, height }, &mut wide, band);
        scaled.extend(wide.iter().map(|&pixel| pixel as u8));
    }
    scaled
}

impl Image {
    /// This picture, scaled to `size`.
    pub fn scaled(&self, size: Size) -> Self {
        let mut pixels = vec![0; size.area()];
        let window = Window { width: self.size.width, top: 0.0, height: self.size.height.into() };
        resize(&self.pixels, self.size, window, &mut pixels, size);
        Self { size, pixels }
    }
}

impl Frame {
    /// This frame, shrunk to `size`.
    pub fn shrunk(&self, size: Size) -> Image {
        let mut pixels = Vec::new();
        self.read_shrunk(size, 0..size.height, &mut pixels);
        Image { size, pixels }
    }

    /// Replaces the contents of `out` with some rows of this frame as it looks when shrunk to `size`.
    ///
    /// `rows` must lie within `size`.
    pub fn read_shrunk(&self, size: Size, rows: Range<u32>, out: &mut Vec<u32>) {
        let whole = self.size();
        out.resize(size.width as usize * rows.len(), 0);
        if out.is_empty() || whole.area() == 0 {
            return;
        }
        let rows_at_once = (BAND_ROWS * size.height / whole.height).max(1);
        let mut source = Vec::new();
        let mut y = rows.start;
        for band in out.chunks_mut(rows_at_once as usize * size.width as usize) {
            let band_size = Size::new(size.width, band.len() as u32 / size.width);
            let top = source_y(y, whole, size);
            y += band_size.height;
            let bottom = source_y(y, whole, size);

            let first_row = top.floor() as u32;
            let area = Rect::new(0, first_row, whole.width, bottom.ceil() as u32 - first_row);
            self.read(area, &mut source);
            let window = Window { width: whole.width, top: top.fract(), height: bottom - top };
            resize(&source, area.size(), window, band, band_size);
        }
    }
}

/// The part of a source that is scaled. It starts at the left edge, and may cut through rows.
#[derive(Clone, Copy)]
struct Window {
    width: u32,
    top: f64,
    height: f64,
}

/// Where the top of row `y` lies in a source that is scaled from one size to another.
fn source_y(y: u32, from: Size, to: Size) -> f64 {
    // Multiplying first makes the bottom edge come out exactly.
    f64::from(y) * f64::from(from.height) / f64::from(to.height)
}

fn resize(source: &[u32], size: Size, window: Window, out: &mut [u32], to: Size) {
    if size.area() == 0 || to.area() == 0 {
        return;
    }
    let source =
        TypedImageRef::<U8x4>::from_buffer(size.width, size.height, bytemuck::cast_slice(source))
            .expect("the source has the pixels of its size");
    let mut out =
        TypedImage::<U8x4>::from_buffer(to.width, to.height, bytemuck::cast_slice_mut(out))
            .expect("the output has room for its size");
    let filter = if to.width > window.width { FilterType::Bilinear } else { FilterType::Box };
    // Rounding may have put the window's bottom a hair below the source's, which would be refused.
    let mut height = window.height.min(f64::from(size.height) - window.top);
    if window.top + height > f64::from(size.height) {
        height = height.next_down();
    }
    let options = ResizeOptions::new()
        .resize_alg(ResizeAlg::Convolution(filter))
        .crop(0.0, window.top, window.width.into(), height)
        .use_alpha(false);
    Resizer::new().resize_typed(&source, &mut out, &options).expect("the window is in the source");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Pixels;

    #[test]
    fn shrinking_takes_means_and_leaves_out_what_is_not_in_the_part() {
        let pixels = [0, 40, 100, 100, 255, 80, 120, 200, 200, 255];
        assert_eq!(grey(&pixels, Size::new(5, 2), Size::new(4, 2), Size::new(2, 1)), [60, 150]);
    }

    #[test]
    fn enlarging_is_bilinear() {
        let size = Size::new(2, 1);
        assert_eq!(grey(&[0, 200], size, size, Size::new(4, 1)), [0, 50, 150, 200]);
    }

    #[test]
    fn enlarging_leaves_no_seam_between_bands() {
        let ramp: Vec<u8> = (0..80).map(|y| 3 * y).collect();
        let size = Size::new(1, 80);
        let enlarged = grey(&ramp, size, size, Size::new(3, 240));
        let column: Vec<u8> = enlarged.into_iter().step_by(3).collect();
        assert_eq!(column[1..239], (0..238).collect::<Vec<u8>>());
    }

    #[test]
    fn a_frame_shrunk_in_bands_equals_the_picture_shrunk_whole() {
        let size = Size::new(90, 300);
        let pixels: Vec<u32> = (0..size.area() as u32).map(|at| (at * 7919) & 0xff_ffff).collect();
        let mut frame = Frame::solid(size, 0);
        frame.update(size.rect(), Pixels::packed(&pixels, size.width));
        for to in [size, Size::new(30, 100), Size::new(36, 120)] {
            assert_eq!(frame.shrunk(to), frame.to_image().scaled(to));
        }
    }

    proptest! {
        #[test]
        fn a_solid_frame_keeps_its_colour_at_any_size(
            width in 1..40u32, height in 1..9000u32, across in 0..9000u32, down in 0..9000u32,
        ) {
            let to = Size::new(across % width + 1, down % height + 1);
            let image = Frame::solid(Size::new(width, height), 0xff_8001).shrunk(to);
            prop_assert!(image.pixels == vec![0xff_8001; to.area()]);
        }
    }
}
