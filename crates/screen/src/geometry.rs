//! Sizes and rectangles, in pixels.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::limits::MODE_SIDE;

/// A width and a height, in pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl Size {
    pub const fn new(width: u32, height: u32) -> Self {
        Self { width, height }
    }

    /// The rectangle of this size at the origin.
    pub const fn rect(self) -> Rect {
        Rect::new(0, 0, self.width, self.height)
    }

    pub fn area(self) -> usize {
        self.width as usize * self.height as usize
    }

    /// The part of a screen of this size that the user has named, or all of it.
    ///
    /// Fails with a message for the user if the region does not lie within the screen.
    pub fn region(self, region: Option<Rect>) -> Result<Rect, String> {
        let area = region.unwrap_or(self.rect());
        if !self.rect().contains(area) {
            return Err(format!("the region {area} is not within the screen, which is {self}"));
        }
        Ok(area)
    }

    /// Whether a guest can be offered a mode of this size.
    pub fn is_mode(self) -> bool {
        MODE_SIDE.contains(&self.width) && MODE_SIDE.contains(&self.height)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}x{}", self.width, self.height)
    }
}

/// Parses a mode, such as `1920x1080`.
impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (width, height) = text.split_once(['x', 'X', '×']).unwrap_or_default();
        let (Ok(width), Ok(height)) = (width.trim().parse(), height.trim().parse()) else {
            return Err("expected WIDTHxHEIGHT, such as 1920x1080".into());
        };
        let size = Self::new(width, height);
        if !size.is_mode() {
            return Err(format!(
                "each side must be from {} to {}",
                MODE_SIDE.start(),
                MODE_SIDE.end()
            ));
        }
        Ok(size)
    }
}

/// A rectangle of pixels. The fields may hold anything that a guest sent, so the edges saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rect {
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
}

impl Rect {
    pub const fn new(x: u32, y: u32, width: u32, height: u32) -> Self {
        Self { x, y, width, height }
    }

    pub fn size(self) -> Size {
        Size::new(self.width, self.height)
    }

    pub fn area(self) -> usize {
        self.size().area()
    }

    /// The first column past the rectangle.
    pub fn right(self) -> u32 {
        self.x.saturating_add(self.width)
    }

    /// The first row past the rectangle.
    pub fn bottom(self) -> u32 {
        self.y.saturating_add(self.height)
    }

    pub fn is_empty(self) -> bool {
        self.width == 0 || self.height == 0
    }

    pub fn contains(self, other: Self) -> bool {
        self.x <= other.x
            && self.y <= other.y
            && other.right() <= self.right()
            && other.bottom() <= self.bottom()
    }

    /// The pixels that both rectangles cover, or `None` if there are none.
    pub fn intersection(self, other: Self) -> Option<Self> {
        let x = self.x.max(other.x);
        let y = self.y.max(other.y);
        let width = self.right().min(other.right()).checked_sub(x)?;
        let height = self.bottom().min(other.bottom()).checked_sub(y)?;
        let common = Self::new(x, y, width, height);
        if common.is_empty() { None } else { Some(common) }
    }

    /// The smallest rectangle that holds both.
    pub fn union(self, other: Self) -> Self {
        let x = self.x.min(other.x);
        let y = self.y.min(other.y);
        Self::new(x, y, self.right().max(other.right()) - x, self.bottom().max(other.bottom()) - y)
    }

    /// This rectangle with `margin` more pixels on each side, as far as there are any above and to the left.
    pub fn widened(self, margin: u32) -> Self {
        let x = self.x.saturating_sub(margin);
        let y = self.y.saturating_sub(margin);
        Self::new(x, y, self.right() + margin - x, self.bottom() + margin - y)
    }

    /// The smallest rectangle that holds what `other` leaves uncovered of this one, if anything.
    pub fn outside(self, other: Self) -> Option<Self> {
        let Some(common) = self.intersection(other) else { return Some(self) };
        let strips = [
            Self { height: common.y - self.y, ..self },
            Self { y: common.bottom(), height: self.bottom() - common.bottom(), ..self },
            Self { x: self.x, width: common.x - self.x, ..common },
            Self { x: common.right(), width: self.right() - common.right(), ..common },
        ];
        strips.into_iter().filter(|strip| !strip.is_empty()).reduce(Self::union)
    }

    /// Lays a grid of squares with this `side` over a picture of `size`, and returns the part of
    /// this rectangle in each square, with the square's index. Squares are counted row by row.
    pub fn grid(self, size: Size, side: u32) -> impl Iterator<Item = (usize, Self)> {
        let columns = size.width.div_ceil(side);
        (self.y / side..self.bottom().div_ceil(side)).flat_map(move |row| {
            (self.x / side..self.right().div_ceil(side)).filter_map(move |column| {
                let common = self.intersection(Self::new(column * side, row * side, side, side))?;
                Some(((row * columns + column) as usize, common))
            })
        })
    }

    /// This rectangle, measured from the corner of `outer`, which must contain it.
    pub fn relative_to(self, outer: Self) -> Self {
        Self::new(self.x - outer.x, self.y - outer.y, self.width, self.height)
    }

    /// Cuts this rectangle into pieces no larger than `piece`, row by row. `piece` must not be
    /// empty.
    pub fn pieces(self, piece: Size) -> impl Iterator<Item = Self> {
        (self.y..self.bottom()).step_by(piece.height as usize).flat_map(move |y| {
            (self.x..self.right()).step_by(piece.width as usize).map(move |x| {
                Self::new(
                    x,
                    y,
                    piece.width.min(self.right() - x),
                    piece.height.min(self.bottom() - y),
                )
            })
        })
    }

    /// The indices of each of this rectangle's rows, in a buffer that has `stride` pixels a row.
    pub fn rows(self, stride: u32) -> impl Iterator<Item = std::ops::Range<usize>> {
        (self.y..self.bottom()).map(move |y| {
            let start = y as usize * stride as usize + self.x as usize;
            start..start + self.width as usize
        })
    }
}

impl fmt::Display for Rect {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}+{}+{}", self.size(), self.x, self.y)
    }
}

/// Parses `X,Y,W,H`, or X11's `WxH+X+Y`.
impl FromStr for Rect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers: Result<Vec<u32>, _> =
            text.split([',', 'x', 'X', '+']).map(|number| number.trim().parse()).collect();
        let commas = text.matches(',').count();
        let pluses = text.matches('+').count();
        let rect = match numbers.as_deref() {
            Ok(&[x, y, width, height]) if commas == 3 => Self::new(x, y, width, height),
            Ok(&[width, height, x, y]) if commas == 0 && pluses == 2 => {
                Self::new(x, y, width, height)
            }
            _ => Self::default(),
        };
        if rect.is_empty() {
            Err("expected X,Y,WIDTH,HEIGHT, such as 10,20,300,200".into())
        } else {
            Ok(rect)
        }
    }
}
