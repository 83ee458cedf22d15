//! Where each head lies on the guest's desktop, for pointing at it.
//!
//! Guests stretch a tablet over their whole desktop, and lay heads out from left to right. This
//! follows the guest's commands, so it is right for heads that nobody watches.

use serde::{Deserialize, Serialize};

use super::{Rect, Size};
use crate::limits::MAX_HEADS;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Desktop([Head; MAX_HEADS]);

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Head {
    /// Kept while the head is off, since it may only be asleep.
    size: Option<Size>,
    is_on: bool,
}

impl Desktop {
    /// `None` turns the head off.
    pub fn set(&mut self, head: usize, size: Option<Size>) {
        let head = &mut self.0[head];
        *head = Head { size: size.or(head.size), is_on: size.is_some() };
    }

    pub fn is_on(&self, head: usize) -> bool {
        self.0[head].is_on
    }

    /// The part of the desktop that `head` shows, and the size of the whole. `None` if the head has
    /// never been on.
    pub fn place(&self, head: usize) -> Option<(Rect, Size)> {
        let heads = self.0;
        let is_asleep = heads.iter().all(|head| !head.is_on);
        let (mut place, mut whole) = (None, Size::default());
        for (index, Head { size, is_on }) in heads.into_iter().enumerate() {
            let Some(size) = size.filter(|_| is_on || is_asleep || index == head) else { continue };
            if index == head {
                place = Some(Rect { x: whole.width, ..size.rect() });
            }
            whole = Size::new(whole.width + size.width, whole.height.max(size.height));
        }
        Some((place?, whole))
    }
}
