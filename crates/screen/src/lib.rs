//! What is on the screen: frames, the cursor, and the sizes of heads.
//!
//! A [`Screen`] is what one head shows. Its [`Frame`] is made of [`Tile`]s, which successive frames
//! share, and which the device process lends to the console without a copy. An [`Image`] is a plain
//! array of pixels, for PNG files and comparisons.

mod buffer;
mod cursor;
mod desktop;
mod format;
mod frame;
mod geometry;
mod head_layout;
mod image;
pub mod limits;
mod modes;
mod place;
pub mod png;
pub mod scale;
mod thumbnail;
mod tile;
mod yuv;

use std::sync::Arc;

pub use buffer::{BufferView, DmaBuf};
pub use cursor::{CURSOR_SIZE, Cursor, CursorShape};
pub use desktop::Desktop;
pub use format::{PixelFormat, Pixels, RGB_MASK};
pub use frame::{Frame, PIECE};
pub use geometry::{Rect, Size};
pub use head_layout::HeadLayout;
pub use image::{Image, is_opaque};
pub use modes::{DEFAULT_MODE, Modes, ResizeError};
pub use place::{Place, Sighting, Spot};
pub use thumbnail::ThumbnailBuilder;
pub use tile::{Borrower, Slot, TILE, Tile, keep_spare_tiles, share_tiles, trim_tiles};

pub use self::yuv::{Nv12, YuvCanvas};

/// What one head shows.
#[derive(Clone, Default)]
pub struct Screen {
    /// The picture, without the cursor. `None` while the head is off.
    pub frame: Option<Arc<Frame>>,
    /// The cursor, or `None` while it is hidden.
    pub cursor: Option<Cursor>,
    /// The picture as a dma-buf, if an importer wants it and the device can give it.
    pub buffer: Option<BufferView>,
    /// Counts the changes of `frame`.
    pub serial: u64,
    /// The renderer is stuck or was reset, so the guest may mean to show a newer picture.
    pub is_stale: bool,
}

impl Screen {
    /// The picture with the cursor drawn into it, or `None` while the head is off.
    pub fn frame_with_cursor(&self) -> Option<Arc<Frame>> {
        let mut frame = self.frame.clone()?;
        if let Some(cursor) = &self.cursor {
            cursor.draw(Arc::make_mut(&mut frame));
        }
        Some(frame)
    }
}
