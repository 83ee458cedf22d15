//! Every message that passes between our processes.
//!
//! | Channel | Messages |
//! |---|---|
//! | supervisor and device; device and console, for sound and the agent | [`device`] |
//! | supervisor and console | [`console`] |
//! | supervisor and device, for saving the VM | [`saving`] |
//! | a gateway and its supervisor | [`gateway`] |
//! | the encoder, and the supervisor or the console | [`encoder`] |
//! | a launcher and its file servers | [`files`] |
//! | device and renderer, and what the supervisor tells a new renderer | [`renderer`] |
//! | console and device, for pictures | [`screens`] |
//! | console and supervisor, for QEMU's monitor | [`qmp`] |
//! | console and device or supervisor, for keys and pointers | [`input`] |
//!
//! The console and the renderer parse strangers' bytes, so nothing that they send is trusted.

mod asynchronous;
mod channel;
mod child;
pub mod console;
pub mod device;
pub mod encoder;
pub mod evdev;
pub mod files;
pub mod gateway;
pub mod input;
pub mod limits;
pub mod qmp;
pub mod renderer;
pub mod saving;
pub mod screens;

pub use asynchronous::{AsyncReceiver, AsyncSender};
pub use channel::{Endpoint, Message, Receiver, Sender, is_hangup, malformed, pair};
pub use child::{Role, join_supervisor};
