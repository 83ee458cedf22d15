//! Between the console and the device: pictures, modes and figures.
//!
//! Pixels do not pass through the channel. The device keeps its tiles in a file that the console
//! maps read-only, and a picture is a list of slots in that file. Each tile on such a list is a
//! loan: the device leaves it unchanged until the console has returned it.
//!
//! The device sends a head's next picture only while the console has little left to take, so a slow
//! or dead console costs the guest nothing.

use serde::{Deserialize, Serialize};
use virtgpud_control::{HeadStatus, RendererInfo, Stats, VmmStatus};
use virtgpud_screen::{CursorShape, Desktop, Modes, Rect, ResizeError, Size, Slot};

use super::Message;

/// What the console asks of the device.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Starts or ends updates of a head, at the refresh rate.
    Watch { head: usize, is_watched: bool },
    /// Says where all that watch a head take it as a video, so that YUV tiles will do there.
    Video { head: usize, area: Option<Rect> },
    /// Asks for an update with every flush so far.
    Capture { head: usize },
    /// Makes room for further updates of a watched head. `weight` is the sum of [`Update::weight`]
    /// over the updates that were taken.
    Taken { head: usize, weight: usize },
    /// Ends the loan of these tiles.
    Return { tiles: Vec<Slot> },

    /// Opens a *tap*: an update for every flush, which the guest waits for. It is answered with
    /// [`Answer::TapOpened`].
    OpenTap { tap: u64, head: usize },
    /// Allows a tap's next update.
    TakenFromTap { tap: u64 },
    /// Takes no further flushes. Those so far still come, and then [`Event::TapEnded`].
    CloseTap { tap: u64 },
    /// Like [`Self::CloseTap`], but drops the flushes that have not been sent yet.
    DropTap { tap: u64 },

    /// Changes the size of a head's monitor. It is answered with [`Answer::Resized`].
    Resize {
        head: usize,
        size: Size,
        /// The monitor takes the size even if the VMM cannot tell the guest.
        is_kept: bool,
    },
    /// Plugs a monitor in. Without a size, it gets the one that it had last. It is answered with
    /// [`Answer::Resized`].
    Plug { head: usize, size: Option<Size> },
    /// Unplugs a monitor until a `Resize` or a `Plug`. A brief unplugging also ends when this console
    /// does. It is answered with [`Answer::Resized`].
    Unplug { head: usize, is_brief: bool },
    /// Asks for [`Answer::Status`].
    Status,
    /// QEMU's monitor has told of a reset.
    MachineReset,
}

/// What the device tells the console.
#[derive(Serialize, Deserialize)]
pub enum Event {
    Layout(Box<Layout>),
    /// `captures` counts the head's [`Request::Capture`]s that the update answers, from the first on.
    Screen {
        update: Update,
        captures: u64,
    },
    /// One flush, for a tap.
    Flush {
        tap: u64,
        update: Update,
    },
    TapEnded {
        tap: u64,
        /// The flushes whose pictures the renderer has lost.
        missed: u64,
    },
    /// Answers come in the order of their requests.
    Answer(Answer),
}

/// The answer to a [`Request`] that has one.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    TapOpened,
    Resized(Result<(), ResizeError>),
    Status(Box<DeviceStatus>),
}

/// The heads that there are, and their sizes.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub modes: Modes,
    pub desktop: Desktop,
    pub has_vmm: bool,
    /// The driver is the firmware's.
    pub is_firmware: bool,
}

/// What a head shows, as changes to the last update of that head.
#[derive(Serialize, Deserialize)]
pub struct Update {
    pub head: usize,
    pub frame: Option<FrameUpdate>,
    pub cursor: Option<CursorUpdate>,
    pub serial: u64,
    pub is_stale: bool,
}

/// The changes to a head's picture.
#[derive(Serialize, Deserialize)]
pub struct FrameUpdate {
    pub size: Size,
    /// The tiles that have changed. All tiles, if the size is new.
    pub tiles: Vec<LentTile>,
}

#[derive(Serialize, Deserialize)]
pub struct LentTile {
    /// Its number in the frame, counted row by row.
    pub index: u32,
    pub slot: Slot,
    pub is_yuv: bool,
}

/// Where a head's cursor is, and what it looks like.
#[derive(Serialize, Deserialize)]
pub struct CursorUpdate {
    pub x: i32,
    pub y: i32,
    /// The cursor's shape, only if it has changed.
    pub shape: Option<CursorShape>,
}

/// The device's part of `status`.
#[derive(Serialize, Deserialize)]
pub struct DeviceStatus {
    pub renderer: RendererInfo,
    pub vmm: VmmStatus,
    pub heads: Vec<HeadStatus>,
    pub max_memory_bytes: u64,
    pub stats: Stats,
}

impl Update {
    /// What the update counts for against [`UPDATE_CREDIT`](crate::limits::UPDATE_CREDIT).
    pub fn weight(&self) -> usize {
        self.frame.as_ref().map_or(0, |frame| frame.tiles.len()).max(1)
    }
}

impl Request {
    /// The most tiles in one [`Self::Return`].
    pub const MAX_TILES: usize = Self::MAX_BYTES / 8;

    /// The head that the request names, which need not exist.
    pub fn head(&self) -> Option<usize> {
        match *self {
            Self::Watch { head, .. }
            | Self::Video { head, .. }
            | Self::Capture { head }
            | Self::Taken { head, .. }
            | Self::OpenTap { head, .. }
            | Self::Resize { head, .. }
            | Self::Plug { head, .. }
            | Self::Unplug { head, .. } => Some(head),
            Self::Return { .. }
            | Self::TakenFromTap { .. }
            | Self::CloseTap { .. }
            | Self::DropTap { .. }
            | Self::Status
            | Self::MachineReset => None,
        }
    }
}

impl Message for Request {}
impl Message for Event {
    const MAX_BYTES: usize = 1 << 20;
}
