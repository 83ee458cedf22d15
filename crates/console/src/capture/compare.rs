//! How far a picture is from a reference.

use virtgpud_screen::{Frame, Image, Rect, is_opaque};

const OPAQUE: u32 = 0xff00_0000;

// The colours of a diff.
const RED: u32 = 0xff_0000;
const PALE_BLUE: u32 = 0xb0_c8f0;

/// When two pictures count as the same.
#[derive(Clone, Copy)]
pub struct Criteria {
    /// The part of the screen to look at. `None` is all of it.
    pub region: Option<Rect>,
    /// How far each of red, green and blue may be off.
    pub tolerance: u8,
    /// How many pixels may be further off than that.
    pub max_pixels: u64,
}

/// The outcome of comparing the screen with a reference, pixel by pixel.
pub struct Comparison {
    actual: Image,
    /// For each pixel, how far its worst channel is off; `None` where the reference is transparent.
    distances: Vec<Option<u8>>,
    criteria: Criteria,
    /// Where `actual` lies on the screen.
    area: Rect,
}

/// The largest difference between two pixels in red, green or blue.
#[inline]
pub fn distance(a: u32, b: u32) -> u8 {
    let (a, b) = (a.to_le_bytes(), b.to_le_bytes());
    a[0].abs_diff(b[0]).max(a[1].abs_diff(b[1])).max(a[2].abs_diff(b[2]))
}

impl Criteria {
    /// Copies the region out of `frame`, fully opaque, so that it can be a reference for later
    /// frames. It also returns where that lies on the screen.
    pub fn cut(&self, frame: &Frame) -> Result<(Rect, Image), String> {
        let area = frame.size().region(self.region)?;
        let mut pixels = Vec::new();
        frame.read(area, &mut pixels);
        for pixel in &mut pixels {
            *pixel |= OPAQUE;
        }
        Ok((area, Image { size: area.size(), pixels }))
    }

    /// Compares `frame` with `reference`, which shows either the whole screen or just the region.
    /// Fails with the reason if the sizes do not fit.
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

    /// How many pixels are further off than the tolerance.
    pub fn differing_pixels(&self) -> u64 {
        self.distances.iter().filter(|&&distance| self.is_off(distance)).count() as u64
    }

    /// Whether the pictures count as the same.
    pub fn is_match(&self) -> bool {
        self.differing_pixels() <= self.criteria.max_pixels
    }

    /// Says how many pixels differ, by how much, and where.
    pub fn describe(&self) -> String {
        let differing = self.differing_pixels();
        let compared = self.distances.iter().flatten().count();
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
        let share = 100.0 * differing as f64 / compared.max(1) as f64;
        let worst = self.distances.iter().flatten().max().unwrap_or(&0);
        format!(
            "{differing} of {compared} pixels ({share:.2}%) differ, by up to {worst} of 255, within {bounds}"
        )
    }

    /// The compared area in pale grey, with the differing pixels red and the ignored ones blue.
    pub fn diff(&self) -> Image {
        let pixels =
            self.actual.pixels.iter().zip(&self.distances).map(
                |(pixel, &distance)| match distance {
                    None => PALE_BLUE,
                    _ if self.is_off(distance) => RED,
                    _ => pale_grey(*pixel),
                },
            );
        Image { size: self.actual.size, pixels: pixels.collect() }
    }
}

/// The brightness of `pixel`, squeezed into the lightest third of the greys.
fn pale_grey(pixel: u32) -> u32 {
    const DARKEST: u32 = 170;
    let [_, red, green, blue] = pixel.to_be_bytes().map(u32::from);
    let level = DARKEST + (red + green + blue) / 3 / 3;
    level << 16 | level << 8 | level
}
