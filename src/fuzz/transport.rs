//! What a guest can write by itself: its rings, and the registers of the PCI function.

use vm_memory::{Bytes, GuestAddress};

use super::Dice;
use super::rig::{AVAILABLE, BAR, QUEUE, QUEUE_SIZE, REGION, Rig, settle};

pub fn rings(bytes: &[u8]) {
    let (dice, mut rig) = (&mut Dice::new(bytes), Rig::take(false));
    rig.restart(dice.pick(&[u32::MAX, 0]));
    while dice.has_more() {
        scribble(&rig, dice);
    }
    rig.check_recovery();
}

fn scribble(rig: &Rig, dice: &mut Dice) {
    let base = u64::from(dice.below(2)) * QUEUE;
    let slot = u64::from(dice.below(QUEUE_SIZE.into()));
    match dice.below(6) {
        // A descriptor, in the ring or in a table that an indirect one may point at.
        0 | 1 => {
            let address = dice.pick(&[0x1000, 0x2000, 0, REGION as u32 - 8, 3 * REGION as u32 - 8]);
            let (high, length) = (dice.pick(&[0, 0, 0, u32::MAX]), dice.pick(&[0, 24, 48]));
            let flags_and_next = dice.below(8) | dice.below(18) << 16;
            let descriptor =
                [address + dice.below(3), high, dice.word().wrapping_add(length), flags_and_next];
            rig.put(dice.pick(&[base, 0x2000]) + slot * 16, descriptor);
        }
        2 => rig.put(base + AVAILABLE + 4 + slot * 2, dice.word() as u16),
        3 => rig.put(0x1000, [0x100 + dice.below(12), dice.word(), 1, 0, 0, 0, 1, 2, 8, 8]),
        4 => {
            let address = GuestAddress(dice.below(2 * QUEUE as u32).into());
            rig.memory.write_slice(dice.bytes(32), address).unwrap();
        }
        _ => {
            rig.put(base + AVAILABLE + 2, dice.word() as u16);
            settle(&rig.gpu);
        }
    }
}

pub fn pci(bytes: &[u8]) {
    let (dice, mut rig) = (&mut Dice::new(bytes), Rig::take(false));
    while dice.has_more() {
        let region = dice.pick(&[BAR, BAR, BAR, 7, 7, 1, 0, u32::MAX]);
        let page = dice.pick(&[0, 0, 0, 0x4c, 0x1000, 0x2000, 0x3000, u64::MAX - 63]);
        let offset = page + u64::from(dice.below(64));
        let length = dice.pick(&[4, 2, 1, 8, 0, 3, 300]);
        match dice.below(8) {
            0 => scribble(&rig, dice),
            1 | 2 => rig.function.read(region, offset, &mut vec![0; length]),
            _ => {
                let data = [dice.word(), dice.word()].repeat(38);
                rig.function.write(region, offset, &bytemuck::cast_slice(&data)[..length]);
            }
        }
    }
    rig.check_recovery();
}
