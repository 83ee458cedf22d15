//! The modes that the guest is asked to use.

use serde::{Deserialize, Serialize};

use super::Size;
use crate::limits::MODE_SIDE;

/// The mode of a head for which the user has named none.
pub const DEFAULT_MODE: Size = Size::new(1280, 800);

/// The preferred mode of each head; `None` where nothing is plugged in.
pub type Modes = Vec<Option<Size>>;

/// Why the guest cannot be asked to change its mode.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum ResizeError {
    #[error("each side must be from {} to {}", MODE_SIDE.start(), MODE_SIDE.end())]
    Size,
    #[error(
        "the guest's display driver is not running, so it cannot be told of a change of monitor"
    )]
    NotRunning,
    #[error(
        "this VMM cannot tell the guest of a new size, and no agent is running; change the mode in the guest"
    )]
    Unsupported,
}
