//! Turning screens into updates for the console.
//!
//! An update holds no pixels. It lends the console tiles in shared memory, which must stay as they
//! are until the console returns them.

use std::collections::HashMap;
use std::io;

use virtgpud_ipc::malformed;
use virtgpud_ipc::screens::{CursorUpdate, FrameUpdate, LentTile, Update};
use virtgpud_screen::limits::MAX_HEADS;
use virtgpud_screen::{CursorShape, Screen, Slot, Tile};

use crate::limits::MAX_LENT_TILES;

/// The tiles that one console has on loan.
#[derive(Default)]
pub struct Loans {
    /// The screen that the last update of each head described.
    sent: [Screen; MAX_HEADS],
    /// The lent tiles, each with the number of its loans. Holding a tile keeps its slot from reuse.
    tiles: HashMap<Slot, (Tile, u64)>,
}

impl Loans {
    /// Describes how `screen` differs from the last one of this head, and lends the tiles that are
    /// new. Fails if the console then holds too many.
    pub fn update(&mut self, head: usize, screen: Screen) -> io::Result<Update> {
        let sent = &self.sent[head];
        let frame = screen.frame.as_ref().map(|frame| {
            let lend = |(index, tile): (u32, &Tile)| {
                let slot = tile.slot()?;
                let (_, loans) = self.tiles.entry(slot).or_insert_with(|| (tile.clone(), 0));
                *loans += 1;
                Some(LentTile { index, slot, is_yuv: tile.yuv().is_some() })
            };
            let tiles = frame.tiles_since(sent.frame.as_deref()).filter_map(lend).collect();
            FrameUpdate { size: frame.size(), tiles }
        });
        let cursor = screen.cursor.as_ref().map(|cursor| {
            let is_new = sent.cursor.as_ref().is_none_or(|sent| sent.shape != cursor.shape);
            let shape = is_new.then(|| CursorShape::clone(&cursor.shape));
            CursorUpdate { x: cursor.x, y: cursor.y, shape }
        });
        let update =
            Update { head, frame, cursor, serial: screen.serial, is_stale: screen.is_stale };
        self.sent[head] = Screen { buffer: None, ..screen };
        if self.tiles.len() > MAX_LENT_TILES {
            return Err(io::Error::other("it holds too many old pictures"));
        }
        Ok(update)
    }

    /// Ends one loan of the tile in `slot`.
    pub fn take_back(&mut self, slot: Slot) -> io::Result<()> {
        let Some((_, loans)) = self.tiles.get_mut(&slot) else {
            return Err(malformed("it has returned a tile that it was not lent"));
        };
        *loans -= 1;
        if *loans == 0 {
            self.tiles.remove(&slot);
        }
        Ok(())
    }
}
