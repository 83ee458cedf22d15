//! What an update holds: a scroll to copy, and the pieces to encode.
//!
//! Finding that out reads whole frames, so it can be done on any thread.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Instant;

use virtgpud_base::sync::lock;
use virtgpud_screen::{Frame, Rect};

use super::damage::{Content, Damage, MOTION_AREA, Budget, Piece};
use super::encode::Preferences;
use super::scroll::{self, Scroll, Scrolled};
use crate::limits::INLINE_TILES;

pub struct Planner {
    /// What the viewer has, apart from `damage`.
    pub old: Arc<Frame>,
    /// Of the same size.
    pub new: Arc<Frame>,
    pub damage: Damage,
    /// What the viewer has asked for.
    pub area: Rect,
    pub preferences: Preferences,
    pub budget: Budget,
    /// How many will encode it.
    pub cores: usize,
    /// `None` for a viewer that cannot copy.
    pub scrolls: Option<Arc<SharedScrolls>>,
}

pub struct Plan {
    pub scroll: Option<Scroll>,
    pub pieces: Vec<Piece>,
    /// What is still owed after them.
    pub damage: Damage,
}

impl Planner {
    pub fn is_small(&self) -> bool {
        self.new.tiles_since(Some(&self.old)).count() + self.damage.unsettled_cells()
            <= INLINE_TILES
    }

    pub fn plan(self, now: Instant) -> Plan {
        let Self { old, new, mut damage, area, preferences, budget, cores, scrolls } = self;
        let mut changes = new.changes_since(&old);
        let can_copy =
            !changes.is_empty() && area.contains(new.size().rect()) && damage.allows_copy();
        let scrolled =
            scrolls.filter(|_| can_copy).and_then(|known| known.find(&old, &new, &changes));
        if let Some(Scrolled { rest, .. }) = &scrolled {
            // What a scroll uncovers is no motion: it is copied on, so it should be exact.
            rest.iter().for_each(|&rect| damage.owe(rect));
            changes.clear();
        }
        damage.advance(&changes, now);
        if let Some(Scrolled { scroll: Scroll { to, from_y }, .. }) = scrolled {
            damage.copy(Rect { y: from_y, ..to }, to);
        }
        let owed = damage.take(&new, area, preferences.lossy(), budget);
        let pieces = owed.into_iter().flat_map(|piece| preferences.split(piece, cores)).collect();
        Plan { scroll: scrolled.map(|scrolled| scrolled.scroll), pieces, damage }
    }
}

impl Plan {
    pub fn has_motion(&self) -> bool {
        self.pieces.iter().any(|(_, content)| matches!(content, Content::Moving | Content::Video))
    }

    /// Takes out the still pieces that are as small as typing makes them, if they would wait behind a motion.
    pub fn take_urgent(&mut self) -> Vec<Piece> {
        if !self.has_motion() || self.scroll.is_some() {
            return Vec::new();
        }
        let videos = self.pieces.iter().filter(|(_, content)| *content == Content::Video);
        let video = videos.map(|(stripe, _)| *stripe).reduce(Rect::union).unwrap_or_default();
        let is_urgent = |&mut (rect, content): &mut Piece| {
            content == Content::Still
                && rect.area() < MOTION_AREA
                && rect.intersection(video).is_none()
        };
        self.pieces.extract_if(.., is_urgent).collect()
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
