//! Where one head lies on the guest's tablet, and working that out from where the guest's cursor goes.

use std::collections::BTreeSet;

use super::{Rect, Size};

/// A measured length this close to a sum of the heads' sides is taken to be that sum. That makes up for
/// the guest's rounding, and for an arrow whose hotspot the guest does not report.
const SNAP_PIXELS: f64 = 8.0;

/// A position on the tablet, across and down, from 0 to 1. Some desktops follow it beyond 1.
pub type Spot = [f64; 2];

/// A head's part of the desktop, in that head's pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub rect: Rect,
    /// The size that the tablet is stretched over.
    pub span: Size,
}

/// The pixel of a head at which the guest has put its pointer for a spot.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub spot: Spot,
    pub pixel: [u32; 2],
}

impl Place {
    /// The spot in the middle of a pixel of the head, so that however the guest rounds it gets that pixel.
    pub fn spot_of(self, [x, y]: [u32; 2]) -> Spot {
        let Self { rect, span } = self;
        let middle =
            |start: u32, at: u32, side: u32| f64::from(start) + f64::from(at.min(side - 1)) + 0.5;
        [
            middle(rect.x, x, rect.width) / f64::from(span.width),
            middle(rect.y, y, rect.height) / f64::from(span.height),
        ]
    }

    /// The spot at these fractions of the head's width and height, which may lie between pixels.
    pub fn spot_at(self, [across, down]: [f64; 2]) -> Spot {
        let Self { rect, span } = self;
        let at = |start: u32, fraction: f64, side: u32| {
            f64::from(start) + (fraction * f64::from(side)).clamp(0.0, f64::from(side) - 0.5)
        };
        [
            at(rect.x, across, rect.width) / f64::from(span.width),
            at(rect.y, down, rect.height) / f64::from(span.height),
        ]
    }

    /// The spot at so many `percent` of the head's width and height.
    pub fn spot_at_percent(self, percent: u32) -> Spot {
        self.spot_of([self.rect.width, self.rect.height].map(|side| side * percent / 100))
    }

    /// The pixel of the head that `spot` points at, unless that is outside the head.
    pub fn pixel_at(self, [across, down]: Spot) -> Option<[u32; 2]> {
        let x = ((across * f64::from(self.span.width)) as u32).checked_sub(self.rect.x)?;
        let y = ((down * f64::from(self.span.height)) as u32).checked_sub(self.rect.y)?;
        (x < self.rect.width && y < self.rect.height).then_some([x, y])
    }

    /// The place of a head of this `size` that explains two sightings on it. `all_heads` has the size of
    /// every head, since heads mostly stand edge to edge.
    pub fn fit(size: Size, sightings: [Sighting; 2], all_heads: &[Size]) -> Option<Self> {
        let (x, width) = fit_axis(0, sightings, all_heads.iter().map(|head| head.width))?;
        let (y, height) = fit_axis(1, sightings, all_heads.iter().map(|head| head.height))?;
        Some(Self { rect: Rect { x, y, ..size.rect() }, span: Size::new(width, height) })
    }
}

/// Returns where the head starts on one axis, and the tablet's span there.
fn fit_axis(
    axis: usize,
    [first, second]: [Sighting; 2],
    sides: impl Iterator<Item = u32>,
) -> Option<(u32, u32)> {
    let mut sums = BTreeSet::from([0]);
    for side in sides {
        sums.extend(sums.clone().into_iter().map(|sum| sum + side));
    }
    let pixel = |sighting: Sighting| f64::from(sighting.pixel[axis]) + 0.5;
    let span =
        snap((pixel(second) - pixel(first)) / (second.spot[axis] - first.spot[axis]), &sums)?;
    let start_by = |sighting: Sighting| sighting.spot[axis] * f64::from(span) - pixel(sighting);
    let start = snap(f64::midpoint(start_by(first), start_by(second)), &sums)?;
    (span > 0).then_some((start, span))
}

/// The nearest of `sums` if that is close to `length`, or else `length` itself. `None` if no desktop has that length.
fn snap(length: f64, sums: &BTreeSet<u32>) -> Option<u32> {
    const MAX_LENGTH: f64 = (1 << 20) as f64;
    let distance = |sum: &u32| (f64::from(*sum) - length).abs();
    let nearest = sums.iter().copied().min_by(|a, b| distance(a).total_cmp(&distance(b)));
    let plain = (0.0..MAX_LENGTH).contains(&length).then(|| length.round() as u32);
    nearest.filter(|sum| distance(sum) <= SNAP_PIXELS).or(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADS: [Size; 2] = [Size::new(800, 600), Size::new(1024, 768)];

    /// Fits the second head from a guest that has it at `truth`, and reports its cursor `error` pixels short.
    fn fitted(truth: Place, error: u32) -> Option<Place> {
        let sighting =
            |spot| Sighting { spot, pixel: truth.pixel_at(spot).unwrap().map(|at| at - error) };
        Place::fit(
            HEADS[1],
            [20, 80].map(|percent| sighting(truth.spot_at_percent(percent))),
            &HEADS,
        )
    }

    fn second_head(x: u32, y: u32, width: u32, height: u32) -> Place {
        Place { rect: Rect { x, y, ..HEADS[1].rect() }, span: Size::new(width, height) }
    }

    #[test]
    fn heads_that_stand_edge_to_edge_are_found_even_without_a_hotspot() {
        for truth in [
            second_head(800, 0, 1824, 768),
            second_head(0, 600, 1024, 1368),
            second_head(800, 0, 800, 600),
        ] {
            assert_eq!([fitted(truth, 0), fitted(truth, 4)], [Some(truth); 2]);
        }
    }

    #[test]
    fn a_head_that_is_shifted_or_scaled_is_found() {
        for truth in [second_head(800, 130, 1824, 898), second_head(1600, 0, 2624, 1200)] {
            assert_eq!(fitted(truth, 0), Some(truth));
        }
    }

    #[test]
    fn a_cursor_that_stands_still_or_goes_backwards_fits_nothing() {
        let from = Sighting { spot: [0.2; 2], pixel: [300; 2] };
        for (spot, pixel) in [(0.8, 300), (0.8, 100), (0.2, 300), (0.2, 400)] {
            let to = Sighting { spot: [spot; 2], pixel: [pixel; 2] };
            assert_eq!(Place::fit(HEADS[1], [from, to], &HEADS), None);
        }
    }
}
