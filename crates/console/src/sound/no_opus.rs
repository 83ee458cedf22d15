//! What stands for Opus in a build without it.

use std::io;

use super::Pair;

pub enum Encoder {}

impl Encoder {
    pub fn new() -> io::Result<Self> {
        Err(io::Error::other("this virtgpud was built without the `opus` feature"))
    }

    pub fn encode(&mut self, _samples: &[Pair]) -> io::Result<Vec<Vec<u8>>> {
        match *self {}
    }
}
