//! Thumbnails: the small pictures in a list of machines.

use crate::{Frame, Image, RGB_MASK, Rect, Size};

/// The longest side of a thumbnail.
const MAX_SIDE: u32 = 480;
/// The most pixels that a [`ThumbnailBuilder`] keeps, which take 4 MiB.
const MAX_SAMPLES: usize = 1 << 20;
/// Marks a sample whose pixel has arrived. The top byte of a pixel is otherwise unused.
const ARRIVED: u32 = 1 << 24;

impl Frame {
    /// This frame, shrunk by a whole factor until no side is longer than 480 pixels.
    pub fn thumbnail(&self) -> Image {
        self.shrunk(thumbnail_size(self.size()))
    }
}

/// Makes the thumbnail of a screen whose parts arrive in any order, in bounded memory.
///
/// A screen of up to a megapixel is kept whole. Of a larger one, only the pixels on a grid are kept.
pub struct ThumbnailBuilder {
    screen: Size,
    /// The distance between two kept pixels, across and down.
    step: u32,
    samples: Image,
}

impl ThumbnailBuilder {
    /// Starts with a black screen, none of which has arrived.
    pub fn new(screen: Size) -> Self {
        let mut step = 1;
        while divided(screen, step).area() > MAX_SAMPLES {
            step += 1;
        }
        let size = divided(screen, step);
        Self { screen, step, samples: Image { size, pixels: vec![0; size.area()] } }
    }

    /// Draws `pixels` over `area`, which must lie within the screen.
    pub fn add(&mut self, area: Rect, pixels: &[u32]) {
        let step = self.step as usize;
        let first_x = area.x.next_multiple_of(self.step);
        for (y, row) in (area.y..).zip(pixels.chunks(area.width.max(1) as usize)) {
            if !y.is_multiple_of(self.step) {
                continue;
            }
            let start = y / self.step * self.samples.size.width + first_x / self.step;
            let on_grid = row.iter().skip((first_x - area.x) as usize).step_by(step);
            for (sample, pixel) in self.samples.pixels[start as usize..].iter_mut().zip(on_grid) {
                *sample = (pixel & RGB_MASK) | ARRIVED;
            }
        }
    }

    /// Whether every pixel that counts for the thumbnail has arrived.
    pub fn is_complete(&self) -> bool {
        self.samples.pixels.iter().all(|sample| sample & ARRIVED != 0)
    }

    /// The thumbnail, which is black where nothing has arrived.
    pub fn finish(self) -> Image {
        let mut thumbnail = self.samples.scaled(thumbnail_size(self.screen));
        for pixel in &mut thumbnail.pixels {
            *pixel &= RGB_MASK;
        }
        thumbnail
    }
}

fn thumbnail_size(screen: Size) -> Size {
    let factor = screen.width.max(screen.height).div_ceil(MAX_SIDE).max(1);
    divided(screen, factor)
}

fn divided(size: Size, factor: u32) -> Size {
    Size::new(size.width.div_ceil(factor), size.height.div_ceil(factor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pixel_is_the_mean_of_its_square() {
        let mut builder = ThumbnailBuilder::new(Size::new(2 * MAX_SIDE, 1));
        builder.add(Rect::new(0, 0, 2, 1), &[0xff_200000, 0x000040]);
        builder.add(Rect::new(2 * MAX_SIDE - 2, 0, 2, 1), &[0xabcdef; 2]);
        let pixels = builder.finish().pixels;
        assert_eq!((pixels[0], pixels[1], pixels.last()), (0x100020, 0, Some(&0xabcdef)));
    }

    #[test]
    fn memory_is_bounded_whatever_the_screen_s_size() {
        for screen in [Size::new(8192, 8192), Size::new(65535, 1024), Size::new(1, 65535)] {
            assert!(ThumbnailBuilder::new(screen).samples.pixels.len() <= MAX_SAMPLES);
        }
    }

    #[test]
    fn parts_off_the_grid_make_a_complete_thumbnail_with_ragged_edges() {
        let screen = Size::new(1921, 1081);
        let mut builder = ThumbnailBuilder::new(screen);
        for part in screen.rect().pieces(Size::new(333, 77)) {
            assert!(!builder.is_complete());
            builder.add(part, &vec![0x2060a0; part.area()]);
        }
        assert!(builder.is_complete());
        assert!(builder.finish() == Frame::solid(screen, 0x2060a0).thumbnail());
    }
}
