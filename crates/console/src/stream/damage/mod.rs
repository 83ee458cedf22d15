//! Which pixels one viewer is owed, and which of them are moving.
//!
//! The screen is tracked in cells. A cell that keeps changing may be sent lossily, which leaves it
//! *blurred*, and is repainted exactly once it has settled. The same goes for a picture that is too
//! much for a slow link. Everything else is always exact, so text stays sharp.

mod join;
mod video;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use virtgpud_screen::{Frame, Rect, Size};

use self::join::join;
use self::video::Placement;
pub use self::video::VideoMask;
use crate::limits::SETTLE_TIME;

/// The side of a cell, in pixels.
const CELL: u32 = 64;
/// A change of fewer pixels than this, such as a typed letter or a blinking caret, is never motion.
pub const MOTION_AREA: usize = 2048;
/// So many changes in a row, each before the last has settled, make motion.
const MOTION_STREAK: u8 = 3;
/// The most that one update adds to the clock, so that motion is still motion on a slow link.
const MAX_BUSY_STEP: Duration = Duration::from_millis(100);

/// What a piece of an update shows, which decides how it may be encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// One colour.
    Solid(u32),
    /// Pixels that must arrive exactly.
    Still,
    /// Still pixels, but more than the link carries in good time. They may go as JPEG.
    Hurried,
    /// Pixels that keep changing. They may go as JPEG.
    Moving,
    /// The largest patch of motion, which goes to the video encoder.
    Video,
}

/// A part of an update, and what it shows.
pub type Piece = (Rect, Content);

/// The lossy encodings that a viewer allows.
#[derive(Clone, Copy)]
pub struct Lossy {
    pub jpeg: bool,
    pub video: bool,
    /// The viewer can draw a video in only some of its cells.
    pub masked_video: bool,
}

/// How many exact pixels the link has room for in one update.
#[derive(Clone, Copy)]
pub struct Budget {
    /// If more still pixels than this have changed, they are [`Content::Hurried`].
    pub new: usize,
    /// Repaints beyond this wait for the next update.
    pub repainted: usize,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    /// The bounds of what has not been sent yet.
    dirty: Option<Rect>,
    /// The bounds of what has been sent, but not exactly.
    blurred: Option<Rect>,
    /// The bounds of all that has changed since the streak became motion.
    motion: Option<Rect>,
    /// The number of large changes since the cell last settled.
    streak: u8,
    /// The time of the last of those, by [`Damage::clock`].
    changed_at: Duration,
}

impl Cell {
    fn is_moving(&self) -> bool {
        self.streak >= MOTION_STREAK
    }

    /// When the cell settles unless it changes again, by [`Damage::clock`].
    fn settles_at(&self) -> Duration {
        self.changed_at + SETTLE_TIME
    }

    /// Whether the viewer has all of its pixels exactly.
    fn is_exact(&self) -> bool {
        self.dirty.is_none() && self.blurred.is_none()
    }
}

/// The difference between the screen and what one viewer has of it.
pub struct Damage {
    size: Size,
    /// The cells by their index. Exact, settled ones are left out, so that a typed letter costs little.
    cells: BTreeMap<usize, Cell>,
    /// The time by which cells settle. It runs like real time while the viewer is idle, and slower
    /// while the viewer struggles.
    clock: Duration,
    /// When `clock` was last advanced.
    ticked: Instant,
    /// Whether the last update was empty.
    is_idle: bool,
    video: Option<Placement>,
    /// Whether the last motion within `video` has gone as a frame of it.
    is_video_playing: bool,
    /// The mask of the frame of video that was last taken.
    mask: Option<VideoMask>,
}

/// Widens `bounds` to include `rect`.
fn grow(bounds: &mut Option<Rect>, rect: Rect) {
    *bounds = Some(bounds.map_or(rect, |bounds| bounds.union(rect)));
}

fn overlaps(bounds: Option<Rect>, area: Rect) -> bool {
    bounds.is_some_and(|bounds| bounds.intersection(area).is_some())
}

impl Damage {
    /// The damage of a viewer that is owed a whole screen of this size.
    pub fn new(size: Size) -> Self {
        let rects = size.rect().pieces(Size::new(CELL, CELL));
        let cells = rects.map(|rect| Cell { dirty: Some(rect), ..Cell::default() });
        Self {
            size,
            cells: cells.enumerate().collect(),
            clock: SETTLE_TIME,
            ticked: Instant::now(),
            is_idle: false,
            video: None,
            is_video_playing: false,
            mask: None,
        }
    }

    /// The index of each cell that `area` touches, with the part of `area` that lies in it.
    fn parts(&self, area: Rect) -> impl Iterator<Item = (usize, Rect)> + use<> {
        area.intersection(self.size.rect()).unwrap_or_default().grid(self.size, CELL)
    }

    fn cell(&self, index: usize) -> Cell {
        self.cells.get(&index).copied().unwrap_or_default()
    }

    fn cell_mut(&mut self, index: usize) -> &mut Cell {
        self.cells.entry(index).or_default()
    }

    /// Records that the viewer lacks `area`. This does not count as motion.
    pub fn owe(&mut self, area: Rect) {
        for (index, part) in self.parts(area) {
            grow(&mut self.cell_mut(index).dirty, part);
        }
    }

    /// Records that `area` has been sent lossily.
    pub fn blur(&mut self, area: Rect) {
        for (index, part) in self.parts(area) {
            grow(&mut self.cell_mut(index).blurred, part);
        }
    }

    /// The number of cells in which the viewer lacks pixels, or has them blurred.
    pub fn inexact_cells(&self) -> usize {
        self.cells.values().filter(|cell| !cell.is_exact()).count()
    }

    /// Whether any cell keeps changing.
    pub fn has_motion(&self) -> bool {
        self.cells.values().any(Cell::is_moving)
    }

    /// Whether a scroll can be sent as a copy: the viewer has all pixels, and none of a lossy motion.
    pub fn allows_copy(&self) -> bool {
        let forbids =
            |cell: &Cell| cell.dirty.is_some() || (cell.blurred.is_some() && cell.is_moving());
        !self.cells.values().any(forbids)
    }

    /// Records that the viewer copies `from` to `to`. A copy of anything blurred is blurred too, and is
    /// repainted once the scrolling has stopped.
    pub fn copy(&mut self, from: Rect, to: Rect) {
        if self.parts(from).any(|(index, _)| self.cell(index).blurred.is_some()) {
            self.blur(to);
            for (index, _) in self.parts(to) {
                self.cell_mut(index).changed_at = self.clock;
            }
        }
    }

    /// Advances the clock to `now`, and records what has changed since the last call.
    pub fn advance(&mut self, changes: &[Rect], now: Instant) {
        let elapsed = now.duration_since(self.ticked);
        self.ticked = now;
        self.clock += if self.is_idle { elapsed } else { elapsed.min(MAX_BUSY_STEP) };
        for cell in self.cells.values_mut() {
            if cell.settles_at() <= self.clock {
                cell.streak = 0;
                cell.motion = None;
            }
        }
        for &change in changes {
            self.owe(change);
            if change.area() >= MOTION_AREA {
                self.extend_streaks(change);
            }
        }
    }

    fn extend_streaks(&mut self, change: Rect) {
        for (index, part) in self.parts(change) {
            let cell = self.cells.entry(index).or_default();
            cell.streak = cell.streak.saturating_add(1);
            cell.changed_at = self.clock;
            if cell.is_moving() {
                grow(&mut cell.motion, part);
            }
        }
    }

    /// When the next blurred cell that overlaps `area` is due to be repainted.
    pub fn next_repaint(&self, area: Rect) -> Option<Instant> {
        let blurred = self.cells.values().filter(|cell| overlaps(cell.blurred, area));
        let due = blurred.map(Cell::settles_at).min()?;
        Some(self.ticked + due.saturating_sub(self.clock))
    }

    /// Takes what is owed within `area`, as pieces to be drawn in order. A video comes first. The caller
    /// reports to [`Self::blur`] which of the others have gone lossily.
    pub fn take(&mut self, frame: &Frame, area: Rect, lossy: Lossy, budget: Budget) -> Vec<Piece> {
        self.video = if lossy.video { self.place_video(area, lossy.masked_video) } else { None };
        let mut pieces = Vec::new();
        if let Some(Placement { rect, .. }) = self.video
            && self.take_video(frame, rect, lossy.masked_video)
        {
            pieces.push((rect, Content::Video));
        }

        let is_hurried = lossy.jpeg && self.owed_still_pixels(area) > budget.new;
        let repaint_budget = if is_hurried { 0 } else { budget.repainted };
        for (rect, content) in join(self.take_cells(frame, area, lossy, repaint_budget)) {
            let hurries = is_hurried && content == Content::Still && rect.area() >= MOTION_AREA;
            pieces.push((rect, if hurries { Content::Hurried } else { content }));
        }
        self.cells.retain(|_, cell| !cell.is_exact() || cell.streak > 0);
        self.is_idle = pieces.is_empty();
        pieces
    }

    fn owed_still_pixels(&self, area: Rect) -> usize {
        let owed =
            self.cells.values().filter(|cell| !cell.is_moving() && overlaps(cell.dirty, area));
        owed.filter_map(|cell| cell.dirty).map(Rect::area).sum()
    }

    /// Takes one piece from each cell that is dirty in `area`, or is due a repaint there. Repainting
    /// stops once it has reached `repaint_budget` pixels.
    fn take_cells(
        &mut self,
        frame: &Frame,
        area: Rect,
        lossy: Lossy,
        repaint_budget: usize,
    ) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let mut repainted = 0;
        for cell in self.cells.values_mut() {
            if let Some(blurred) = cell.blurred
                && blurred.intersection(area).is_some()
                && cell.settles_at() <= self.clock
                && repainted < repaint_budget
            {
                repainted += blurred.area();
                grow(&mut cell.dirty, blurred);
            }
            // A cell goes whole, or a viewer that asks for part of one would get it forever.
            let Some(rect) = cell.dirty.take_if(|dirty| dirty.intersection(area).is_some()) else {
                continue;
            };
            cell.blurred.take_if(|blurred| rect.contains(*blurred));
            let content = match frame.solid_colour(rect) {
                Some(colour) => Content::Solid(colour),
                None if lossy.jpeg && cell.is_moving() => Content::Moving,
                None => Content::Still,
            };
            pieces.push((rect, content));
        }
        pieces
    }
}

#[cfg(test)]
mod tests {
    use virtgpud_screen::Pixels;

    use super::*;

    const SIZE: Size = Size::new(640, 480);
    const FRAME_TIME: Duration = Duration::from_millis(16);
    const JPEG: Lossy = Lossy { jpeg: true, video: false, masked_video: false };
    const UNLIMITED: Budget = Budget { new: usize::MAX, repainted: usize::MAX };

    fn frame() -> Frame {
        let mut frame = Frame::solid(SIZE, 0);
        let pixels = Vec::from_iter(0..SIZE.area() as u32);
        frame.update(SIZE.rect(), Pixels::packed(&pixels, SIZE.width));
        frame
    }

    /// Reports `change` every `interval`, and returns the pieces of the last update.
    fn play(damage: &mut Damage, change: &[Rect], interval: Duration, video: bool) -> Vec<Piece> {
        let frame = frame();
        let mut update = |changes: &[Rect], wait| {
            damage.advance(changes, damage.ticked + wait);
            damage.take(&frame, SIZE.rect(), Lossy { video, ..JPEG }, UNLIMITED)
        };
        let mut last = Vec::new();
        for _ in 0..5 {
            update(&[], Duration::ZERO);
            last = update(change, interval);
        }
        last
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
    fn a_viewer_with_masks_gets_a_video_around_what_stands_still() {
        let ell = [Rect::new(0, 0, 320, 64), Rect::new(0, 64, 64, 192)];
        let (mut damage, frame) = (Damage::new(SIZE), frame());
        assert!(
            play(&mut damage, &ell, FRAME_TIME, true)
                .iter()
                .all(|piece| piece.1 == Content::Moving)
        );
        damage.advance(&ell, damage.ticked + FRAME_TIME);
        let lossy = Lossy { video: true, masked_video: true, ..JPEG };
        let video = Rect::new(0, 0, 320, 256);
        assert_eq!(damage.take(&frame, SIZE.rect(), lossy, UNLIMITED), [(video, Content::Video)]);
        let drawn = damage.take_mask().unwrap().cells.into_iter().map(u8::from);
        assert_eq!(
            Vec::from_iter(drawn),
            [[1; 5], [1, 0, 0, 0, 0], [1, 0, 0, 0, 0], [1, 0, 0, 0, 0]].concat()
        );
        let repainted = play(&mut damage, &[], SETTLE_TIME / 5, true);
        assert_eq!(repainted, ell.map(|rect| (rect, Content::Still)));
    }

    #[test]
    fn what_a_slow_link_has_no_room_for_is_hurried_and_then_repainted_in_parts() {
        let (mut damage, frame) = (Damage::new(SIZE), frame());
        let budget = Budget { new: SIZE.area() - 1, repainted: 640 * 256 };
        let take = |damage: &mut Damage| damage.take(&frame, SIZE.rect(), JPEG, budget);
        assert_eq!(take(&mut damage), [(SIZE.rect(), Content::Hurried)]);
        damage.blur(SIZE.rect());
        assert_eq!(take(&mut damage), [(Rect::new(0, 0, 640, 256), Content::Still)]);
        assert_eq!(take(&mut damage), [(Rect::new(0, 256, 640, 224), Content::Still)]);
        assert_eq!((take(&mut damage), damage.next_repaint(SIZE.rect())), (vec![], None));
    }

    #[test]
    fn what_a_viewer_has_not_asked_for_holds_no_repaint_up() {
        let (mut damage, area) = (Damage::new(SIZE), Rect::new(0, 0, 64, 64));
        let lossy = JPEG;
        let budget = Budget { new: 1, repainted: 1 };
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
