//! The screen as files: screenshots, comparisons with them, and recordings.

pub mod compare;
#[cfg(feature = "h264")]
mod mp4;
pub mod png;
pub mod record;
#[cfg(feature = "h264")]
mod sound_track;
#[cfg(feature = "h264")]
mod video;
pub mod wait;
