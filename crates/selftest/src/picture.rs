//! The test pattern, and comparing a picture with what it should be.

use anyhow::{Result, bail, ensure};
use virtgpud_screen::{Image, RGB_MASK, Size};

/// The colour of the test pattern at a point. Neighbours differ, so that a misplaced pixel shows.
pub fn texel(x: u32, y: u32) -> u32 {
    u32::from_be_bytes([0, (x * 4) as u8, (y * 4) as u8, (x * 37 + y * 91) as u8])
}

/// A picture of the test pattern.
pub fn pattern(size: Size) -> Image {
    let rows = (0..size.height).flat_map(|y| (0..size.width).map(move |x| texel(x, y)));
    Image { size, pixels: rows.collect() }
}

/// Checks that `picture` has this size, and at each point the colour `expected(x, y)`, where `None`
/// allows any colour. The error counts the wrong pixels, and names the first.
pub fn compare(
    picture: &Image,
    size: Size,
    expected: impl Fn(u32, u32) -> Option<u32>,
) -> Result<()> {
    ensure!(picture.size == size, "the picture is {}, and not {size}", picture.size);
    let mut first_wrong = None;
    let mut count = 0;
    for (index, pixel) in (0..).zip(&picture.pixels) {
        let (x, y) = (index % size.width, index / size.width);
        let found = pixel & RGB_MASK;
        if let Some(right) = expected(x, y)
            && right != found
        {
            first_wrong.get_or_insert((x, y, found, right));
            count += 1;
        }
    }
    if let Some((x, y, found, right)) = first_wrong {
        bail!("{count} pixels are wrong; the one at {x},{y} is #{found:06x}, and not #{right:06x}");
    }
    Ok(())
}
