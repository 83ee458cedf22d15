//! Tiles of 64x64 pixels, and the file through which the device lends them to the console.
//!
//! A tile changes only while one owner has it. The device stays an owner of what it has lent, so
//! the console never sees a tile change.
//!
//! While only a video's viewers watch, a GPU may give its moving tiles as *YUV tiles*. An encoder takes those as they
//! are. Anyone else reads them as pixels like any tile's, which are then only nearly the guest's.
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

use crate::yuv::{Nv12, expand_tile};

/// The side of a tile, in pixels.
pub const TILE: u32 = 64;
const TILE_BYTES: u64 = size_of::<TilePixels>() as u64;
/// The file grows, and is mapped, this many tiles at a time.
const CHUNK_TILES: u32 = 1024;

/// A tile's pixels, always 64 a row. At the edges of a frame, the pixels outside it mean nothing.
pub type TilePixels = [u32; (TILE * TILE) as usize];

/// A tile's place in the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot(u32);

/// A square of pixels that is copied on write. Clones share their pixels.
#[derive(Clone)]
pub struct Tile(Arc<Storage>);

struct Storage {
    pixels: NonNull<TilePixels>,
    origin: Origin,
    /// Present if `pixels` begins with the bytes of a YUV tile. It gets their pixels when those are first read.
    expansion: Option<OnceLock<Box<TilePixels>>>,
}

/// Where a tile's memory comes from, and so where it goes when the tile is dropped.
enum Origin {
    Heap,
    /// The file that this process shares.
    Pool(&'static Pool, Slot),
    /// Another process's file, which is read-only here.
    Loan(Arc<Borrower>, Slot),
}

// SAFETY: it owns its pixels as a `Box` would, or they are read-only.
unsafe impl Send for Storage {}
// SAFETY: the pixels are written only through `&mut`.
unsafe impl Sync for Storage {}

impl Tile {
    /// A new tile whose pixels are zero, or left over from an earlier tile.
    fn allocate() -> Self {
        Self(Arc::new(match POOL.get() {
            Some(pool) => pool.take(),
            None => Storage {
                pixels: Box::leak(bytemuck::zeroed_box::<TilePixels>()).into(),
                origin: Origin::Heap,
                expansion: None,
            },
        }))
    }

    /// A new tile of one colour.
    #[inline]
    pub fn solid(colour: u32) -> Self {
        Self::of_pixels(|pixels| pixels.fill(colour))
    }

    /// A new tile, of which `fill` writes every pixel.
    pub fn of_pixels(fill: impl FnOnce(&mut TilePixels)) -> Self {
        let mut tile = Self::allocate();
        fill(tile.make_mut());
        tile
    }

    /// A new YUV tile. `fill` writes its bytes, as [`Nv12::TILE`] lays them out.
    pub fn of_yuv(fill: impl FnOnce(&mut [u8])) -> Self {
        let mut tile = Self::of_pixels(|pixels| {
            fill(&mut bytemuck::cast_slice_mut(pixels)[..Nv12::TILE.bytes()])
        });
        Arc::get_mut(&mut tile.0).expect("it is new").expansion = Some(OnceLock::new());
        tile
    }

    /// The bytes of a YUV tile. `None` for any other.
    pub fn yuv(&self) -> Option<&[u8]> {
        self.0.expansion.as_ref()?;
        Some(&bytemuck::cast_slice(self.stored())[..Nv12::TILE.bytes()])
    }

    #[inline]
    fn stored(&self) -> &TilePixels {
        // SAFETY: they stay mapped while `origin` lives, and no owner writes while there is another.
        unsafe { self.0.pixels.as_ref() }
    }

    /// Whether both are clones of one tile. This does not compare pixels.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether [`Self::make_mut`] would have to copy it.
    fn is_shared(&mut self) -> bool {
        let is_unwritable = |storage: &mut Storage| {
            matches!(storage.origin, Origin::Loan(..)) || storage.expansion.is_some()
        };
        Arc::get_mut(&mut self.0).is_none_or(is_unwritable)
    }

    /// The pixels for writing. A shared tile is first replaced by a copy.
    pub fn make_mut(&mut self) -> &mut TilePixels {
        self.make_mut_keeping((TILE * TILE) as usize)
    }

    /// Like [`Self::make_mut`], but a copy keeps only the first `count` pixels. The caller must
    /// write all the others.
    pub fn make_mut_keeping(&mut self, count: usize) -> &mut TilePixels {
        if self.is_shared() {
            let mut copy = Self::allocate();
            copy.make_mut()[..count].copy_from_slice(&self[..count]);
            *self = copy;
        }
        // SAFETY: the pixels are writable, and `self` is their only owner.
        unsafe { &mut *self.0.pixels.as_ptr() }
    }

    /// Where another process can find this tile, if it was made after [`share_tiles`].
    pub fn slot(&self) -> Option<Slot> {
        match self.0.origin {
            Origin::Pool(_, slot) => Some(slot),
            _ => None,
        }
    }
}

impl Deref for Tile {
    type Target = TilePixels;

    #[inline]
    fn deref(&self) -> &TilePixels {
        match &self.0.expansion {
            Some(pixels) => pixels.get_or_init(|| expand_tile(self.yuv().unwrap_or_default())),
            None => self.stored(),
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        match &self.origin {
            // SAFETY: `Tile::allocate` has leaked this box.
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

    /// The address of a slot's pixels, which is valid while `self` lives. The file must reach to
    /// the end of the slot's chunk.
    fn find(&mut self, Slot(slot): Slot) -> io::Result<NonNull<TilePixels>> {
        let chunk = (slot / CHUNK_TILES) as usize;
        let bytes = u64::from(CHUNK_TILES) * TILE_BYTES;
        while self.mapped.len() <= chunk {
            let place = FileOffset::from_arc(self.file.clone(), self.mapped.len() as u64 * bytes);
            let region =
                MmapRegion::build(Some(place), bytes as usize, self.protection, libc::MAP_SHARED);
            self.mapped.push(region.map_err(io::Error::other)?);
        }
        let first = self.mapped[chunk].as_ptr().cast::<TilePixels>();
        NonNull::new(first.wrapping_add((slot % CHUNK_TILES) as usize))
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
        max_spare: 0,
        empty: BTreeSet::new(),
    })));
}

/// Lets this much of the unused tiles stay in memory, since a new page costs more than its pixels.
pub fn keep_spare_tiles(bytes: u64) {
    if let Some(pool) = POOL.get() {
        lock(&pool.0).max_spare = (bytes / TILE_BYTES) as usize;
    }
}

/// Gives the memory of all unused tiles back to the kernel.
pub fn trim_tiles() {
    if let Some(pool) = POOL.get() {
        lock(&pool.0).keep_spare(0);
    }
}

/// The allocator of tiles in the shared file.
struct Pool(Mutex<Slots>);

/// The file's unused slots. The lowest are taken first, so that the tiles of a frame lie in a row,
/// which is quicker to walk.
struct Slots {
    chunks: Chunks,
    /// Unused slots whose pages are still in memory.
    spare: BTreeSet<Slot>,
    max_spare: usize,
    /// Unused slots that are holes in the file.
    empty: BTreeSet<Slot>,
}

impl Pool {
    fn take(&'static self) -> Storage {
        // This fails as `malloc` does, for want of memory, and ends the process as that would.
        let (slot, pixels) = lock(&self.0).take().expect("there is no memory for a tile");
        Storage { pixels, origin: Origin::Pool(self, slot), expansion: None }
    }

    fn put_back(&self, slot: Slot) {
        let mut slots = lock(&self.0);
        slots.spare.insert(slot);
        let max = slots.max_spare;
        slots.keep_spare(max);
    }
}

impl Slots {
    fn take(&mut self) -> io::Result<(Slot, NonNull<TilePixels>)> {
        loop {
            if let Some(slot) = self.spare.pop_first().or_else(|| self.empty.pop_first()) {
                return Ok((slot, self.chunks.find(slot)?));
            }
            let first = self.chunks.mapped.len() as u32 * CHUNK_TILES;
            self.chunks.file.set_len(u64::from(first + CHUNK_TILES) * TILE_BYTES)?;
            self.empty.extend((first..first + CHUNK_TILES).map(Slot));
        }
    }

    /// Punches holes for spare slots until no more than `max` are left.
    fn keep_spare(&mut self, max: usize) {
        while self.spare.len() > max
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

    /// The tile that the lender has put in `slot`. Call this once for each loan.
    pub fn borrow(self: &Arc<Self>, slot: Slot, is_yuv: bool) -> io::Result<Tile> {
        let pixels = lock(&self.chunks).find(slot)?;
        let origin = Origin::Loan(self.clone(), slot);
        Ok(Tile(Arc::new(Storage { pixels, origin, expansion: is_yuv.then(OnceLock::new) })))
    }
}
