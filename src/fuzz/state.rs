//! Saved state with a valid checksum, as anyone can make it.

use sha2::{Digest, Sha256};

use super::Dice;
use super::rig::{MAX_MEMORY, Rig};

pub fn state(bytes: &[u8]) {
    let (dice, mut rig) = (&mut Dice::new(bytes), Rig::take(false));
    let mut file = [&b"virtgpud\x01\0\0\0"[..], &payload(dice)].concat();
    while dice.below(4) == 3 {
        let at = dice.below(file.len() as u32) as usize;
        let end = file.len().min(at + dice.below(3) as usize);
        file.splice(at..end, dice.bytes(12).iter().copied());
        file.resize(file.len().max(1), 0);
    }
    file.extend(Sha256::digest(&file));

    let _watcher = rig.gpu.hub.subscribe(0..2);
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
fn payload(dice: &mut Dice) -> Vec<u8> {
    let usually = |dice: &mut Dice, value: u32| if dice.below(8) < 7 { value } else { dice.word() };
    let resources: Vec<_> = (1..=dice.below(4))
        .map(|id| {
            let (width, height) = (dice.pick(&[1, 64, 65]), dice.pick(&[1, 3, 64]));
            let pixels = vec![7u8; usually(dice, width * height * 4).min(1 << 16) as usize];
            let address = |dice: &mut Dice| u64::from(dice.word()) << dice.pick(&[0, 32]);
            let backing: Vec<_> =
                (0..dice.below(3)).map(|_| (address(dice), dice.word())).collect();
            let size = [usually(dice, width), usually(dice, height)];
            (usually(dice, id), usually(dice, 2), size, pixels, backing)
        })
        .collect();
    let heads: Vec<_> = (0..usually(dice, 2).min(20))
        .map(|_| {
            let mode = (dice.below(2) == 1).then(|| [usually(dice, 640), usually(dice, 480)]);
            let scanout = (dice.below(2) == 1)
                .then(|| (usually(dice, 1), [0, 0, 1, 1].map(|value| usually(dice, value))));
            let cursor = (dice.below(4) == 1).then(|| {
                let pixels = vec![1u32; usually(dice, 4096).min(5000) as usize];
                (pixels, [dice.word(), dice.word()], [dice.word() as i32, dice.word() as i32])
            });
            (mode, scanout, cursor)
        })
        .collect();
    postcard::to_allocvec(&(resources, heads)).unwrap()
}
