//! The renderer's fences. The guest's own ids may be anything, so the renderer gets ours.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use log::warn;

use crate::render::{Renderer, Timeline};
use crate::sync::lock;

#[derive(Clone, Copy)]
pub struct Fence {
    timeline: Timeline,
    id: u32,
}

/// Shared with the renderer's threads, which report to it.
#[derive(Default)]
pub struct Fences(Mutex<State>);

#[derive(Default)]
struct State {
    last_id: u32,
    /// Only timelines that have a fence outstanding.
    busy: HashMap<Timeline, Progress>,
}

struct Progress {
    passed: u32,
    latest: u32,
    /// When it last moved, or began.
    since: Instant,
}

/// Ids wrap around.
fn is_after(id: u32, other: u32) -> bool {
    id.wrapping_sub(other).cast_signed() > 0
}

impl Fences {
    /// A fence behind all work so far on `timeline`.
    pub fn create(&self, renderer: &mut dyn Renderer, timeline: Timeline) -> Option<Fence> {
        let id = {
            let mut state = lock(&self.0);
            let passed = state.last_id;
            // virglrenderer takes 0 to mean that no fence has passed.
            let latest = passed.wrapping_add(1).max(1);
            state.last_id = latest;
            state
                .busy
                .entry(timeline)
                .or_insert(Progress { passed, latest, since: Instant::now() })
                .latest = latest;
            latest
        };
        if let Err(error) = renderer.create_fence(timeline, id) {
            warn!("the renderer cannot make a fence: {error}");
            self.pass(timeline, id);
        }
        self.latest(timeline)
    }

    /// The newest fence on `timeline`, unless it has passed.
    pub fn latest(&self, timeline: Timeline) -> Option<Fence> {
        lock(&self.0).busy.get(&timeline).map(|progress| Fence { timeline, id: progress.latest })
    }

    /// Notes that `id`, and all before it on `timeline`, have passed.
    pub fn pass(&self, timeline: Timeline, id: u32) {
        let busy = &mut lock(&self.0).busy;
        match busy.get_mut(&timeline) {
            Some(progress) if progress.latest == id => drop(busy.remove(&timeline)),
            Some(progress) if is_after(id, progress.passed) => {
                (progress.passed, progress.since) = (id, Instant::now())
            }
            _ => {}
        }
    }

    /// Since when OpenGL has owed its next fence. A Vulkan fence may wait for the guest itself.
    pub fn waiting_since(&self) -> Option<Instant> {
        lock(&self.0).busy.get(&Timeline::Global).map(|progress| progress.since)
    }

    pub fn has_passed(&self, fence: Fence) -> bool {
        lock(&self.0)
            .busy
            .get(&fence.timeline)
            .is_none_or(|progress| !is_after(fence.id, progress.passed))
    }

    /// Passes the fences of contexts that are gone, which the renderer never reports.
    pub fn abandon(&self, is_gone: impl Fn(u32) -> bool) {
        lock(&self.0).busy.retain(
            |timeline, _| !matches!(*timeline, Timeline::Ring { context, .. } if is_gone(context)),
        );
    }
}
