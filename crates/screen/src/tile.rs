//! Tiles of 64x64 pixels, and the file through which the device lends them to the console.
//!
//! A tile changes only while one owner has it. The device stays an owner of what it has lent, so
//! the console never sees a tile change.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, OnceLock};

use rustix::fs::{FallocateFlags, fallocate};
use serde::{Deserialize, Serialize};
use virtgpud_base::sync::lock;
use vm_memory::{FileOffset, MmapRegion};

pub const TILE: u32 = 64;
const TILE_BYTES: u64 = size_of::<TilePixels>() as u64;
/// The file grows, and is mapped, this many tiles at a time.
const CHUNK: u32 = 1024;

/// Always 64 a row. At the edges of a frame, the pixels outside it mean nothing.
pub type TilePixels = [u32; (TILE * TILE) as usize];

/// A tile's place in the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot(u32);

/// Clones share their pixels.
#[derive(Clone)]
pub struct Tile(Arc<Storage>);

struct Storage {
    pixels: NonNull<TilePixels>,
    origin: Origin,
}

enum Origin {
    Heap,
    Pool(&'static Pool, Slot),
    Loan(Arc<Borrower>, Slot),
}

// SAFETY: it owns its pixels as a `Box` would, or they are read-only.
unsafe impl Send for Storage {}
// SAFETY: the pixels are written only through `&mut`.
unsafe impl Sync for Storage {}

impl Tile {
    /// Its pixels are zero, or those of an earlier tile.
    fn spare() -> Self {
        Self(Arc::new(match POOL.get() {
            Some(pool) => pool.take(),
            None => Storage {
                pixels: Box::leak(bytemuck::zeroed_box::<TilePixels>()).into(),
                origin: Origin::Heap,
            },
        }))
    }

    #[inline]
    pub fn solid(colour: u32) -> Self {
        let mut tile = Self::spare();
        tile.make_mut().fill(colour);
        tile
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether [`Self::make_mut`] would have to copy it.
    fn is_shared(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_none_or(|storage| matches!(storage.origin, Origin::Loan(..)))
    }

    pub fn make_mut(&mut self) -> &mut TilePixels {
        self.make_mut_keeping((TILE * TILE) as usize)
    }

    /// The same, but a copy keeps only the first `count` pixels. The caller must write all the others.
    pub fn make_mut_keeping(&mut self, count: usize) -> &mut TilePixels {
        if self.is_shared() {
            let mut copy = Self::spare();
            copy.make_mut()[..count].copy_from_slice(&self[..count]);
            *self = copy;
        }
        // SAFETY: the pixels are writable, and `self` is their only owner.
        unsafe { &mut *self.0.pixels.as_ptr() }
    }

    /// Where another process can find it, if it was made after [`share_tiles`].
    pub fn slot(&self) -> Option<Slot> {
        match self.0.origin {
            Origin::Pool(_, slot) => Some(slot),
            _ => None,
        }
    }
}

impl Deref for Tile {
    type Target = TilePixels;

    fn deref(&self) -> &TilePixels {
        // SAFETY: they stay mapped while `origin` lives, and no owner writes while there is another.
        unsafe { self.0.pixels.as_ref() }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        match &self.origin {
            // SAFETY: `Tile::spare` has leaked this box.
            Origin::Heap => drop(unsafe { Box::from_raw(self.pixels.as_ptr()) }),
            Origin::Pool(pool, slot) => pool.put_back(*slot),
            Origin::Loan(borrower, slot) => (borrower.give_back)(*slot),
        }
    }
}

/// The file, mapped as far as it has been needed.
struct Chunks {
    file: Arc<File>,
    protection: i32,
    mapped: Vec<MmapRegion>,
}

impl Chunks {
    fn new(file: File, protection: i32) -> Self {
        Self { file: Arc::new(file), protection, mapped: Vec::new() }
    }

    /// The file must reach to the end of the slot's chunk. The pointer is valid while `self` lives.
    fn find(&mut self, Slot(slot): Slot) -> io::Result<NonNull<TilePixels>> {
        let (chunk, bytes) = ((slot / CHUNK) as usize, u64::from(CHUNK) * TILE_BYTES);
        while self.mapped.len() <= chunk {
            let place = FileOffset::from_arc(self.file.clone(), self.mapped.len() as u64 * bytes);
            let region =
                MmapRegion::build(Some(place), bytes as usize, self.protection, libc::MAP_SHARED);
            self.mapped.push(region.map_err(io::Error::other)?);
        }
        let first = self.mapped[chunk].as_ptr().cast::<TilePixels>();
        NonNull::new(first.wrapping_add((slot % CHUNK) as usize))
            .ok_or(io::ErrorKind::InvalidData.into())
    }
}

static POOL: OnceLock<Pool> = OnceLock::new();

/// From now on, this process keeps its tiles in `file`, which is empty.
pub fn share_tiles(file: File) {
    let chunks = Chunks::new(file, libc::PROT_READ | libc::PROT_WRITE);
    let _ = POOL.set(Pool(Mutex::new(Slots {
        chunks,
        spare: BTreeSet::new(),
        most_spare: 0,
        empty: BTreeSet::new(),
    })));
}

/// Lets this much of the unused tiles stay in memory, since a new page costs more than its pixels.
pub fn keep_spare_tiles(bytes: u64) {
    POOL.get().inspect(|pool| lock(&pool.0).most_spare = (bytes / TILE_BYTES) as usize);
}

/// Gives the memory of all unused tiles back to the kernel.
pub fn trim_tiles() {
    POOL.get().inspect(|pool| lock(&pool.0).keep_spare(0));
}

struct Pool(Mutex<Slots>);

/// The lowest are taken first, so that the tiles of a frame lie in a row, which is quicker to walk.
struct Slots {
    chunks: Chunks,
    /// Unused, but still in memory.
    spare: BTreeSet<Slot>,
    most_spare: usize,
    /// Holes in the file.
    empty: BTreeSet<Slot>,
}

impl Pool {
    fn take(&'static self) -> Storage {
        // This fails as `malloc` does, for want of memory, and ends the process as that would.
        let (slot, pixels) = lock(&self.0).take().expect("there is no memory for a tile");
        Storage { pixels, origin: Origin::Pool(self, slot) }
    }

    fn put_back(&self, slot: Slot) {
        let mut slots = lock(&self.0);
        slots.spare.insert(slot);
        let most = slots.most_spare;
        slots.keep_spare(most);
    }
}

impl Slots {
    fn take(&mut self) -> io::Result<(Slot, NonNull<TilePixels>)> {
        loop {
            if let Some(slot) = self.spare.pop_first().or_else(|| self.empty.pop_first()) {
                return Ok((slot, self.chunks.find(slot)?));
            }
            let first = self.chunks.mapped.len() as u32 * CHUNK;
            self.chunks.file.set_len(u64::from(first + CHUNK) * TILE_BYTES)?;
            self.empty.extend((first..first + CHUNK).map(Slot));
        }
    }

    fn keep_spare(&mut self, most: usize) {
        while self.spare.len() > most
            && let Some(slot) = self.spare.pop_last()
        {
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(&self.chunks.file, hole, u64::from(slot.0) * TILE_BYTES, TILE_BYTES);
            self.empty.insert(slot);
        }
    }
}

/// The tiles that another process lends to this one. That process is trusted.
pub struct Borrower {
    chunks: Mutex<Chunks>,
    give_back: Box<dyn Fn(Slot) + Send + Sync>,
}

impl Borrower {
    /// `give_back` is called once for each loan, on any thread, when its last clone has gone.
    pub fn new(file: File, give_back: impl Fn(Slot) + Send + Sync + 'static) -> Arc<Self> {
        let chunks = Mutex::new(Chunks::new(file, libc::PROT_READ));
        Arc::new(Self { chunks, give_back: Box::new(give_back) })
    }

    pub fn borrow(self: &Arc<Self>, slot: Slot) -> io::Result<Tile> {
        let pixels = lock(&self.chunks).find(slot)?;
        Ok(Tile(Arc::new(Storage { pixels, origin: Origin::Loan(self.clone(), slot) })))
    }
}
