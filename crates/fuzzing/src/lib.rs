//! What the fuzz targets share. A target takes any bytes, and panics at a fault.
//!
//! Each crate keeps its targets in a module named `fuzz`. That module is compiled only for the
//! programs in `fuzz/`, and for the crate's unit tests, which run it through [`try_random_inputs`].

use arbitrary::Unstructured;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Makes choices from the fuzzer's bytes. Past their end, all are zero.
pub struct Choices<'a>(Unstructured<'a>);

impl<'a> Choices<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    pub fn has_more(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn below(&mut self, end: u32) -> u32 {
        self.0.int_in_range(0..=end - 1).unwrap_or_default()
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize]
    }

    /// Mostly small, so that ids and sizes meet; sometimes at an edge.
    pub fn word(&mut self) -> u32 {
        match self.below(16) {
            0..10 => self.below(4),
            10..13 => self.below(256),
            13 | 14 => (1u32 << self.below(32)).wrapping_sub(self.below(3)),
            _ => self.0.arbitrary().unwrap_or_default(),
        }
    }

    pub fn words(&mut self, count: u32) -> Vec<u32> {
        (0..count).map(|_| self.word()).collect()
    }

    /// Now and then, changes one of the bytes.
    pub fn spoil(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.below(8) == 7 && !bytes.is_empty() {
            let index = self.below(bytes.len() as u32) as usize;
            bytes[index] = self.below(256) as u8;
        }
        bytes
    }

    /// Up to `most`.
    pub fn bytes(&mut self, most: u32) -> &'a [u8] {
        let length = (self.below(most + 1) as usize).min(self.0.len());
        self.0.bytes(length).unwrap_or_default()
    }
}

/// Runs a fuzz target on a few hundred inputs, which are the same at every run.
pub fn try_random_inputs(target: fn(&[u8])) {
    let config = Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    // Half of the bytes are small, since those choose the valid paths.
    let inputs = prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..1500);
    let outcome = TestRunner::new(config).run(&inputs, |bytes| {
        target(&bytes);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}
