//! Noticing that part of the picture has moved up or down, so that a viewer can copy it.
//!
//! The distance is only a guess. It is applied to the old picture, and what then still differs is sent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use virtgpud_base::sync::lock;
use virtgpud_screen::{Frame, Rect};

/// A narrower or lower change than this is cheap to send anyway.
const MIN_SIDE: u32 = 128;
/// Rows are recognised by a few narrow strips, so that a scroll bar beside them does no harm.
const STRIPS: u32 = 4;
const STRIP_WIDTH: u32 = 48;
/// So many rows of those strips must agree on a distance.
const MIN_VOTES: usize = 24;
/// A scroll bar and the like change no more than one in so many of the copied pixels.
const COPIED_PER_MOVING_PIXEL: usize = 8;

/// A vertical copy within the picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scroll {
    /// The destination. The source has the same size and x.
    pub to: Rect,
    pub from_y: u32,
}

/// A change of the picture, expressed as a scroll.
#[derive(Clone)]
pub struct Scrolled {
    pub scroll: Scroll,
    /// What still differs after the copy.
    pub rest: Vec<Rect>,
    /// Much of the copied area has changed in some other way too, as in a 3D scene whose background pans.
    pub has_motion: bool,
}

/// A cache of searches, so that viewers that go between the same two frames search only once.
#[derive(Default)]
pub struct SharedScrolls(Mutex<Vec<Search>>);

struct Search {
    old: Weak<Frame>,
    new: Weak<Frame>,
    result: Arc<OnceLock<Option<Scrolled>>>,
}

impl SharedScrolls {
    /// Finds a copy that spares at least half of `changes`, which lead from `old` to `new`. If another
    /// viewer is making that search, this waits for its result.
    pub fn find(&self, old: &Arc<Frame>, new: &Arc<Frame>, changes: &[Rect]) -> Option<Scrolled> {
        self.result_of(old, new).get_or_init(|| find(old, new, changes)).clone()
    }

    fn result_of(&self, old: &Arc<Frame>, new: &Arc<Frame>) -> Arc<OnceLock<Option<Scrolled>>> {
        let (old, new) = (Arc::downgrade(old), Arc::downgrade(new));
        let mut searches = lock(&self.0);
        searches.retain(|search| search.old.strong_count() > 0 && search.new.strong_count() > 0);
        let is_same = |search: &&Search| search.old.ptr_eq(&old) && search.new.ptr_eq(&new);
        if let Some(search) = searches.iter().find(is_same) {
            return search.result.clone();
        }
        let result = Arc::default();
        searches.push(Search { old, new, result: Arc::clone(&result) });
        result
    }
}

fn find(old: &Frame, new: &Frame, changes: &[Rect]) -> Option<Scrolled> {
    let bounds = changes.iter().copied().reduce(Rect::union)?;
    if bounds.width.min(bounds.height) < MIN_SIDE {
        return None;
    }
    let distance = likeliest_distance(old, new, bounds)?;
    let height = bounds.height - distance.unsigned_abs();
    let to = Rect { y: bounds.y + (-distance).max(0) as u32, height, ..bounds };
    let scroll = Scroll { to, from_y: to.y.wrapping_add_signed(distance) };
    let rest = new.changes_since_copy(old, to, scroll.from_y);
    if total_area(&rest) * 2 > total_area(changes) {
        return None;
    }
    let wrongly_copied = rest.iter().filter_map(|rect| rect.intersection(to));
    let changed_too =
        wrongly_copied.flat_map(|rect| changes.iter().filter_map(move |it| it.intersection(rect)));
    let has_motion =
        changed_too.map(Rect::area).sum::<usize>() * COPIED_PER_MOVING_PIXEL > to.area();
    Some(Scrolled { scroll, rest, has_motion })
}

fn total_area(rects: &[Rect]) -> usize {
    rects.iter().map(|rect| rect.area()).sum()
}

/// The distance by which most rows within `bounds` have moved up from `old` to `new`. It is negative if
/// they have moved down.
fn likeliest_distance(old: &Frame, new: &Frame, bounds: Rect) -> Option<i32> {
    let mut votes = HashMap::<i32, usize>::new();
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for index in 0..STRIPS {
        let x = bounds.x + (bounds.width - STRIP_WIDTH) * (2 * index + 1) / (2 * STRIPS);
        let strip = Rect { x, width: STRIP_WIDTH, ..bounds };
        old.read(strip, &mut before);
        new.read(strip, &mut after);
        // The y of each old row, by its fingerprint. A row that is there twice, such as an empty one,
        // says nothing, and has `None`.
        let mut old_rows = HashMap::new();
        for (y, row) in (0..).zip(before.chunks(STRIP_WIDTH as usize)) {
            old_rows.entry(fingerprint(row)).and_modify(|old_y| *old_y = None).or_insert(Some(y));
        }
        for (y, row) in (0..).zip(after.chunks(STRIP_WIDTH as usize)) {
            if let Some(&Some(old_y)) = old_rows.get(&fingerprint(row))
                && old_y != y
            {
                *votes.entry(old_y - y).or_default() += 1;
            }
        }
    }
    let (distance, count) = votes.into_iter().max_by_key(|&(distance, count)| (count, distance))?;
    (count >= MIN_VOTES).then_some(distance)
}

/// A quick multiplicative hash. A collision can only spoil the guess.
fn fingerprint(row: &[u32]) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    row.iter().fold(0, |hash: u64, &pixel| {
        (hash.rotate_left(5) ^ u64::from(pixel)).wrapping_mul(GOLDEN_RATIO)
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

    #[test]
    fn a_scroll_bar_is_no_motion_but_an_object_in_front_of_a_pan_is() {
        for (other, has_motion) in
            [(Rect::new(418, 60, 12, 90), false), (Rect::new(130, 70, 170, 150), true)]
        {
            let mut new = page(69, 0);
            new.update(other, Pixels::packed(&vec![7; other.area()], other.width));
            assert_eq!(find(&page(50, 0), &new, &[WINDOW]).unwrap().has_motion, has_motion);
        }
    }
}
