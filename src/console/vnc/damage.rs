//! What one viewer is owed, and which of it is moving.
//!
//! The screen is tracked in cells. A cell that keeps changing may be sent lossily, and is repainted
//! exactly once it has settled. Everything else is always exact, so text stays sharp.

use std::time::{Duration, Instant};

use crate::limits::{MAX_VIDEO_HEIGHT, MAX_VIDEO_WIDTH, SETTLE_TIME};
use crate::screen::{Frame, Rect, Size};

const CELL: u32 = 64;
/// A change smaller than this, such as a typed letter or a blinking caret, is never motion.
const MOTION_AREA: usize = 2048;
/// Changes in a row, each before the last has settled, that make motion.
const MOTION_STREAK: u8 = 3;
/// The most that one update adds to the clock, so that motion is still motion on a slow link.
const BUSY_STEP: Duration = Duration::from_millis(100);
/// Less than this is not worth a video decoder.
const MIN_VIDEO_SIDE: u32 = 128;
/// Moving a video's edges takes a key frame, so it is done at most this often.
const VIDEO_STEADY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Solid(u32),
    Still,
    Moving,
    Video,
}

/// Which lossy codings the viewer allows.
#[derive(Clone, Copy)]
pub struct Lossy {
    pub jpeg: bool,
    pub video: bool,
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

pub struct Damage {
    size: Size,
    cells: Vec<Cell>,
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

impl Damage {
    /// Everything is owed at first.
    pub fn new(size: Size) -> Self {
        let cells = size
            .rect()
            .pieces(Size::new(CELL, CELL))
            .map(|rect| Cell { dirty: Some(rect), ..Cell::default() });
        Self {
            size,
            cells: cells.collect(),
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

    pub fn owe(&mut self, area: Rect) {
        self.parts(area).for_each(|(index, part)| grow(&mut self.cells[index].dirty, part));
    }

    pub fn blur(&mut self, area: Rect) {
        self.parts(area).for_each(|(index, part)| grow(&mut self.cells[index].blurred, part));
    }

    /// In how many cells the viewer lacks pixels, or has them inexactly.
    pub fn unsettled_cells(&self) -> usize {
        self.cells.iter().filter(|cell| cell.dirty.is_some() || cell.blurred.is_some()).count()
    }

    /// Records what has changed since the last call.
    pub fn advance(&mut self, changes: &[Rect], now: Instant) {
        let elapsed = now.duration_since(std::mem::replace(&mut self.ticked, now));
        self.clock += if self.is_idle { elapsed } else { elapsed.min(BUSY_STEP) };
        for cell in self.cells.iter_mut().filter(|cell| cell.changed_at + SETTLE_TIME <= self.clock)
        {
            (cell.streak, cell.motion) = (0, None);
            cell.blurred.take().into_iter().for_each(|blurred| grow(&mut cell.dirty, blurred));
        }
        for &change in changes {
            self.owe(change);
            for (index, part) in self.parts(change).filter(|_| change.area() >= MOTION_AREA) {
                let cell = &mut self.cells[index];
                (cell.streak, cell.changed_at) = (cell.streak.saturating_add(1), self.clock);
                if cell.streak >= MOTION_STREAK {
                    grow(&mut cell.motion, part);
                }
            }
        }
    }

    /// When the next blurred cell will be due its repaint.
    pub fn next_repaint(&self) -> Option<Instant> {
        let due = self
            .cells
            .iter()
            .filter(|cell| cell.blurred.is_some())
            .map(|cell| cell.changed_at + SETTLE_TIME)
            .min()?;
        Some(self.ticked + due.saturating_sub(self.clock))
    }

    /// Takes what is owed within `area`, as pieces to be drawn in order.
    pub fn take(&mut self, frame: &Frame, area: Rect, lossy: Lossy) -> Vec<(Rect, Content)> {
        self.video = if lossy.video {
            self.place_video().filter(|(video, _)| area.contains(*video))
        } else {
            None
        };
        let video = self.video.and_then(|(video, _)| self.take_video(frame, video));
        let mut pieces = Vec::new();
        for cell in &mut self.cells {
            // A cell goes whole, or a viewer that asks for part of one would get it forever.
            let Some(rect) = cell.dirty.take_if(|dirty| dirty.intersection(area).is_some()) else {
                continue;
            };
            cell.blurred.take_if(|blurred| rect.contains(*blurred));
            let busy = if lossy.jpeg && cell.streak >= MOTION_STREAK {
                Content::Moving
            } else {
                Content::Still
            };
            pieces.push((rect, frame.solid_colour(rect).map_or(busy, Content::Solid)));
        }
        let pieces: Vec<_> =
            video.map(|video| (video, Content::Video)).into_iter().chain(join(pieces)).collect();
        self.is_idle = pieces.is_empty();
        pieces
    }

    /// The largest patch of motion, kept where it is for as long as that will do.
    fn place_video(&self) -> Option<(Rect, Duration)> {
        let patch = self.largest_patch()?;
        if let Some((video, since)) = self.video
            && (self.clock < since + VIDEO_STEADY
                || (video.contains(patch) && patch.area() * 2 > video.area()))
        {
            return self.video;
        }
        // H.264 needs even sides. An odd last row or column goes the ordinary way.
        let video = Rect {
            width: patch.width.min(MAX_VIDEO_WIDTH) & !1,
            height: patch.height.min(MAX_VIDEO_HEIGHT) & !1,
            ..patch
        };
        (video.width.min(video.height) >= MIN_VIDEO_SIDE).then_some((video, self.clock))
    }

    fn largest_patch(&self) -> Option<Rect> {
        let mut unseen: Vec<_> = self.cells.iter().map(|cell| cell.motion).collect();
        let patches = (0..unseen.len()).filter_map(|first| {
            let mut frontier = vec![unseen[first].take()?];
            let mut bounds = None;
            while let Some(rect) = frontier.pop() {
                grow(&mut bounds, rect);
                let around = Rect::new(
                    rect.x.saturating_sub(1),
                    rect.y.saturating_sub(1),
                    rect.width + 2,
                    rect.height + 2,
                );
                frontier.extend(self.parts(around).filter_map(|(index, _)| unseen[index].take()));
            }
            bounds
        });
        patches.max_by_key(|patch| patch.area())
    }

    /// Returns `video` if it is worth a new frame, and leaves owed only what must be drawn over it.
    fn take_video(&mut self, frame: &Frame, video: Rect) -> Option<Rect> {
        let is_new = |&(index, _): &(usize, Rect)| {
            self.cells[index].streak > 0 && self.cells[index].dirty.is_some()
        };
        let is_detailed_still = |&(index, part): &(usize, Rect)| {
            self.cells[index].streak == 0 && frame.solid_colour(part).is_none()
        };
        let cells = self.parts(video).count();
        if !self.parts(video).any(|part| is_new(&part))
            || self.parts(video).filter(is_detailed_still).count() * 5 > cells
        {
            return None;
        }
        for (index, part) in self.parts(video) {
            let cell = &mut self.cells[index];
            if cell.streak == 0 {
                grow(&mut cell.dirty, part);
            } else {
                cell.dirty = cell.dirty.and_then(|dirty| dirty.outside(video));
                grow(&mut cell.blurred, part);
            }
        }
        Some(video)
    }
}

/// Joins pieces of the same content that together make a rectangle: first along rows, then down.
fn join(pieces: Vec<(Rect, Content)>) -> Vec<(Rect, Content)> {
    let mut rows: Vec<(Rect, Content)> = Vec::new();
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
    let mut blocks: Vec<(Rect, Content)> = Vec::new();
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
    use super::*;
    use crate::screen::Pixels;

    const SIZE: Size = Size::new(640, 480);
    const FRAME_TIME: Duration = Duration::from_millis(16);

    /// Reports `change` every `interval`, and returns the pieces of the last update.
    fn play(
        damage: &mut Damage,
        change: &[Rect],
        interval: Duration,
        video: bool,
    ) -> Vec<(Rect, Content)> {
        let mut frame = Frame::solid(SIZE, 0);
        frame.update(
            SIZE.rect(),
            Pixels::packed(&(0..SIZE.area() as u32).collect::<Vec<_>>(), SIZE.width),
        );
        let mut update = |changes: &[Rect], wait| {
            damage.advance(changes, damage.ticked + wait);
            damage.take(&frame, SIZE.rect(), Lossy { jpeg: true, video })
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
        assert_eq!(damage.next_repaint(), Some(damage.ticked + SETTLE_TIME));
        assert_eq!(play(&mut damage, &[], SETTLE_TIME / 5, true), [(video, Content::Still)]);
        assert_eq!(damage.next_repaint(), None);
    }
}
