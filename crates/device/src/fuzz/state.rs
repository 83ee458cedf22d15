//! Saved state with a valid checksum, as anyone can make it.

use serde::Serialize;
use sha2::{Digest, Sha256};
use virtgpud_fuzzing::Choices;
use virtgpud_test_vmm::command::{BGRX, flush, transfer_2d};

use super::rig::Rig;
use crate::testing::gpu::{CONTROL_QUEUE, HEADS, MAX_MEMORY};

/// The magic word, and format 1 as a little-endian number.
const FILE_HEADER: &[u8] = b"virtgpud\x01\0\0\0";

/// Fuzzes the restoring of saved state, and the guest's first commands after that.
pub fn state(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    let rig = Rig::take(false);
    let mut file = [FILE_HEADER, &payload(choose)].concat();
    // A few bytes are replaced, here and there.
    while choose.below(4) == 3 {
        let at = choose.below(file.len() as u32) as usize;
        let end = file.len().min(at + choose.below(3) as usize);
        file.splice(at..end, choose.bytes(12).iter().copied());
        file.resize(file.len().max(1), 0);
    }
    file.extend(Sha256::digest(&file));

    let _watcher = rig.gpu.hub().subscribe(0..HEADS, false);
    if rig.restore(&file) {
        assert!(rig.gpu.stats().memory_bytes <= MAX_MEMORY);
        rig.check_snapshot();
        // The guest goes on with what was restored.
        for resource in 1..4 {
            let rect = [0, 0, 1, 1];
            rig.ask(CONTROL_QUEUE, &transfer_2d(resource, rect, 0));
            rig.ask(CONTROL_QUEUE, &flush(resource, rect));
        }
    } else {
        assert_eq!(rig.gpu.stats().resources, 0, "a refusal has left something");
    }
    rig.check_recovery();
}

/// Makes the contents of a file in format 1. Tuples stand for its structures, which postcard writes
/// the same way.
fn payload(choose: &mut Choices) -> Vec<u8> {
    let resources: Vec<_> = (1..=choose.below(4)).map(|id| resource(choose, id)).collect();
    let num_heads = usually(choose, HEADS as u32).min(20);
    let heads: Vec<_> = (0..num_heads).map(|_| head(choose)).collect();
    postcard::to_allocvec(&(resources, heads)).unwrap()
}

fn resource(choose: &mut Choices, id: u32) -> impl Serialize + use<> {
    let width = choose.pick(&[1, 64, 65]);
    let height = choose.pick(&[1, 3, 64]);
    let pixels = vec![7u8; usually(choose, width * height * 4).min(1 << 16) as usize];
    let mut backing = Vec::new();
    for _ in 0..choose.below(3) {
        let address = u64::from(choose.word()) << choose.pick(&[0, 32]);
        backing.push((address, choose.word()));
    }
    let size = [usually(choose, width), usually(choose, height)];
    (usually(choose, id), usually(choose, BGRX), size, pixels, backing)
}

fn head(choose: &mut Choices) -> impl Serialize + use<> {
    let mode = (choose.below(2) == 1).then(|| [usually(choose, 640), usually(choose, 480)]);
    let scanout = (choose.below(2) == 1).then(|| {
        let resource = usually(choose, 1);
        let rect = [0, 0, 1, 1].map(|value| usually(choose, value));
        (resource, rect)
    });
    let cursor = (choose.below(4) == 1).then(|| {
        let pixels = vec![1u32; usually(choose, 64 * 64).min(5000) as usize];
        let hotspot = [choose.word(), choose.word()];
        let position = [choose.word() as i32, choose.word() as i32];
        (pixels, hotspot, position)
    });
    (mode, scanout, cursor)
}

/// Returns `value` seven times in eight, and otherwise any number.
fn usually(choose: &mut Choices, value: u32) -> u32 {
    if choose.below(8) < 7 { value } else { choose.word() }
}
