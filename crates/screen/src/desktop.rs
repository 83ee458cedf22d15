//! Where each head lies on the guest's desktop, for pointing at it.
//!
//! This follows the guest's commands, so it is right for heads that nobody watches.

use std::array::from_fn;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{HeadLayout, Place, Rect, Size};
use crate::limits::MAX_HEADS;

/// The heads that make up the guest's desktop.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Desktop {
    heads: [Head; MAX_HEADS],
    /// The heads show parts of one framebuffer, as under Xorg, and so their places are known.
    pub is_one_framebuffer: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Head {
    /// The part of its framebuffer that the head shows. It is kept while the head is off, since the
    /// head may only be asleep.
    rect: Option<Rect>,
    is_on: bool,
}

impl Desktop {
    /// Records which part of its framebuffer `head` shows. `None` turns the head off.
    pub fn set(&mut self, head: usize, rect: Option<Rect>) {
        let head = &mut self.heads[head];
        *head = Head { rect: rect.or(head.rect), is_on: rect.is_some() };
    }

    /// The size of what `head` shows, or `None` while it is off.
    pub fn picture(&self, head: usize) -> Option<Size> {
        let Head { rect, is_on } = self.heads[head];
        if is_on { rect.map(Rect::size) } else { None }
    }

    /// Whether the guest has ever shown a picture on `head`.
    pub fn has_been_on(&self, head: usize) -> bool {
        self.heads[head].rect.is_some()
    }

    /// Whether `head` is part of the desktop: it is on, or all are asleep.
    pub fn has(&self, head: usize) -> bool {
        let are_all_asleep = || self.heads.iter().all(|head| !head.is_on);
        self.heads[head].is_on || (self.has_been_on(head) && are_all_asleep())
    }

    /// The size of each head that is part of the desktop.
    pub fn sizes(&self) -> [Option<Size>; MAX_HEADS] {
        from_fn(|head| self.heads[head].rect.filter(|_| self.has(head)).map(Rect::size))
    }

    /// Whether several heads are on, and nothing shows how the guest has arranged them.
    pub fn hides_places(&self) -> bool {
        !self.is_one_framebuffer && self.heads.iter().filter(|head| head.is_on).count() > 1
    }

    /// Where `head` lies, or `None` if it has never been on.
    pub fn place(&self, head: usize, layout: &HeadLayout) -> Option<Place> {
        let rect = |index: usize| {
            if index == head || self.has(index) { self.heads[index].rect } else { None }
        };
        let places = if self.is_one_framebuffer {
            from_fn(rect)
        } else {
            layout.arrange(|index| rect(index).map(Rect::size))
        };
        let mut all = places.into_iter().flatten();
        let is_first_only = layout.maps_tablet_to_first_head && !self.is_one_framebuffer;
        let spanned = if is_first_only { all.next() } else { all.reduce(Rect::union) }?;
        Some(Place { rect: places[head]?, span: Size::new(spanned.right(), spanned.bottom()) })
    }

    /// Where the heads would lie if each had the size that `size_of` makes of its present one. The
    /// guest's own arrangement is kept where it is known. Otherwise they are put as `layout` says.
    pub fn rearrange(
        &self,
        layout: &HeadLayout,
        size_of: impl Fn(usize, Option<Size>) -> Option<Size>,
    ) -> [Option<Rect>; MAX_HEADS] {
        let present: [_; MAX_HEADS] =
            from_fn(|head| if self.has(head) { self.heads[head].rect } else { None });
        let sizes: [_; MAX_HEADS] = from_fn(|head| size_of(head, present[head].map(Rect::size)));
        let has_same_heads = present.map(|rect| rect.is_some()) == sizes.map(|size| size.is_some());
        if !self.is_one_framebuffer || !has_same_heads {
            return layout.arrange(|head| sizes[head]);
        }
        let heads: Vec<(Rect, Size)> =
            present.into_iter().flatten().zip(sizes.into_iter().flatten()).collect();
        let across: Vec<_> =
            heads.iter().map(|(old, new)| (old.x..old.right(), new.width)).collect();
        let down: Vec<_> =
            heads.iter().map(|(old, new)| (old.y..old.bottom(), new.height)).collect();
        from_fn(|head| {
            let old = present[head]?;
            Some(Rect {
                x: new_start(old.x, &across),
                y: new_start(old.y, &down),
                ..sizes[head]?.rect()
            })
        })
    }
}

/// Where a head that started at `start` on one axis starts now. `spans` has each head's old span and
/// its new length. The head keeps its distance from the heads that end last before it.
fn new_start(start: u32, spans: &[(Range<u32>, u32)]) -> u32 {
    let before = spans.iter().filter(|(old, _)| old.start < start && old.end <= start);
    let Some(edge) = before.clone().map(|(old, _)| old.end).max() else { return start };
    let new_ends = before.map(|(old, length)| new_start(old.start, spans) + length);
    new_ends.max().unwrap_or(edge) + (start - edge)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resize_keeps_the_arrangement_that_the_guest_has_made() {
        let resized = |places: [Rect; 2]| {
            let mut desktop = Desktop { is_one_framebuffer: true, ..Desktop::default() };
            desktop.set(0, Some(places[0]));
            desktop.set(1, Some(places[1]));
            let second_grows = |head, now| if head == 1 { Some(Size::new(800, 600)) } else { now };
            let places = desktop.rearrange(&HeadLayout::default(), second_grows);
            [0, 1].map(|head| places[head].map(|place| (place.x, place.y)).unwrap())
        };
        let at = |x, y| Rect::new(x, y, 640, 480);
        assert_eq!(resized([at(0, 480), at(0, 0)]), [(0, 600), (0, 0)]);
        assert_eq!(resized([at(640, 50), at(0, 0)]), [(800, 50), (0, 0)]);
        assert_eq!(resized([at(0, 0), at(0, 480)]), [(0, 0), (0, 480)]);
    }
}
