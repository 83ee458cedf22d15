//! Looking at a VM's screen from a script: finding a text or a picture, waiting, and golden pictures.
//!
//! All of it runs in the client. The backend compares pictures on request, but never reads a text.

mod golden;
mod limits;
pub mod ocr;
mod view;

pub use self::golden::Golden;
pub use self::view::{Miss, Reference, Sought, View};
