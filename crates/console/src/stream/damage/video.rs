//! Which part of the motion goes as a video.

use std::collections::BTreeMap;
use std::time::Duration;

use virtgpud_screen::{Frame, Rect};

use super::{Damage, grow};
use crate::limits::{MAX_VIDEO_HEIGHT, MAX_VIDEO_WIDTH};

/// Less than this is not worth a video decoder.
const MIN_VIDEO_SIDE: u32 = 128;
/// Moving a video's edges takes a key frame, so it is done at most this often.
const VIDEO_STEADY: Duration = Duration::from_millis(500);

impl Damage {
    /// The largest patch of motion, kept where it is for as long as that will do.
    pub(super) fn place_video(&self) -> Option<(Rect, Duration)> {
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
        let moving = self.cells.iter().filter_map(|(&index, cell)| Some((index, cell.motion?)));
        let mut unseen: BTreeMap<_, _> = moving.collect();
        let patches = std::iter::from_fn(|| {
            let mut frontier = vec![unseen.pop_first()?.1];
            let mut bounds = None;
            while let Some(rect) = frontier.pop() {
                grow(&mut bounds, rect);
                let around = Rect::new(
                    rect.x.saturating_sub(1),
                    rect.y.saturating_sub(1),
                    rect.width + 2,
                    rect.height + 2,
                );
                frontier.extend(self.parts(around).filter_map(|(index, _)| unseen.remove(&index)));
            }
            bounds
        });
        patches.max_by_key(|patch| patch.area())
    }

    /// Returns `video` if it is worth a new frame, and leaves owed only what must be drawn over it.
    pub(super) fn take_video(&mut self, frame: &Frame, video: Rect) -> Option<Rect> {
        let is_new = |&(index, _): &(usize, Rect)| {
            self.cell(index).streak > 0 && self.cell(index).dirty.is_some()
        };
        let is_detailed_still = |&(index, part): &(usize, Rect)| {
            self.cell(index).streak == 0 && frame.solid_colour(part).is_none()
        };
        let cells = self.parts(video).count();
        // Still cells are drawn over each frame again, which does not pay above a fifth of them.
        if !self.parts(video).any(|part| is_new(&part))
            || self.parts(video).filter(is_detailed_still).count() * 5 > cells
        {
            return None;
        }
        for (index, part) in self.parts(video) {
            let cell = self.cell_mut(index);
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
