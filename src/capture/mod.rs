//! Pictures of the screen as files.

pub mod png;
