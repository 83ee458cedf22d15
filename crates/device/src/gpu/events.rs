//! The config space's `events_read`: telling the guest that its monitors have changed.
//!
//! Linux reads the flag, asks for the modes, and only then clears it. A change in between would be
//! lost, so it raises the flag again after the clear.

use super::spec::EVENT_DISPLAY;

/// The state of the flag `VIRTIO_GPU_EVENT_DISPLAY`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum DisplayEvent {
    #[default]
    Clear,
    Raised,
    RaisedAgain,
}

impl DisplayEvent {
    pub fn raise(&mut self) {
        *self = if *self == Self::Clear { Self::Raised } else { Self::RaisedAgain };
    }

    /// Returns whether the guest must be interrupted anew.
    pub fn acknowledge(&mut self) -> bool {
        *self = if *self == Self::RaisedAgain { Self::Raised } else { Self::Clear };
        *self == Self::Raised
    }

    pub fn bits(self) -> u32 {
        if self == Self::Clear { 0 } else { EVENT_DISPLAY }
    }
}
