//! Reading a head's picture back by tiles.
//!
//! A renderer on a GPU keeps a *mirror* there: the picture that it has last read for a head. It then sends only
//! the tiles that differ, and those of a video as YUV. A renderer without a mirror sends the whole area.

use serde::{Deserialize, Serialize};
use virtgpud_screen::{Frame, Rect, Size, TILE};

/// What to do with one head's mirror. Rectangles are measured from the head's corner.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MirrorRead {
    pub head: usize,
    /// It changes whenever the head's frame has not followed the reads, which makes the mirror useless.
    pub generation: u64,
    /// The part of the resource that the head shows.
    pub shown: Rect,
    /// Only tiles that touch this are sent. It covers what is read, and every tile that was last sent as YUV.
    pub examined: Rect,
    /// Tiles that lie wholly in this may be sent as YUV while they move. Any other that was is sent exactly.
    pub video: Option<Rect>,
}

impl MirrorRead {
    /// The tiles that touch `examined`, as a rectangle that is measured in tiles.
    pub fn tiles(&self) -> Rect {
        let (x, y) = (self.examined.x / TILE, self.examined.y / TILE);
        let (right, bottom) = (self.examined.right(), self.examined.bottom());
        Rect::new(x, y, right.div_ceil(TILE) - x, bottom.div_ceil(TILE) - y)
    }

    /// The most bytes that an answer takes in the readback file.
    pub fn room(&self) -> u64 {
        self.tiles().area() as u64 * Frame::bytes(Size::new(TILE, TILE))
    }
}

/// A tile that the renderer has put into the readback file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SentTile {
    /// The tile's number in the frame, counted row by row.
    pub index: u32,
    /// Where its bytes begin, counted from the request's offset.
    pub offset: u32,
    /// Its bytes are NV12, and not pixels.
    pub is_yuv: bool,
}
