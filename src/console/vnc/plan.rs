//! What an update holds: a scroll to copy, and the pieces to encode.
//!
//! Finding that out reads whole frames, so it can be done on any thread.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Instant;

use super::damage::{Content, Damage};
use super::encode::Preferences;
use super::scroll::{self, Scroll, Scrolled};
use crate::limits::INLINE_TILES;
use crate::screen::{Frame, Rect};
use crate::sync::lock;

pub struct Planner {
    /// What the viewer has, apart from `damage`.
    pub old: Arc<Frame>,
    /// Of the same size.
    pub new: Arc<Frame>,
    pub damage: Damage,
    /// What the viewer has asked for.
    pub area: Rect,
    pub preferences: Preferences,
    /// `None` for a viewer that cannot copy.
    pub scrolls: Option<Arc<SharedScrolls>>,
}

pub struct Plan {
    pub scroll: Option<Scroll>,
    pub pieces: VecDeque<(Rect, Content)>,
    /// What is still owed after them.
    pub damage: Damage,
}

impl Planner {
    pub fn is_small(&self) -> bool {
        self.new.tiles_since(Some(&self.old)).count() + self.damage.unsettled_cells()
            <= INLINE_TILES
    }

    pub fn plan(self, now: Instant) -> Plan {
        let Self { old, new, mut damage, area, preferences, scrolls } = self;
        let mut changes = new.changes_since(&old);
        let can_copy = !changes.is_empty()
            && area.contains(new.size().rect())
            && damage.unsettled_cells() == 0;
        let scrolled =
            scrolls.filter(|_| can_copy).and_then(|known| known.find(&old, &new, &changes));
        if let Some(Scrolled { rest, .. }) = &scrolled {
            // What a scroll uncovers is no motion: it is copied on, so it must be exact.
            rest.iter().for_each(|&rect| damage.owe(rect));
            changes.clear();
        }
        damage.advance(&changes, now);
        let owed = damage.take(&new, area, preferences.lossy());
        let pieces = owed.into_iter().flat_map(|piece| preferences.split(piece)).collect();
        Plan { scroll: scrolled.map(|scrolled| scrolled.scroll), pieces, damage }
    }
}

/// Viewers that go from the same frame to the same frame search for a scroll only once.
#[derive(Default)]
pub struct SharedScrolls(Mutex<Vec<Search>>);

struct Search {
    frames: [Weak<Frame>; 2],
    found: Arc<OnceLock<Option<Scrolled>>>,
}

impl SharedScrolls {
    fn find(&self, old: &Arc<Frame>, new: &Arc<Frame>, changes: &[Rect]) -> Option<Scrolled> {
        let found = {
            let mut searches = lock(&self.0);
            searches.retain(|search| search.frames.iter().all(|frame| frame.strong_count() > 0));
            let frames = [old, new].map(Arc::downgrade);
            let is_same =
                |search: &&Search| search.frames.iter().zip(&frames).all(|(a, b)| a.ptr_eq(b));
            let known = searches.iter().find(is_same).map(|search| search.found.clone());
            known.unwrap_or_else(|| {
                let found = Arc::default();
                searches.push(Search { frames, found: Arc::clone(&found) });
                found
            })
        };
        found.get_or_init(|| scroll::find(old, new, changes)).clone()
    }
}
