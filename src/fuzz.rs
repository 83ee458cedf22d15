//! The fuzz targets. Each takes any bytes, and panics at a fault.
//!
//! They exist only under cargo-fuzz, for the programs in `fuzz/`, and in the tests below.

use arbitrary::Unstructured;

pub use crate::console::fuzz::{agent, rfb, session};
pub use crate::device::fuzz::{commands, messages, pci, rings, sound, state, vhost_user};
pub use crate::gateway::fuzz::{gateway, vnc_client};
pub use crate::launch::fuzz::executor;

/// Makes choices from the fuzzer's bytes. Past their end, all are zero.
pub(crate) struct Choices<'a>(Unstructured<'a>);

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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    fn input() -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..1500)
    }

    proptest! {
        #![proptest_config(Config {
            cases: 300,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn commands(bytes in input()) { super::commands(&bytes) }
        #[test]
        fn rings(bytes in input()) { super::rings(&bytes) }
        #[test]
        fn pci(bytes in input()) { super::pci(&bytes) }
        #[test]
        fn vhost_user(bytes in input()) { super::vhost_user(&bytes) }
        #[test]
        fn rfb(bytes in input()) { super::rfb(&bytes) }
        #[test]
        fn session(bytes in input()) { super::session(&bytes) }
        #[test]
        fn agent(bytes in input()) { super::agent(&bytes) }
        #[test]
        fn state(bytes in input()) { super::state(&bytes) }
        #[test]
        fn messages(bytes in input()) { super::messages(&bytes) }
        #[test]
        fn sound(bytes in input()) { super::sound(&bytes) }
        #[test]
        fn vnc_client(bytes in input()) { super::vnc_client(&bytes) }
        #[test]
        fn gateway(bytes in input()) { super::gateway(&bytes) }
        #[test]
        fn executor(bytes in input()) { super::executor(&bytes) }
    }
}
