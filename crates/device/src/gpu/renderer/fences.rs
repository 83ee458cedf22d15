//! The renderer's fences. The guest's own ids may be anything, so the renderer gets ours.

use std::collections::HashMap;

use virtgpud_ipc::renderer::Timeline;

/// A point on a timeline, which passes when the work before it is done.
#[derive(Clone, Copy)]
pub struct Fence {
    pub timeline: Timeline,
    pub id: u32,
}

/// The fences that have been created and have not passed.
#[derive(Default)]
pub struct Fences {
    last_id: u32,
    /// The timelines that have a fence outstanding.
    busy: HashMap<Timeline, Outstanding>,
}

/// A timeline's outstanding fences: those with an id after `passed`, up to and including `latest`.
struct Outstanding {
    passed: u32,
    latest: u32,
}

/// Whether `id` was given out later than `other`. Ids wrap around.
fn is_after(id: u32, other: u32) -> bool {
    id.wrapping_sub(other).cast_signed() > 0
}

impl Fences {
    pub fn create(&mut self, timeline: Timeline) -> Fence {
        let passed = self.last_id;
        // virglrenderer takes 0 to mean that no fence has passed.
        let id = passed.wrapping_add(1).max(1);
        self.last_id = id;
        let fences = self.busy.entry(timeline).or_insert(Outstanding { passed, latest: id });
        fences.latest = id;
        Fence { timeline, id }
    }

    /// Notes that a fence, and all before it on its timeline, have passed. Returns whether that fence was
    /// outstanding; a report of any other is ignored.
    pub fn pass(&mut self, Fence { timeline, id }: Fence) -> bool {
        let Some(fences) = self.busy.get_mut(&timeline) else { return false };
        if id == fences.latest {
            self.busy.remove(&timeline);
        } else if is_after(id, fences.passed) && is_after(fences.latest, id) {
            fences.passed = id;
        } else {
            return false;
        }
        true
    }

    pub fn has_passed(&self, fence: Fence) -> bool {
        self.busy.get(&fence.timeline).is_none_or(|fences| !is_after(fence.id, fences.passed))
    }

    pub fn abandon_rings_of(&mut self, context: u32) {
        self.abandon(|timeline| matches!(timeline, Timeline::Ring { context: owner, .. } if owner == context));
    }

    /// Passes all fences on the timelines that `is_gone` accepts. The renderer will never report them.
    pub fn abandon(&mut self, is_gone: impl Fn(Timeline) -> bool) {
        self.busy.retain(|&timeline, _| !is_gone(timeline));
    }
}
