//! The saved state of a 2D device.
//!
//! A file is `MAGIC`, a 32-bit little-endian version, the [`SavedState`] in postcard's format, and the
//! SHA-256 of all that. Users keep such files, so these types never change: a new layout takes a
//! new version, and `decode` goes on reading the old ones. `tests/fixtures` has one of each.

use std::fmt;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use sha2::{Digest, Sha256};
use virtgpud_screen::CURSOR_SIZE;
use virtgpud_screen::limits::MAX_HEADS;

use super::error::Error;
use crate::limits::{MAX_BACKING_ENTRIES, MAX_RESOURCES, MAX_TOTAL_BACKING_ENTRIES};

const MAGIC: &[u8] = b"virtgpud";
const VERSION: u32 = 1;
const SHA256_BYTES: usize = 32;
const CURSOR_PIXELS: usize = (CURSOR_SIZE.width * CURSOR_SIZE.height) as usize;

/// All that a 2D guest has made in the device.
#[derive(Serialize, Deserialize)]
pub struct SavedState {
    #[serde(deserialize_with = "resources")]
    pub resources: Vec<SavedResource>,
    #[serde(deserialize_with = "at_most::<MAX_HEADS, _, _>")]
    pub heads: Vec<SavedHead>,
}

/// A 2D resource.
#[derive(Serialize, Deserialize)]
pub struct SavedResource {
    pub id: u32,
    pub format: u32,
    /// The width and the height.
    pub size: [u32; 2],
    /// Four bytes a pixel, in the resource's format.
    pub pixels: Vec<u8>,
    /// Guest addresses and lengths.
    #[serde(deserialize_with = "at_most::<MAX_BACKING_ENTRIES, _, _>")]
    pub backing: Vec<(u64, u32)>,
}

/// A head, with its monitor and its cursor.
#[derive(Serialize, Deserialize)]
pub struct SavedHead {
    /// The width and the height of the monitor's preferred mode, unless it is unplugged.
    pub mode: Option<[u32; 2]>,
    /// The resource, and the x, y, width and height of what is shown.
    pub scanout: Option<(u32, [u32; 4])>,
    pub cursor: Option<SavedCursor>,
}

/// A cursor that is not hidden.
#[derive(Serialize, Deserialize)]
pub struct SavedCursor {
    /// 64x64 pixels, each `0xAARRGGBB`.
    #[serde(deserialize_with = "at_most::<CURSOR_PIXELS, _, _>")]
    pub pixels: Vec<u32>,
    pub hotspot: [u32; 2],
    pub position: [i32; 2],
}

/// Why the device could not be saved or restored.
#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error(
        "the guest uses 3D or blobs, whose state cannot be saved; give such a VM --renderer 2d"
    )]
    Not2d,
    #[error("the device does not answer")]
    Busy,
    #[error("it is damaged, or not virtgpud's")]
    Damaged,
    #[error("it has format {0}, from a later virtgpud")]
    Version(u32),
    #[error(
        "it has {0} heads; give the same --resolution and --heads as for the VM that was saved"
    )]
    Heads(usize),
    #[error("it does not fit this device: {0}")]
    Refused(#[from] Error),
}

impl SavedState {
    /// The bytes of the file.
    pub fn encode(&self) -> Vec<u8> {
        let header = [MAGIC, &VERSION.to_le_bytes()].concat();
        let mut bytes = postcard::to_extend(self, header).expect("a Vec takes any length");
        bytes.extend(Sha256::digest(&bytes));
        bytes
    }

    /// Reads a file, which is not trusted. Whether the state fits the device is checked when it is restored.
    pub fn decode(bytes: &[u8]) -> Result<Self, StateError> {
        let (summed, sum) = bytes.split_last_chunk::<SHA256_BYTES>().ok_or(StateError::Damaged)?;
        if Sha256::digest(summed)[..] != sum[..] {
            return Err(StateError::Damaged);
        }
        let contents = summed.strip_prefix(MAGIC).ok_or(StateError::Damaged)?;
        let (version, payload) = contents.split_first_chunk().ok_or(StateError::Damaged)?;
        match (u32::from_le_bytes(*version), postcard::take_from_bytes(payload)) {
            (VERSION, Ok((state, []))) => Ok(state),
            (VERSION, _) => Err(StateError::Damaged),
            (other, _) => Err(StateError::Version(other)),
        }
    }
}

/// Reads a list whose items together weigh no more than `room`. Items take up to twenty times more
/// memory than they do of a file, so the file's length is no bound.
struct Bounded<T> {
    room: usize,
    weigh: fn(&T) -> usize,
}

impl<'a, T: Deserialize<'a>> Visitor<'a> for Bounded<T> {
    type Value = Vec<T>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<Vec<T>, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element()? {
            let room = self.room.checked_sub((self.weigh)(&item));
            self.room = room.ok_or_else(|| de::Error::custom("it is too long"))?;
            list.push(item);
        }
        Ok(list)
    }
}

/// Reads a list of no more than `COUNT` items.
fn at_most<'a, const COUNT: usize, D: Deserializer<'a>, T: Deserialize<'a>>(
    file: D,
) -> Result<Vec<T>, D::Error> {
    file.deserialize_seq(Bounded { room: COUNT, weigh: |_| 1 })
}

/// Reads the resources, with one cap on them and their backing entries together.
fn resources<'a, D: Deserializer<'a>>(file: D) -> Result<Vec<SavedResource>, D::Error> {
    let weigh = |resource: &SavedResource| 1 + resource.backing.len();
    file.deserialize_seq(Bounded { room: MAX_RESOURCES + MAX_TOTAL_BACKING_ENTRIES, weigh })
}
