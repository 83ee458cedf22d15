//! A small copy of a picture, which is made from its parts as they come.

use super::{Frame, Image, Rect, Size};
use crate::limits::THUMBNAIL_SIDE;

pub struct Thumbnail {
    size: Size,
    /// The side of the square of pixels that becomes one.
    factor: u32,
    /// For each of its pixels: how many have gone into it, and the sums of their red, green and blue.
    sums: Vec<[u32; 4]>,
}

impl Thumbnail {
    pub fn new(whole: Size) -> Self {
        let factor = whole.width.max(whole.height).div_ceil(THUMBNAIL_SIDE).max(1);
        let size = Size::new(whole.width.div_ceil(factor), whole.height.div_ceil(factor));
        Self { size, factor, sums: vec![[0; 4]; size.area()] }
    }

    pub fn of(frame: &Frame) -> Self {
        let (mut thumbnail, mut pixels) = (Self::new(frame.size()), Vec::new());
        for band in frame.bands() {
            frame.read(band, &mut pixels);
            thumbnail.add(band, &pixels);
        }
        thumbnail
    }

    /// `area` must lie within the whole picture.
    pub fn add(&mut self, area: Rect, pixels: &[u32]) {
        for (y, row) in (area.y..).zip(pixels.chunks(area.width.max(1) as usize)) {
            let sums = &mut self.sums[(y / self.factor * self.size.width) as usize..];
            for (x, pixel) in (area.x..).zip(row) {
                let parts = (pixel & 0xff_ffff | 1 << 24).to_be_bytes();
                for (sum, part) in sums[(x / self.factor) as usize].iter_mut().zip(parts) {
                    *sum = sum.saturating_add(part.into());
                }
            }
        }
    }

    /// Whether something has been added to each of its pixels.
    pub fn is_whole(&self) -> bool {
        self.sums.iter().all(|[count, ..]| *count > 0)
    }

    pub fn finish(self) -> Image {
        let mean = |sums: [u32; 4]| {
            u32::from_be_bytes(sums.map(|sum| (sum / sums[0].max(1)) as u8)) & 0xff_ffff
        };
        Image { size: self.size, pixels: self.sums.into_iter().map(mean).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pixel_is_the_mean_of_its_square_even_at_a_ragged_edge() {
        let whole = Size::new(THUMBNAIL_SIDE + 1, 1);
        let mut thumbnail = Thumbnail::new(whole);
        thumbnail.add(Rect::new(0, 0, 2, 1), &[0xff_200000, 0x000040]);
        thumbnail.add(Rect::new(THUMBNAIL_SIDE, 0, 1, 1), &[0xabcdef]);
        let pixels = thumbnail.finish().pixels;
        assert_eq!((pixels[0], pixels[1], pixels.last()), (0x100020, 0, Some(&0xabcdef)));
    }
}
