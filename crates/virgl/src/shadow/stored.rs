//! Commands that a shadow keeps, and the count of the memory that they take.

use std::cell::Cell;
use std::rc::Rc;

use crate::command::Command;
use crate::wire::packets;

/// What a map's entry and the allocator take for a [`Stored`], beside its words. It is generous, since
/// a guest can have millions.
const OVERHEAD_BYTES: usize = 160;

/// Counts the bytes of every [`Stored`] that it has made and that still exists.
#[derive(Clone, Default)]
pub struct Meter(Rc<Cell<usize>>);

impl Meter {
    pub fn bytes(&self) -> usize {
        self.0.get()
    }

    /// Makes a [`Stored`] with no commands.
    pub fn store(&self) -> Stored {
        self.0.set(self.0.get() + OVERHEAD_BYTES);
        Stored { words: Vec::new(), meter: self.clone() }
    }
}

/// Some commands, as a stream.
pub struct Stored {
    words: Vec<u32>,
    meter: Meter,
}

impl Stored {
    pub fn words(&self) -> &[u32] {
        &self.words
    }

    pub fn commands(&self) -> impl Iterator<Item = Command<'_>> {
        packets(&self.words).into_iter().flatten().filter_map(|packet| Command::parse(packet).ok())
    }

    /// Adds a command after the others.
    pub fn push(&mut self, command: &Command) {
        let before = self.words.capacity();
        command.write(&mut self.words);
        let bytes = &self.meter.0;
        bytes.set(bytes.get() + (self.words.capacity() - before) * size_of::<u32>());
    }

    /// Puts a command in the place of the others.
    pub fn replace(&mut self, command: &Command) {
        self.words.clear();
        self.push(command);
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        let bytes = &self.meter.0;
        bytes.set(bytes.get() - self.words.capacity() * size_of::<u32>() - OVERHEAD_BYTES);
    }
}
