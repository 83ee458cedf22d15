//! Getting the contents of resources out of a renderer that has crashed or hung.
//!
//! The renderer stops, by itself or at [`RescueOrder::Stop`], and says who is to blame. The device then
//! asks for the resources that other contexts need. Its answers are [`Event`](super::Event)s.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Message;

/// From the device to the renderer's rescue thread.
#[derive(Serialize, Deserialize)]
pub enum RescueOrder {
    /// Asks the renderer to begin no further request.
    Stop,
    Save(SaveOrder),
}

/// Asks for the contents of `resources`, in this order. They go anywhere in `file`, and each is reported
/// with [`Event::Saved`](super::Event::Saved).
#[derive(Serialize, Deserialize)]
pub struct SaveOrder {
    #[serde(with = "virtgpud_base::descriptor::shared_file")]
    pub file: Arc<File>,
    pub resources: Vec<u32>,
}

/// What a renderer says when it has stopped. It has answered every request that it has finished.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stop {
    /// The signal that would have ended it.
    pub signal: Option<i32>,
    /// `None` if all of its work has finished.
    pub culprit: Option<Culprit>,
}

/// The work that a renderer could not finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Culprit {
    /// The drawing of this OpenGL context.
    Context(u32),
    /// The oldest unanswered request, which runs in no such context.
    Request,
}

/// Where the contents of a resource lie in a file. Only renderers know their layout.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedContents {
    pub resource: u32,
    pub place: Range<u64>,
}

impl SavedContents {
    /// Each place begins at a multiple of this, which is the widest number in a pixel.
    pub const ALIGNMENT: u64 = 8;
    /// The most that a place has beside the pixels.
    pub const HEADER_BYTES: u64 = 8;
}

impl Message for RescueOrder {
    /// It has room for the id of every resource that a guest may have.
    const MAX_BYTES: usize = 2 << 20;
}
