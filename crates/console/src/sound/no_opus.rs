//! The stand-in for the Opus encoder in a build without the `opus` feature.

use std::io;

use super::Pair;

/// An encoder that cannot be made: `new` always fails.
pub enum Encoder {}

impl Encoder {
    pub fn new() -> io::Result<Self> {
        Err(io::Error::other("this virtgpud was built without the `opus` feature"))
    }

    pub fn encode(&mut self, _samples: &[Pair]) -> io::Result<Vec<Vec<u8>>> {
        match *self {}
    }
}
