//! Where each head lies on the guest's desktop, for pointing at it.
//!
//! This follows the guest's commands, so it is right for heads that nobody watches.

use serde::{Deserialize, Serialize};

use super::{HeadLayout, Rect, Size};
use crate::limits::MAX_HEADS;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Desktop {
    heads: [Head; MAX_HEADS],
    /// The heads show parts of one framebuffer, as under Xorg, and so their places are known.
    pub is_one_framebuffer: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Head {
    /// Its part of its framebuffer. Kept while the head is off, since it may only be asleep.
    rect: Option<Rect>,
    is_on: bool,
}

impl Desktop {
    /// `None` turns the head off.
    pub fn set(&mut self, head: usize, rect: Option<Rect>) {
        let head = &mut self.heads[head];
        *head = Head { rect: rect.or(head.rect), is_on: rect.is_some() };
    }

    /// The size of what `head` shows.
    pub fn picture(&self, head: usize) -> Option<Size> {
        self.heads[head].rect.filter(|_| self.heads[head].is_on).map(Rect::size)
    }

    pub fn has_been_on(&self, head: usize) -> bool {
        self.heads[head].rect.is_some()
    }

    /// Whether `head` is part of the desktop: it is on, or all are asleep.
    pub fn has(&self, head: usize) -> bool {
        self.heads[head].is_on || (self.has_been_on(head) && self.heads.iter().all(|it| !it.is_on))
    }

    /// The part of the desktop that `head` shows, and the size that the tablet is stretched over.
    /// `None` if the head has never been on.
    pub fn place(&self, head: usize, layout: &HeadLayout) -> Option<(Rect, Size)> {
        let rect =
            |index: usize| self.heads[index].rect.filter(|_| index == head || self.has(index));
        let places = match self.is_one_framebuffer {
            true => std::array::from_fn(rect),
            false => layout.arrange(|index| rect(index).map(Rect::size)),
        };
        let mut all = places.into_iter().flatten();
        let is_first_only = layout.maps_tablet_to_first_head && !self.is_one_framebuffer;
        let spanned = if is_first_only { all.next() } else { all.reduce(Rect::union) }?;
        Some((places[head]?, Size::new(spanned.right(), spanned.bottom())))
    }
}
