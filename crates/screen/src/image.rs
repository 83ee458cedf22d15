//! Pictures that are held in one piece.

use crate::{Rect, Size};

/// A picture as one array of pixels, row after row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub size: Size,
    pub pixels: Vec<u32>,
}

impl Image {
    /// Crops the picture to `region`, or keeps all of it if there is none.
    ///
    /// Fails with a message for the user if the region does not lie within the picture.
    pub fn cut(self, region: Option<Rect>) -> Result<Self, String> {
        let area = self.size.region(region)?;
        let pixels = area.rows(self.size.width).flat_map(|row| &self.pixels[row]);
        Ok(Self { size: area.size(), pixels: pixels.copied().collect() })
    }
}

/// Whether a pixel of a reference picture counts: it does unless it is more than half transparent.
pub fn is_opaque(pixel: u32) -> bool {
    pixel >> 24 >= 128
}
