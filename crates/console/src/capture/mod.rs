//! The screen as files: screenshots, comparisons with them, and recordings.

pub mod compare;
pub mod find;
#[cfg(feature = "h264")]
mod mp4;
pub mod record;
#[cfg(feature = "h264")]
mod sound_track;
#[cfg(feature = "h264")]
mod video;
pub mod wait;
