//! Working out what an update holds: a scroll to copy, and the pieces to encode.
//!
//! That may read whole frames, so a [`Planner`] owns all that it needs, and can go to another thread.

use std::sync::Arc;
use std::time::Instant;

use virtgpud_screen::{Frame, Rect};

use super::damage::{Budget, Content, Damage, MOTION_AREA, Piece};
use super::encode::Preferences;
use super::scroll::{Scroll, Scrolled, SharedScrolls};
use crate::limits::INLINE_TILES;

/// The inputs for planning one update.
pub struct Planner {
    /// The picture that the viewer has, apart from `damage`.
    pub old: Arc<Frame>,
    /// The picture that the viewer should get. It has the same size.
    pub new: Arc<Frame>,
    pub damage: Damage,
    /// The area that the viewer has asked for.
    pub area: Rect,
    pub preferences: Preferences,
    pub budget: Budget,
    /// The number of threads that will encode the update.
    pub cores: usize,
    /// `None` for a viewer that cannot copy.
    pub scrolls: Option<Arc<SharedScrolls>>,
}

/// The contents of one update.
pub struct Plan {
    /// The viewer makes this copy before it draws the pieces.
    pub scroll: Option<Scroll>,
    /// Each piece is one rectangle on the wire.
    pub pieces: Vec<Piece>,
    /// What is still owed after the update.
    pub damage: Damage,
}

impl Planner {
    /// Whether planning is so quick that the network thread may do it.
    pub fn is_small(&self) -> bool {
        let changed_tiles = self.new.tiles_since(Some(&self.old)).count();
        changed_tiles + self.damage.inexact_cells() <= INLINE_TILES
    }

    /// Compares the two pictures, and plans the update as of `now`.
    pub fn plan(self, now: Instant) -> Plan {
        let changes = self.new.changes_since(&self.old);
        let scrolled = self.find_scroll(&changes);
        let Self { new, mut damage, area, preferences, budget, cores, .. } = self;
        match &scrolled {
            None => damage.advance(&changes, now),
            Some(Scrolled { scroll, rest, .. }) => {
                // What a scroll uncovers is no motion: it will be copied on, so it should be exact.
                for &rect in rest {
                    damage.owe(rect);
                }
                damage.advance(&[], now);
                damage.copy(Rect { y: scroll.from_y, ..scroll.to }, scroll.to);
            }
        }
        let owed = damage.take(&new, area, preferences.lossy(), budget);
        let pieces = owed.into_iter().flat_map(|piece| preferences.split(piece, cores)).collect();
        Plan { scroll: scrolled.map(|scrolled| scrolled.scroll), pieces, damage }
    }

    fn find_scroll(&self, changes: &[Rect]) -> Option<Scrolled> {
        let scrolls = self.scrolls.as_ref()?;
        let wants_whole_screen = self.area.contains(self.new.size().rect());
        if changes.is_empty() || !wants_whole_screen || !self.damage.allows_copy() {
            return None;
        }
        // What a scroll leaves is sent exactly, which is far too much for a motion.
        let lossy = self.preferences.lossy();
        let takes_motion = lossy.jpeg || lossy.video;
        scrolls
            .find(&self.old, &self.new, changes)
            .filter(|found| !(found.has_motion && takes_motion))
    }
}

impl Plan {
    /// Whether any piece is a moving picture.
    pub fn has_motion(&self) -> bool {
        self.pieces.iter().any(|(_, content)| matches!(content, Content::Moving | Content::Video))
    }

    /// Takes out the still pieces that are as small as typing makes them, if they would wait behind a
    /// moving picture. Those that must be drawn over a video or after a scroll stay.
    pub fn take_urgent(&mut self) -> Vec<Piece> {
        if !self.has_motion() || self.scroll.is_some() {
            return Vec::new();
        }
        let stripes = self.pieces.iter().filter(|(_, content)| *content == Content::Video);
        let video = stripes.map(|(stripe, _)| *stripe).reduce(Rect::union).unwrap_or_default();
        let is_urgent = |&mut (rect, content): &mut Piece| {
            content == Content::Still
                && rect.area() < MOTION_AREA
                && rect.intersection(video).is_none()
        };
        self.pieces.extract_if(.., is_urgent).collect()
    }
}
