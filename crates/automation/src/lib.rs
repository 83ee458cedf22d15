//! Looking at a VM's screen from a script. All of it runs in the client, never in the backend.

mod limits;
pub mod ocr;
