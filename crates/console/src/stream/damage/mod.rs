//! What one viewer is owed, and which of it is moving.
//!
//! The screen is tracked in cells. A cell that keeps changing may be sent lossily, and is repainted
//! exactly once it has settled. So may a picture that is too much for a slow link. Everything else is
//! always exact, so text stays sharp.

mod video;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use virtgpud_screen::{Frame, Rect, Size};

use crate::limits::SETTLE_TIME;

const CELL: u32 = 64;
/// A change smaller than this, such as a typed letter or a blinking caret, is never motion.
pub const MOTION_AREA: usize = 2048;
/// Changes in a row, each before the last has settled, that make motion.
const MOTION_STREAK: u8 = 3;
/// The most that one update adds to the clock, so that motion is still motion on a slow link.
const BUSY_STEP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Solid(u32),
    Still,
    /// Still, but more than the link carries in good time.
    Hurried,
    Moving,
    Video,
}

/// A part of an update, and what it shows.
pub type Piece = (Rect, Content);

/// Which lossy codings the viewer allows.
#[derive(Clone, Copy)]
pub struct Lossy {
    pub jpeg: bool,
    pub video: bool,
}

/// How many exact pixels the link has room for in one update.
#[derive(Clone, Copy)]
pub struct Budget {
    /// More than this are hurried.
    pub new: usize,
    /// More than this wait for the next update.
    pub repainted: usize,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    /// Not yet sent.
    dirty: Option<Rect>,
    /// Sent, but not exactly.
    blurred: Option<Rect>,
    /// All that has changed since the streak became motion.
    motion: Option<Rect>,
    streak: u8,
    changed_at: Duration,
}

impl Cell {
    fn is_moving(&self) -> bool {
        self.streak >= MOTION_STREAK
    }
}

pub struct Damage {
    size: Size,
    /// By their index. Those with nothing to tell are left out, so that a typed letter costs little.
    cells: BTreeMap<usize, Cell>,
    /// Runs like real time while the viewer is idle, and slower while it struggles.
    clock: Duration,
    ticked: Instant,
    is_idle: bool,
    /// Where the video is, and since when.
    video: Option<(Rect, Duration)>,
}

fn grow(bounds: &mut Option<Rect>, rect: Rect) {
    *bounds = Some(bounds.map_or(rect, |bounds| bounds.union(rect)));
}

fn reaches(bounds: Option<Rect>, area: Rect) -> bool {
    bounds.is_some_and(|bounds| bounds.intersection(area).is_some())
}

impl Damage {
    /// Everything is owed at first.
    pub fn new(size: Size) -> Self {
        let cells = size
            .rect()
            .pieces(Size::new(CELL, CELL))
            .map(|rect| Cell { dirty: Some(rect), ..Cell::default() });
        Self {
            size,
            cells: cells.enumerate().collect(),
            clock: SETTLE_TIME,
            ticked: Instant::now(),
            is_idle: false,
            video: None,
        }
    }

    /// The index of each cell that `area` touches, with their common part.
    fn parts(&self, area: Rect) -> impl Iterator<Item = (usize, Rect)> + use<> {
        area.intersection(self.size.rect()).unwrap_or_default().grid(self.size, CELL)
    }

    fn cell(&self, index: usize) -> Cell {
        self.cells.get(&index).copied().unwrap_or_default()
    }

    fn cell_mut(&mut self, index: usize) -> &mut Cell {
        self.cells.entry(index).or_default()
    }

    pub fn owe(&mut self, area: Rect) {
        self.parts(area).for_each(|(index, part)| grow(&mut self.cell_mut(index).dirty, part));
    }

    pub fn blur(&mut self, area: Rect) {
        self.parts(area).for_each(|(index, part)| grow(&mut self.cell_mut(index).blurred, part));
    }

    /// In how many cells the viewer lacks pixels, or has them inexactly.
    pub fn unsettled_cells(&self) -> usize {
        self.cells.values().filter(|cell| cell.dirty.is_some() || cell.blurred.is_some()).count()
    }

    pub fn has_motion(&self) -> bool {
        self.cells.values().any(Cell::is_moving)
    }

    /// Whether the viewer has all pixels, and none of a lossy motion, so that a scroll can be copied.
    pub fn allows_copy(&self) -> bool {
        !self
            .cells
            .values()
            .any(|it| it.dirty.is_some() || (it.blurred.is_some() && it.is_moving()))
    }

    /// A copy of anything blurred is blurred too, and is repainted once the scrolling has stopped.
    pub fn copy(&mut self, from: Rect, to: Rect) {
        if self.parts(from).any(|(index, _)| self.cell(index).blurred.is_some()) {
            self.blur(to);
            self.parts(to).for_each(|(index, _)| self.cell_mut(index).changed_at = self.clock);
        }
    }

    /// Records what has changed since the last call.
    pub fn advance(&mut self, changes: &[Rect], now: Instant) {
        let elapsed = now.duration_since(std::mem::replace(&mut self.ticked, now));
        self.clock += if self.is_idle { elapsed } else { elapsed.min(BUSY_STEP) };
        for cell in
            self.cells.values_mut().filter(|cell| cell.changed_at + SETTLE_TIME <= self.clock)
        {
            (cell.streak, cell.motion) = (0, None);
        }
        for &change in changes {
            self.owe(change);
            for (index, part) in self.parts(change).filter(|_| change.area() >= MOTION_AREA) {
                let cell = self.cells.entry(index).or_default();
                (cell.streak, cell.changed_at) = (cell.streak.saturating_add(1), self.clock);
                if cell.is_moving() {
                    grow(&mut cell.motion, part);
                }
            }
        }
    }

    /// When the next blurred cell that reaches into `area` will be due its repaint.
    pub fn next_repaint(&self, area: Rect) -> Option<Instant> {
        let due = self
            .cells
            .values()
            .filter(|cell| reaches(cell.blurred, area))
            .map(|cell| cell.changed_at + SETTLE_TIME)
            .min()?;
        Some(self.ticked + due.saturating_sub(self.clock))
    }

    /// Takes what is owed within `area`, as pieces to be drawn in order.
    pub fn take(
        &mut self,
        frame: &Frame,
        area: Rect,
        lossy: Lossy,
        budget: Budget,
    ) -> Vec<Piece> {
        self.video = if lossy.video {
            self.place_video().filter(|(video, _)| area.contains(*video))
        } else {
            None
        };
        let video = self.video.and_then(|(video, _)| self.take_video(frame, video));
        let owed = self
            .cells
            .values()
            .filter(|cell| !cell.is_moving() && reaches(cell.dirty, area))
            .filter_map(|cell| cell.dirty);
        let is_hurried = lossy.jpeg && owed.map(Rect::area).sum::<usize>() > budget.new;
        let (mut pieces, mut repainted) = (Vec::new(), 0);
        for cell in self.cells.values_mut() {
            let is_due = reaches(cell.blurred, area) && cell.changed_at + SETTLE_TIME <= self.clock;
            if let Some(blurred) =
                cell.blurred.filter(|_| is_due && repainted < budget.repainted && !is_hurried)
            {
                repainted += blurred.area();
                grow(&mut cell.dirty, blurred);
            }
            // A cell goes whole, or a viewer that asks for part of one would get it forever.
            let Some(rect) = cell.dirty.take_if(|dirty| dirty.intersection(area).is_some()) else {
                continue;
            };
            cell.blurred.take_if(|blurred| rect.contains(*blurred));
            let busy =
                if lossy.jpeg && cell.is_moving() { Content::Moving } else { Content::Still };
            pieces.push((rect, frame.solid_colour(rect).map_or(busy, Content::Solid)));
        }
        let hurry = |(rect, content): Piece| match content {
            Content::Still if is_hurried && rect.area() >= MOTION_AREA => (rect, Content::Hurried),
            _ => (rect, content),
        };
        let video = video.map(|video| (video, Content::Video));
        let pieces: Vec<_> = video.into_iter().chain(join(pieces).into_iter().map(hurry)).collect();
        self.cells
            .retain(|_, cell| cell.dirty.is_some() || cell.blurred.is_some() || cell.streak > 0);
        self.is_idle = pieces.is_empty();
        pieces
    }
}

/// Joins pieces of the same content that together make a rectangle: first along rows, then down.
fn join(pieces: Vec<Piece>) -> Vec<Piece> {
    let mut rows: Vec<Piece> = Vec::new();
    for (rect, content) in pieces {
        match rows.last_mut() {
            Some((row, same))
                if *same == content
                    && (row.right(), row.y, row.height) == (rect.x, rect.y, rect.height) =>
            {
                row.width += rect.width;
            }
            _ => rows.push((rect, content)),
        }
    }
    let mut blocks: Vec<Piece> = Vec::new();
    let mut open = std::collections::HashMap::<_, usize>::new();
    for (row, content) in rows {
        let index = match open
            .remove(&(row.x, row.width, row.y))
            .filter(|&index| blocks[index].1 == content)
        {
            Some(index) => {
                blocks[index].0.height += row.height;
                index
            }
            None => {
                blocks.push((row, content));
                blocks.len() - 1
            }
        };
        open.insert((row.x, row.width, row.bottom()), index);
    }
    blocks
}

#[cfg(test)]
mod tests {
    use virtgpud_screen::Pixels;

    use super::*;

    const SIZE: Size = Size::new(640, 480);
    const FRAME_TIME: Duration = Duration::from_millis(16);
    const UNLIMITED: Budget = Budget { new: usize::MAX, repainted: usize::MAX };

    fn frame() -> Frame {
        let (mut frame, pixels) = (Frame::solid(SIZE, 0), Vec::from_iter(0..SIZE.area() as u32));
        frame.update(SIZE.rect(), Pixels::packed(&pixels, SIZE.width));
        frame
    }

    /// Reports `change` every `interval`, and returns the pieces of the last update.
    fn play(
        damage: &mut Damage,
        change: &[Rect],
        interval: Duration,
        video: bool,
    ) -> Vec<Piece> {
        let frame = frame();
        let mut update = |changes: &[Rect], wait| {
            damage.advance(changes, damage.ticked + wait);
            damage.take(&frame, SIZE.rect(), Lossy { jpeg: true, video }, UNLIMITED)
        };
        (0..5).map(|_| (update(&[], Duration::ZERO), update(change, interval)).1).last().unwrap()
    }

    #[test]
    fn only_large_and_frequent_changes_are_motion() {
        let (window, letter) = (Rect::new(70, 50, 300, 200), Rect::new(500, 400, 8, 16));
        let pieces = play(&mut Damage::new(SIZE), &[window, letter], FRAME_TIME, false);
        assert_eq!(pieces, [(window, Content::Moving), (letter, Content::Still)]);
        assert_eq!(
            play(&mut Damage::new(SIZE), &[window], SETTLE_TIME, false),
            [(window, Content::Still)]
        );
    }

    #[test]
    fn a_video_covers_exactly_the_motion_and_is_repainted_after_it() {
        let (mut damage, window) = (Damage::new(SIZE), Rect::new(71, 51, 300, 201));
        let pieces = play(&mut damage, &[window], FRAME_TIME, true);
        let (video, last_row) = (Rect { height: 200, ..window }, Rect::new(71, 251, 300, 1));
        assert_eq!(pieces, [(video, Content::Video), (last_row, Content::Moving)]);
        assert_eq!(damage.next_repaint(SIZE.rect()), Some(damage.ticked + SETTLE_TIME));
        assert_eq!(play(&mut damage, &[], SETTLE_TIME / 5, true), [(video, Content::Still)]);
        assert_eq!(damage.next_repaint(SIZE.rect()), None);
    }

    #[test]
    fn what_a_slow_link_has_no_room_for_is_hurried_and_then_repainted_in_parts() {
        let (mut damage, frame) = (Damage::new(SIZE), frame());
        let budget = Budget { new: SIZE.area() - 1, repainted: 640 * 256 };
        let take = |damage: &mut Damage| {
            damage.take(&frame, SIZE.rect(), Lossy { jpeg: true, video: false }, budget)
        };
        assert_eq!(take(&mut damage), [(SIZE.rect(), Content::Hurried)]);
        damage.blur(SIZE.rect());
        assert_eq!(take(&mut damage), [(Rect::new(0, 0, 640, 256), Content::Still)]);
        assert_eq!(take(&mut damage), [(Rect::new(0, 256, 640, 224), Content::Still)]);
        assert_eq!((take(&mut damage), damage.next_repaint(SIZE.rect())), (vec![], None));
    }

    #[test]
    fn what_a_viewer_has_not_asked_for_holds_no_repaint_up() {
        let (mut damage, area) = (Damage::new(SIZE), Rect::new(0, 0, 64, 64));
        let (lossy, budget) = (Lossy { jpeg: true, video: false }, Budget { new: 1, repainted: 1 });
        assert_eq!(damage.take(&frame(), area, lossy, budget), [(area, Content::Hurried)]);
        damage.blur(area);
        assert_eq!(damage.take(&frame(), area, lossy, budget), [(area, Content::Still)]);
    }

    #[test]
    fn a_scroll_takes_its_blur_along() {
        let (mut damage, [from, to]) =
            (Damage::new(SIZE), [128, 0].map(|y| Rect::new(0, y, 64, 64)));
        play(&mut damage, &[], FRAME_TIME, false);
        damage.copy(from, to);
        assert_eq!(damage.next_repaint(to), None);
        damage.blur(from);
        assert!(damage.allows_copy());
        damage.copy(from, to);
        assert_eq!(damage.next_repaint(to), Some(damage.ticked + SETTLE_TIME));
    }
}
