//! How the guest's desktop arranges its heads, where the device cannot see that.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Rect, Size};
use crate::limits::MAX_HEADS;

/// How the guest arranges its heads, and how it maps the tablet onto them.
#[derive(Clone, Serialize, Deserialize)]
pub struct HeadLayout {
    /// Rows of heads from top to bottom, each from left to right. Every head is in exactly one row.
    rows: Vec<Vec<usize>>,
    /// The guest stretches the tablet over the first head alone. It does not clip what lies outside
    /// the tablet's range, though, and so that reaches the other heads.
    pub maps_tablet_to_first_head: bool,
}

/// All heads in one row, in order.
impl Default for HeadLayout {
    fn default() -> Self {
        Self { rows: vec![(0..MAX_HEADS).collect()], maps_tablet_to_first_head: false }
    }
}

impl HeadLayout {
    /// weston's layout: in order, with the tablet on the first head.
    pub fn weston() -> Self {
        Self { maps_tablet_to_first_head: true, ..Self::default() }
    }

    /// The layout of a sway that has not been configured: from right to left.
    pub fn sway() -> Self {
        Self { rows: vec![(0..MAX_HEADS).rev().collect()], ..Self::default() }
    }

    /// Places the heads side by side and row under row. A head without a size gets no place.
    pub fn arrange(&self, size_of: impl Fn(usize) -> Option<Size>) -> [Option<Rect>; MAX_HEADS] {
        let mut places = [None; MAX_HEADS];
        let mut y = 0;
        for row in &self.rows {
            let mut x = 0;
            let mut row_height = 0;
            for &head in row {
                let Some(size) = size_of(head) else { continue };
                places[head] = Some(Rect { x, y, ..size.rect() });
                x += size.width;
                row_height = row_height.max(size.height);
            }
            y += row_height;
        }
        places
    }
}

/// Parses `weston`, `sway`, or rows of heads such as `1,0/2`. Heads that are not named go at the
/// end of the first row.
impl FromStr for HeadLayout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut rows: Vec<Vec<usize>> = match text.trim().to_lowercase().as_str() {
            "weston" => return Ok(Self::weston()),
            "sway" => return Ok(Self::sway()),
            text => {
                let head = |word: &str| word.trim().parse().ok().filter(|&head| head < MAX_HEADS);
                let rows = text.split('/').map(|row| row.split(',').map(head).collect());
                rows.collect::<Option<_>>().ok_or(
                    "expected weston, sway, or heads from left to right, such as 1,0; a slash starts the next row",
                )?
            }
        };
        let named = rows.concat();
        for head in 0..MAX_HEADS {
            match named.iter().filter(|&&other| other == head).count() {
                0 => rows[0].push(head),
                1 => {}
                _ => return Err(format!("head {head} is named twice")),
            }
        }
        Ok(Self { rows, maps_tablet_to_first_head: false })
    }
}

/// Writes the layout in a form that parses to the same.
impl fmt::Display for HeadLayout {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.maps_tablet_to_first_head {
            return out.write_str("weston");
        }
        if self.rows == Self::sway().rows {
            return out.write_str("sway");
        }
        let row =
            |heads: &Vec<usize>| heads.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        out.write_str(&self.rows.iter().map(row).collect::<Vec<_>>().join("/"))
    }
}
