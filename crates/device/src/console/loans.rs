//! Turning screens into updates for the console, and keeping the tiles that those have lent it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;

use virtgpud_ipc::malformed;
use virtgpud_ipc::screens::{CursorUpdate, FrameUpdate, Update};
use virtgpud_screen::limits::MAX_HEADS;
use virtgpud_screen::{CursorShape, Screen, Slot, Tile};

use crate::limits::MAX_LENT_TILES;

#[derive(Default)]
pub struct Loans {
    /// What the last update of each head stood for.
    sent: [Screen; MAX_HEADS],
    /// Each with the number of its loans.
    tiles: HashMap<Slot, (Tile, u64)>,
}

impl Loans {
    pub fn update(&mut self, head: usize, screen: Screen) -> io::Result<Update> {
        let sent = &self.sent[head];
        let frame = screen.frame.as_ref().map(|frame| {
            let lend = |(index, tile): (u32, &Tile)| {
                let slot = tile.slot()?;
                self.tiles.entry(slot).or_insert_with(|| (tile.clone(), 0)).1 += 1;
                Some((index, slot))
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

    pub fn take_back(&mut self, slot: Slot) -> io::Result<()> {
        match self.tiles.entry(slot) {
            Entry::Vacant(_) => {
                return Err(malformed("it has returned a tile that it was not lent"));
            }
            Entry::Occupied(loan) if loan.get().1 == 1 => drop(loan.remove()),
            Entry::Occupied(mut loan) => loan.get_mut().1 -= 1,
        }
        Ok(())
    }
}
