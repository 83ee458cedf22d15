//! Saved state with a valid checksum, as anyone can make it.

use sha2::{Digest, Sha256};
use virtgpud_fuzzing::Choices;

use super::rig::{MAX_MEMORY, Rig};

pub fn state(bytes: &[u8]) {
    let (choose, mut rig) = (&mut Choices::new(bytes), Rig::take(false));
    let mut file = [&b"virtgpud\x01\0\0\0"[..], &payload(choose)].concat();
    while choose.below(4) == 3 {
        let at = choose.below(file.len() as u32) as usize;
        let end = file.len().min(at + choose.below(3) as usize);
        file.splice(at..end, choose.bytes(12).iter().copied());
        file.resize(file.len().max(1), 0);
    }
    file.extend(Sha256::digest(&file));

    let _watcher = rig.gpu.hub().subscribe(0..2, false);
    if rig.restore(&file) {
        assert!(rig.gpu.stats().memory_bytes <= MAX_MEMORY);
        rig.check_snapshot();
        // The guest goes on with what was restored.
        for resource in 1..4 {
            rig.ask(0, &[0x105, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0, resource, 0]);
            rig.ask(0, &[0x104, 0, 0, 0, 0, 0, 0, 0, 1, 1, resource, 0]);
        }
    } else {
        assert_eq!(rig.gpu.stats().resources, 0, "a refusal has left something");
    }
    rig.check_recovery();
}

/// Format 1, as tuples.
fn payload(choose: &mut Choices) -> Vec<u8> {
    let usually =
        |choose: &mut Choices, value: u32| if choose.below(8) < 7 { value } else { choose.word() };
    let resources: Vec<_> = (1..=choose.below(4))
        .map(|id| {
            let (width, height) = (choose.pick(&[1, 64, 65]), choose.pick(&[1, 3, 64]));
            let pixels = vec![7u8; usually(choose, width * height * 4).min(1 << 16) as usize];
            let address = |choose: &mut Choices| u64::from(choose.word()) << choose.pick(&[0, 32]);
            let backing: Vec<_> =
                (0..choose.below(3)).map(|_| (address(choose), choose.word())).collect();
            let size = [usually(choose, width), usually(choose, height)];
            (usually(choose, id), usually(choose, 2), size, pixels, backing)
        })
        .collect();
    let heads: Vec<_> = (0..usually(choose, 2).min(20))
        .map(|_| {
            let mode = (choose.below(2) == 1).then(|| [usually(choose, 640), usually(choose, 480)]);
            let scanout = (choose.below(2) == 1)
                .then(|| (usually(choose, 1), [0, 0, 1, 1].map(|value| usually(choose, value))));
            let cursor = (choose.below(4) == 1).then(|| {
                let pixels = vec![1u32; usually(choose, 4096).min(5000) as usize];
                (
                    pixels,
                    [choose.word(), choose.word()],
                    [choose.word() as i32, choose.word() as i32],
                )
            });
            (mode, scanout, cursor)
        })
        .collect();
    postcard::to_allocvec(&(resources, heads)).unwrap()
}
