//! A VMM and a guest driver in a few hundred lines, written from the specifications and sharing no
//! code with the backend.

pub mod command;
mod driver;
mod frontend;
mod memory;
pub mod pci;
mod ring;
mod window;

pub use driver::{Reply, Vm};
pub use frontend::{Flavour, Frontend};
pub use memory::RAM_BYTES;
pub use ring::Ring;
pub use window::Window;

pub fn bytes_of(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn words_of(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect()
}

/// A 64-bit field as two words.
pub fn wide(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}
