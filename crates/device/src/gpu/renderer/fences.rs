//! The renderer's fences. The guest's own ids may be anything, so the renderer gets ours.

use std::collections::HashMap;

use virtgpud_ipc::renderer::Timeline;

#[derive(Clone, Copy)]
pub struct Fence {
    pub timeline: Timeline,
    pub id: u32,
}

#[derive(Default)]
pub struct Fences {
    last_id: u32,
    /// Only timelines that have a fence outstanding.
    busy: HashMap<Timeline, Progress>,
}

struct Progress {
    passed: u32,
    latest: u32,
}

/// Ids wrap around.
fn is_after(id: u32, other: u32) -> bool {
    id.wrapping_sub(other).cast_signed() > 0
}

impl Fences {
    pub fn create(&mut self, timeline: Timeline) -> Fence {
        let passed = self.last_id;
        // virglrenderer takes 0 to mean that no fence has passed.
        let id = passed.wrapping_add(1).max(1);
        self.last_id = id;
        self.busy.entry(timeline).or_insert(Progress { passed, latest: id }).latest = id;
        Fence { timeline, id }
    }

    /// Notes that `fence`, and all before it on its timeline, have passed. Returns whether that is news.
    pub fn pass(&mut self, Fence { timeline, id }: Fence) -> bool {
        match self.busy.get_mut(&timeline) {
            Some(progress) if progress.latest == id => drop(self.busy.remove(&timeline)),
            Some(progress) if is_after(id, progress.passed) && is_after(progress.latest, id) => {
                progress.passed = id
            }
            _ => return false,
        }
        true
    }

    pub fn has_passed(&self, fence: Fence) -> bool {
        self.busy.get(&fence.timeline).is_none_or(|progress| !is_after(fence.id, progress.passed))
    }

    /// Passes the fences that the renderer will never report.
    pub fn abandon(&mut self, is_gone: impl Fn(Timeline) -> bool) {
        self.busy.retain(|&timeline, _| !is_gone(timeline));
    }
}
