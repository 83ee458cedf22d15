//! The monitors that the guest believes are plugged in.

use std::sync::Mutex;

use super::Size;
use crate::limits::{MAX_HEADS, MODE_SIDE};
use crate::sync::lock;

const DEFAULT_MODE: Size = Size::new(1280, 800);

/// The preferred mode of each head; `None` where nothing is plugged in.
pub type Modes = Vec<Option<Size>>;

/// Asks the guest to change a head's mode, which only some transports can.
pub trait Resize: Send + Sync {
    fn resize(&self, head: usize, size: Size) -> Result<(), ResizeError>;
}

#[derive(Debug, thiserror::Error)]
pub enum ResizeError {
    #[error("each side must be from {} to {}", MODE_SIDE.start(), MODE_SIDE.end())]
    Size,
    #[error("the guest's display driver is not running, so it cannot be told of a new size")]
    NotRunning,
    #[error("this VMM cannot tell the guest of a new size; change the mode in the guest")]
    Unsupported,
}

pub struct Monitors {
    modes: Mutex<Modes>,
    /// The user chose no resolution, so QEMU's window decides.
    pub follows_window: bool,
    /// The guest is offered no mode but the preferred one.
    pub exact_mode: bool,
    pub refresh_rate: u32,
}

impl Monitors {
    pub fn new(resolutions: &[Size], exact_mode: bool, refresh_rate: u32) -> Self {
        let follows_window = resolutions.is_empty();
        let sizes = if follows_window { &[DEFAULT_MODE] } else { resolutions };
        let modes = Mutex::new(sizes.iter().copied().map(Some).collect());
        Self { modes, follows_window, exact_mode, refresh_rate }
    }

    /// The number of heads, which never shrinks.
    pub fn count(&self) -> usize {
        lock(&self.modes).len()
    }

    pub fn modes(&self) -> Modes {
        lock(&self.modes).clone()
    }

    pub fn mode_or_default(&self, head: usize) -> Size {
        lock(&self.modes)[head].unwrap_or(DEFAULT_MODE)
    }

    /// Returns whether that was a change.
    pub fn set_mode(&self, head: usize, size: Size) -> bool {
        lock(&self.modes)[head].replace(size) != Some(size)
    }

    /// Takes over the sizes of QEMU's windows. The first head stays plugged in whatever they say.
    pub fn follow(&self, windows: [Option<Size>; MAX_HEADS]) {
        let windows = windows.map(|size| size.filter(|size| size.is_mode()));
        let mut modes = lock(&self.modes);
        let count = windows.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let first = windows[0].or(modes[0]);
        *modes = windows[..count.max(modes.len())].to_vec();
        modes[0] = first;
    }
}
