//! How far a picture is from a reference.

use virtgpud_screen::{Frame, Image, Rect, is_opaque};

/// What counts as the same.
#[derive(Clone, Copy)]
pub struct Criteria {
    /// The part of the screen that matters, if not all.
    pub region: Option<Rect>,
    /// How far each of red, green and blue may be off.
    pub tolerance: u8,
    /// How many pixels may be further off than that.
    pub max_pixels: u64,
}

pub struct Comparison {
    actual: Image,
    /// For each pixel, how far its worst channel is off; `None` where the reference is transparent.
    distances: Vec<Option<u8>>,
    criteria: Criteria,
    /// Where `actual` lies on the screen.
    area: Rect,
}

/// How far the worst of red, green and blue is off.
#[inline]
pub fn distance(a: u32, b: u32) -> u8 {
    let (a, b) = (a.to_le_bytes(), b.to_le_bytes());
    a[0].abs_diff(b[0]).max(a[1].abs_diff(b[1])).max(a[2].abs_diff(b[2]))
}

impl Criteria {
    /// The part of `frame` that matters, fully opaque, as a reference for later ones.
    pub fn cut(&self, frame: &Frame) -> Result<(Rect, Image), String> {
        let (area, mut pixels) = (frame.size().region(self.region)?, Vec::new());
        frame.read(area, &mut pixels);
        pixels.iter_mut().for_each(|pixel| *pixel |= 0xff00_0000);
        Ok((area, Image { size: area.size(), pixels }))
    }

    /// `reference` shows either the whole screen or just the region.
    pub fn compare(&self, frame: &Frame, reference: &Image) -> Result<Comparison, String> {
        let (area, actual) = self.cut(frame)?;
        let in_reference = match reference.size {
            size if size == area.size() => size.rect(),
            size if size == frame.size() => area,
            size => {
                let region = self
                    .region
                    .map(|region| format!(", and the region {}", region.size()))
                    .unwrap_or_default();
                return Err(format!(
                    "the reference is {size}, but the screen is {}{region}",
                    frame.size()
                ));
            }
        };
        let expected =
            in_reference.rows(reference.size.width).flat_map(|row| &reference.pixels[row]);
        let distances = (actual.pixels.iter().zip(expected))
            .map(|(&actual, &expected)| is_opaque(expected).then(|| distance(actual, expected)));
        Ok(Comparison { distances: distances.collect(), actual, criteria: *self, area })
    }
}

impl Comparison {
    fn is_off(&self, distance: Option<u8>) -> bool {
        distance > Some(self.criteria.tolerance)
    }

    pub fn differing_pixels(&self) -> u64 {
        self.distances.iter().filter(|&&distance| self.is_off(distance)).count() as u64
    }

    pub fn is_match(&self) -> bool {
        self.differing_pixels() <= self.criteria.max_pixels
    }

    pub fn describe(&self) -> String {
        let (differing, compared) =
            (self.differing_pixels(), self.distances.iter().flatten().count());
        let off = (0..).zip(&self.distances).filter(|(_, distance)| self.is_off(**distance));
        let pixels = off.map(|(index, _)| {
            Rect::new(
                self.area.x + index % self.area.width,
                self.area.y + index / self.area.width,
                1,
                1,
            )
        });
        let bounds = pixels.reduce(Rect::union).unwrap_or_default();
        let (share, worst) = (
            100.0 * differing as f64 / compared.max(1) as f64,
            self.distances.iter().flatten().max().unwrap_or(&0),
        );
        format!(
            "{differing} of {compared} pixels ({share:.2}%) differ, by up to {worst} of 255, within {bounds}"
        )
    }

    /// The compared area in pale grey, with the differing pixels red and the ignored ones blue.
    pub fn diff(&self) -> Image {
        let pixels = self.actual.pixels.iter().zip(&self.distances).map(|(pixel, &distance)| {
            let pale = 170
                + pixel.to_be_bytes()[1..].iter().map(|&channel| u32::from(channel)).sum::<u32>()
                    / 9;
            match distance {
                None => 0xb0c8f0,
                _ if self.is_off(distance) => 0xff0000,
                _ => pale * 0x010101,
            }
        });
        Image { size: self.actual.size, pixels: pixels.collect() }
    }
}
