//! What a head knows of its mirror, which a renderer on a GPU keeps in order to send only what has changed.
//!
//! Such a renderer sends the moving tiles of a video as YUV. Those must be replaced by exact ones once the motion has
//! stopped, and before anyone who needs exact pixels gets the frame.

use std::time::Instant;

use virtgpud_ipc::limits::YUV_LIFE;
use virtgpud_ipc::renderer::MirrorRead;
use virtgpud_screen::Rect;

use super::capture::FollowUp;
use super::{Head, PixelSource};
use crate::gpu::layout::Scanout;

#[derive(Default)]
pub(super) struct Mirror {
    generation: u64,
    /// The last read, if that has allowed YUV tiles. All that the frame will have then lie in its `video`.
    last_video: Option<MirrorRead>,
    /// Since when no read has been under way.
    idle_since: Option<Instant>,
}

impl Mirror {
    /// Call it when the frame will not get what the renderer has sent, or gets something else.
    pub fn abandon(&mut self) {
        self.generation += 1;
        self.last_video = None;
    }

    /// The read that makes every tile exact, if any may be YUV. It counts as asked for from here on.
    pub fn take_exact_read(&mut self) -> Option<MirrorRead> {
        let last = self.last_video.take()?;
        Some(MirrorRead { examined: last.video?, video: None, ..last })
    }
}

impl Head {
    /// What to ask of the mirror with a readback of `area`, which is in the coordinates of the resource.
    pub(super) fn next_mirror_read(&mut self, scanout: Scanout, area: Rect) -> MirrorRead {
        let whole = scanout.rect.size().rect();
        let within_head = |area: Option<Rect>| area?.intersection(whole);
        let read = area.relative_to(scanout.rect);
        let earlier_video = within_head(self.mirror.last_video.and_then(|last| last.video));
        let next = MirrorRead {
            head: self.index,
            generation: self.mirror.generation,
            shown: scanout.rect,
            examined: earlier_video.map_or(read, |video| video.union(read)),
            video: within_head(self.hub.video(self.index)),
        };
        self.mirror.last_video = next.video.map(|_| next);
        self.mirror.idle_since = None;
        next
    }

    /// Has the YUV tiles made exact if their video has ended or stopped, or returns when it will count as stopped.
    pub(super) fn make_exact_if_due(
        &mut self,
        now: Instant,
        source: &mut impl PixelSource,
    ) -> Option<Instant> {
        self.mirror.last_video?;
        if self.hub.video(self.index).is_some() {
            // A slow readback is no sign that the video has stopped.
            if !self.readbacks.is_empty() {
                return None;
            }
            let due = *self.mirror.idle_since.get_or_insert(now) + YUV_LIFE;
            if now < due {
                return Some(due);
            }
        }
        self.make_exact(source);
        self.follow_up(FollowUp::PUBLISH);
        None
    }
}
