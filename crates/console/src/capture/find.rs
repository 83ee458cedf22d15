//! Looking for a small picture on the screen.
//!
//! The picture is called the part. Every place on the screen is tried, and three tricks rule nearly
//! all of them out after a pixel or two:
//!
//! - The part's pixels are compared in the order of how rare their colours are on the screen.
//! - A pixel of the part that has ruled one place out is tried first at the next.
//! - A pixel of the screen that has ruled one place out is tried against the places beside it. That
//!   helps with a part of one colour, which has nothing rare.

use virtgpud_screen::{Frame, Image, Rect, is_opaque};

use super::compare::{Criteria, distance};
use crate::limits::MAX_SEARCH_STEPS;

/// Only so many of the part's pixels are put in order. A place that passes them is all but a match.
const ORDERED_PROBES: usize = 1024;
/// With some tolerance, a place this many pixels beside the right one may match too.
const NEARBY: u32 = 8;

/// The rarity of colours is estimated from one in this many of the screen's pixels.
const SAMPLING_STEP: usize = 7;
/// Multiplying by this scatters neighbouring numbers. It is 2^32 divided by the golden ratio.
const SCATTER: u32 = 0x9e37_79b9;

/// A pixel of the part.
#[derive(Clone, Copy)]
struct Probe {
    /// The distance from the part's top-left corner, as an index into the screen's pixels.
    offset: u32,
    colour: u32,
}

struct Search<'a> {
    screen: Image,
    part: &'a Image,
    /// The pixel of the screen that has ruled the last place out.
    obstacle: (u32, u32),
    probes: Vec<Probe>,
    criteria: Criteria,
    /// How many pixels have been compared, which bounds the search.
    steps: u64,
}

/// The first place from the top left at which `part` is in `frame`. Fails with the reason if the
/// search makes no sense, or would take too long.
pub fn find(frame: &Frame, part: &Image, criteria: Criteria) -> Result<Option<Rect>, String> {
    let (area, screen) = criteria.cut(frame)?;
    let last_x = area.width.checked_sub(part.size.width);
    let Some((last_x, last_y)) = last_x.zip(area.height.checked_sub(part.size.height)) else {
        let what = if criteria.region.is_some() { "region" } else { "screen" };
        let size = area.size();
        return Err(format!(
            "the part is {}, which is larger than the {what} at {size}",
            part.size
        ));
    };
    let probes = probes(&screen, part);
    let mut search = Search { screen, part, obstacle: (0, 0), probes, criteria, steps: 0 };
    if search.probes.len() as u64 <= criteria.max_pixels {
        return Err("the part would match anywhere, as it has no opaque pixels beyond those that may differ".into());
    }
    for y in 0..=last_y {
        for x in 0..=last_x {
            if !search.is_obstructed(x, y) && search.matches(x, y) {
                let (x, y) = search.best_near(x, y, last_x, last_y);
                return Ok(Some(Rect::new(
                    area.x + x,
                    area.y + y,
                    part.size.width,
                    part.size.height,
                )));
            } else if search.steps > MAX_SEARCH_STEPS {
                return Err(
                    "too many places nearly match; allow fewer pixels to differ, or give a region"
                        .into(),
                );
            }
        }
    }
    Ok(None)
}

/// The opaque pixels of `part`, with the colours that are rarest on `screen` first.
fn probes(screen: &Image, part: &Image) -> Vec<Probe> {
    // Colours are counted by the top five bits of red, green and blue.
    let bin =
        |colour: u32| (colour >> 9 & 0x7c00 | colour >> 6 & 0x3e0 | colour >> 3 & 0x1f) as usize;
    let mut counts = vec![0u32; 1 << 15];
    for &pixel in screen.pixels.iter().step_by(SAMPLING_STEP) {
        counts[bin(pixel)] += 1;
    }
    let rows = (0..).zip(part.pixels.chunks(part.size.width as usize));
    let all = rows.flat_map(|(y, row)| {
        (y * screen.size.width..).zip(row).map(|(offset, &colour)| Probe { offset, colour })
    });
    let mut probes: Vec<_> = all.filter(|probe| is_opaque(probe.colour)).collect();
    // Neighbours tend to agree, so the probes of one colour are shuffled.
    let rank = |probe: &Probe| (counts[bin(probe.colour)], probe.offset.wrapping_mul(SCATTER));
    let first = if probes.len() > ORDERED_PROBES {
        probes.select_nth_unstable_by_key(ORDERED_PROBES, rank).0
    } else {
        &mut probes[..]
    };
    first.sort_unstable_by_key(rank);
    probes
}

impl Search<'_> {
    /// Whether the last obstacle rules this place out too.
    fn is_obstructed(&self, x: u32, y: u32) -> bool {
        let (left, top) = self.obstacle;
        let size = self.part.size;
        let (across, down) = (left.wrapping_sub(x), top.wrapping_sub(y));
        if self.criteria.max_pixels > 0 || across >= size.width || down >= size.height {
            return false;
        }
        let wanted = self.part.pixels[(down * size.width + across) as usize];
        let shown = self.screen.pixels[(top * self.screen.size.width + left) as usize];
        is_opaque(wanted) && distance(shown, wanted) > self.criteria.tolerance
    }

    /// Whether the part matches with its corner at `x`, `y`. The probes that miss move to the
    /// front.
    fn matches(&mut self, x: u32, y: u32) -> bool {
        let pixels = &self.screen.pixels[(y * self.screen.size.width + x) as usize..];
        let mut misses = 0;
        for index in 0..self.probes.len() {
            let Probe { offset, colour } = self.probes[index];
            if distance(pixels[offset as usize], colour) <= self.criteria.tolerance {
                continue;
            } else if index > misses {
                self.probes.swap(misses, index);
            }
            misses += 1;
            if misses as u64 > self.criteria.max_pixels {
                // A miss at the first probe records no obstacle: dividing would cost more than it saves.
                if index > 0 {
                    let width = self.screen.size.width;
                    self.obstacle = (x + offset % width, y + offset / width);
                }
                self.steps += index as u64;
                return false;
            }
        }
        self.steps += self.probes.len() as u64;
        true
    }

    /// Of the matches around the first one, the place with the least total error.
    fn best_near(&mut self, x: u32, y: u32, last_x: u32, last_y: u32) -> (u32, u32) {
        let mut best = (x, y);
        let mut least_error = self.error(x, y);
        for y in y..=last_y.min(y + NEARBY) {
            for x in x.saturating_sub(NEARBY)..=last_x.min(x + NEARBY) {
                if least_error > 0 && self.steps <= MAX_SEARCH_STEPS && self.matches(x, y) {
                    let error = self.error(x, y);
                    if error < least_error {
                        best = (x, y);
                        least_error = error;
                    }
                }
            }
        }
        best
    }

    /// The sum of the distances of all the part's pixels, with its corner at `x`, `y`.
    fn error(&self, x: u32, y: u32) -> u64 {
        let pixels = &self.screen.pixels[(y * self.screen.size.width + x) as usize..];
        let off = |probe: &Probe| u64::from(distance(pixels[probe.offset as usize], probe.colour));
        self.probes.iter().map(off).sum()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use virtgpud_screen::{Pixels, Size};

    use super::*;

    /// Mostly of one colour, so that there are many near matches.
    fn image(width: u32, height: u32) -> impl Strategy<Value = Image> {
        let pixel = prop_oneof![12 => Just(0xffff_ffff), 2 => Just(0xff00_0000), 1 => Just(0)];
        proptest::collection::vec(pixel, (width * height) as usize)
            .prop_map(move |pixels| Image { size: Size::new(width, height), pixels })
    }

    proptest! {
        #[test]
        fn it_finds_what_trying_every_place_finds(screen in image(24, 20), part in image(5, 4)) {
            let mut frame = Frame::solid(screen.size, 0);
            frame.update(screen.size.rect(), Pixels::packed(&screen.pixels, 24));
            let mut places = (0..=16).flat_map(|y| (0..=19).map(move |x| Rect::new(x, y, 5, 4)));
            let criteria = |region| Criteria { region, tolerance: 0, max_pixels: 0 };
            let first = places.find(|&at| criteria(Some(at)).compare(&frame, &part).unwrap().is_match());
            prop_assert_eq!(find(&frame, &part, criteria(None)), Ok(first));
        }
    }
}
