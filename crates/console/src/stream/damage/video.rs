//! Choosing the part of the motion that goes as a video.

use std::collections::BTreeMap;
use std::time::Duration;

use virtgpud_screen::{Frame, Rect};

use super::{Damage, grow};
use crate::limits::{MAX_VIDEO_HEIGHT, MAX_VIDEO_WIDTH};

/// A narrower or lower patch than this is not worth a video decoder.
const MIN_VIDEO_SIDE: u32 = 128;
/// Moving a video's edges takes a key frame, so they stay for at least this long.
const MIN_VIDEO_LIFE: Duration = Duration::from_millis(500);
/// Without a mask, still cells are drawn over each frame of a video again. That pays for at most one cell in so many.
const CELLS_PER_STILL_CELL: usize = 5;

/// Where a video is.
#[derive(Clone, Copy)]
pub struct Placement {
    pub rect: Rect,
    /// When it was put there, by [`Damage::clock`].
    since: Duration,
}

/// The cells in which a viewer is to draw the next frame of a video.
pub struct VideoMask {
    pub video: Rect,
    /// One flag for each cell that `video` touches, row by row.
    pub cells: Vec<bool>,
}

impl Damage {
    /// The mask of the video among the pieces that were last taken, unless all of it is to be drawn.
    pub fn take_mask(&mut self) -> Option<VideoMask> {
        self.mask.take()
    }

    /// Where motion goes as a video at present.
    pub fn video_area(&self) -> Option<Rect> {
        Some(self.video.filter(|_| self.is_video_playing)?.rect)
    }

    /// Where the video should be now. `None` if there is too little motion, or it leaves `area`.
    pub(super) fn place_video(&self, area: Rect, can_mask: bool) -> Option<Placement> {
        self.cover(self.largest_patch()?, can_mask).filter(|video| area.contains(video.rect))
    }

    /// A video for this patch of motion. The current one stays for as long as it will do.
    fn cover(&self, mut patch: Rect, can_mask: bool) -> Option<Placement> {
        if let Some(Placement { rect, since }) = self.video {
            let is_young = self.clock < since + MIN_VIDEO_LIFE;
            let fits = rect.contains(patch) && patch.area() * 2 > rect.area();
            if is_young || fits {
                return self.video;
            }
            // Motion that wanders is likely to come back, and under a mask the room for it costs little.
            let both = rect.union(patch);
            if can_mask && patch.area() * 2 > both.area() {
                patch = both;
            }
        }
        // H.264 needs even sides. An odd last row or column goes the ordinary way.
        let rect = Rect {
            width: patch.width.min(MAX_VIDEO_WIDTH) & !1,
            height: patch.height.min(MAX_VIDEO_HEIGHT) & !1,
            ..patch
        };
        let is_worthwhile = rect.width.min(rect.height) >= MIN_VIDEO_SIDE;
        is_worthwhile.then_some(Placement { rect, since: self.clock })
    }

    /// The bounds of the largest patch of moving cells that touch each other.
    fn largest_patch(&self) -> Option<Rect> {
        let moving = self.cells.iter().filter_map(|(&index, cell)| Some((index, cell.motion?)));
        let mut unvisited: BTreeMap<_, _> = moving.collect();
        let patches = std::iter::from_fn(|| self.take_patch(&mut unvisited));
        patches.max_by_key(|patch| patch.area())
    }

    /// Flood-fills one patch out of `unvisited`, which holds the motion of cells by their index, and
    /// returns its bounds.
    fn take_patch(&self, unvisited: &mut BTreeMap<usize, Rect>) -> Option<Rect> {
        let (_, seed) = unvisited.pop_first()?;
        let mut frontier = vec![seed];
        let mut bounds = seed;
        while let Some(rect) = frontier.pop() {
            bounds = bounds.union(rect);
            let around = rect.widened(1);
            frontier.extend(self.parts(around).filter_map(|(index, _)| unvisited.remove(&index)));
        }
        Some(bounds)
    }

    /// Returns whether `video` is worth a new frame. If it is, only what must be drawn over that frame
    /// stays owed within it. With `can_mask`, the frame leaves the still cells alone.
    pub(super) fn take_video(&mut self, frame: &Frame, video: Rect, can_mask: bool) -> bool {
        let has_new_motion = self.parts(video).any(|(index, _)| {
            let cell = self.cell(index);
            cell.streak > 0 && cell.dirty.is_some()
        });
        if !has_new_motion {
            return false;
        }
        // A solid cell costs next to nothing, and so does not count.
        let still_cells = self.parts(video).filter(|&(index, part)| {
            self.cell(index).streak == 0 && frame.solid_colour(part).is_none()
        });
        self.is_video_playing =
            can_mask || still_cells.count() * CELLS_PER_STILL_CELL <= self.parts(video).count();
        if !self.is_video_playing {
            return false;
        }
        let mut cells = Vec::new();
        for (index, part) in self.parts(video) {
            let cell = self.cell_mut(index);
            cells.push(cell.streak > 0);
            if cell.streak > 0 {
                cell.dirty = cell.dirty.and_then(|dirty| dirty.outside(video));
                grow(&mut cell.blurred, part);
            } else if !can_mask {
                grow(&mut cell.dirty, part);
            }
        }
        self.mask = (can_mask && cells.contains(&false)).then_some(VideoMask { video, cells });
        true
    }
}
