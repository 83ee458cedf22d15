//! Noticing that part of the picture has moved up or down, so that a viewer can copy it.
//!
//! This is only a guess. The caller applies it to what the viewer has, and sends what still differs.

use std::collections::HashMap;

use virtgpud_screen::{Frame, PixelFormat, Rect};

/// Less than this is cheap to send anyway.
const MIN_SIDE: u32 = 128;
/// Rows are recognised by a few narrow strips, so that a scroll bar beside them does no harm.
const STRIPS: u32 = 4;
const STRIP_WIDTH: u32 = 48;
const MIN_VOTES: usize = 24;

/// `to` is what lay at `from_y`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scroll {
    pub to: Rect,
    pub from_y: u32,
}

#[derive(Clone)]
pub struct Scrolled {
    pub scroll: Scroll,
    /// What differs after the copy.
    pub rest: Vec<Rect>,
}

/// Finds a copy that spares at least half of `changes`, which lead from `old` to `new`.
pub fn find(old: &Frame, new: &Frame, changes: &[Rect]) -> Option<Scrolled> {
    let bounds = changes.iter().copied().reduce(Rect::union)?;
    if bounds.width.min(bounds.height) < MIN_SIDE {
        return None;
    }
    let distance = likeliest_distance(old, new, bounds)?;
    let height = bounds.height - distance.unsigned_abs();
    let to = Rect { y: bounds.y + (-distance).max(0) as u32, height, ..bounds };
    let scroll = Scroll { to, from_y: to.y.wrapping_add_signed(distance) };

    let mut copied = old.clone();
    copied.update_from(to, PixelFormat::Bgra, |x, y, piece| {
        old.read_into(Rect::new(x, y.wrapping_add_signed(distance), piece.len() as u32, 1), piece);
    });
    let (rest, area) = (new.changes_since(&copied), |rects: &[Rect]| {
        rects.iter().map(|rect| rect.area()).sum::<usize>()
    });
    (area(&rest) * 2 <= area(changes)).then_some(Scrolled { scroll, rest })
}

/// How many rows lower in `old` most rows of `new` are found.
fn likeliest_distance(old: &Frame, new: &Frame, bounds: Rect) -> Option<i32> {
    let (mut votes, mut before, mut after) = (HashMap::<i32, usize>::new(), Vec::new(), Vec::new());
    for index in 0..STRIPS {
        let x = bounds.x + (bounds.width - STRIP_WIDTH) * (2 * index + 1) / (2 * STRIPS);
        let strip = Rect { x, width: STRIP_WIDTH, ..bounds };
        old.read(strip, &mut before);
        new.read(strip, &mut after);
        // A row that is there twice, such as an empty one, says nothing.
        let mut places = HashMap::new();
        for (y, row) in (0..).zip(before.chunks(STRIP_WIDTH as usize)) {
            places.entry(fingerprint(row)).and_modify(|place| *place = None).or_insert(Some(y));
        }
        for (y, row) in (0..).zip(after.chunks(STRIP_WIDTH as usize)) {
            if let Some(place) =
                places.get(&fingerprint(row)).copied().flatten().filter(|&place| place != y)
            {
                *votes.entry(place - y).or_default() += 1;
            }
        }
    }
    let (distance, count) = votes.into_iter().max_by_key(|&(distance, count)| (count, distance))?;
    (count >= MIN_VOTES).then_some(distance)
}

fn fingerprint(row: &[u32]) -> u64 {
    row.iter().fold(0, |hash: u64, &pixel| {
        (hash.rotate_left(5) ^ u64::from(pixel)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}

#[cfg(test)]
mod tests {
    use virtgpud_screen::{Pixels, Size};

    use super::*;

    const WINDOW: Rect = Rect::new(30, 20, 400, 300);

    fn page(top: u32, seed: u32) -> Frame {
        let mut frame = Frame::solid(Size::new(500, 400), 0x336699);
        let pixels: Vec<_> = (top * 400..(top + 300) * 400)
            .map(|at| (at ^ seed).wrapping_mul(0x9e37_79b1) >> 8)
            .collect();
        frame.update(WINDOW, Pixels::packed(&pixels, 400));
        frame
    }

    #[test]
    fn a_scrolled_window_is_copied_both_ways_and_a_new_one_is_not() {
        let find = |new: Frame| {
            find(&page(50, 0), &new, &[WINDOW]).map(|found| (found.scroll, found.rest))
        };
        let down = Scroll { to: Rect { height: 281, ..WINDOW }, from_y: 39 };
        assert_eq!(find(page(69, 0)), Some((down, vec![Rect::new(30, 301, 400, 19)])));
        let up = Scroll { to: Rect { y: 27, height: 293, ..WINDOW }, from_y: 20 };
        assert_eq!(find(page(43, 0)), Some((up, vec![Rect::new(30, 20, 400, 7)])));
        assert_eq!(find(page(50, 1 << 22)), None);
    }
}
