//! The Fence extension, whose message is the same in both directions.

use crate::writer::Writer;

pub const MESSAGE_TYPE: u8 = 248;
/// The extension allows no longer payload.
pub const MAX_PAYLOAD_BYTES: usize = 64;

/// The flag that asks the other side to echo a fence.
pub const FENCE_REQUEST: u32 = 1 << 31;
/// The flags BlockBefore and BlockAfter. A peer that acts on messages in order honours both.
pub const FENCE_BLOCKING: u32 = 0b11;

/// Encodes a fence, whose payload must be no longer than 64 bytes.
pub fn encode(flags: u32, payload: &[u8]) -> Vec<u8> {
    let header = Writer::message(MESSAGE_TYPE).padding(3).u32(flags);
    header.u8(payload.len() as u8).bytes(payload).finish()
}
