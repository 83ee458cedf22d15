//! What a guest can write by itself: its rings, and the registers of the PCI function.

use virtgpud_fuzzing::Choices;
use vm_memory::{Bytes, GuestAddress};

use super::rig::{AVAILABLE, BAR, QUEUE, QUEUE_SIZE, REGION, Rig, settle};

pub fn rings(bytes: &[u8]) {
    let (choose, mut rig) = (&mut Choices::new(bytes), Rig::take(false));
    rig.restart(choose.pick(&[u32::MAX, 0]));
    while choose.has_more() {
        scribble(&rig, choose);
    }
    rig.check_recovery();
}

fn scribble(rig: &Rig, choose: &mut Choices) {
    let base = u64::from(choose.below(2)) * QUEUE;
    let slot = u64::from(choose.below(QUEUE_SIZE.into()));
    match choose.below(6) {
        // A descriptor, in the ring or in a table that an indirect one may point at.
        0 | 1 => {
            let address =
                choose.pick(&[0x1000, 0x2000, 0, REGION as u32 - 8, 3 * REGION as u32 - 8]);
            let (high, length) = (choose.pick(&[0, 0, 0, u32::MAX]), choose.pick(&[0, 24, 48]));
            let flags_and_next = choose.below(8) | choose.below(18) << 16;
            let descriptor = [
                address + choose.below(3),
                high,
                choose.word().wrapping_add(length),
                flags_and_next,
            ];
            rig.put(choose.pick(&[base, 0x2000]) + slot * 16, descriptor);
        }
        2 => rig.put(base + AVAILABLE + 4 + slot * 2, choose.word() as u16),
        3 => rig.put(0x1000, [0x100 + choose.below(12), choose.word(), 1, 0, 0, 0, 1, 2, 8, 8]),
        4 => {
            let address = GuestAddress(choose.below(2 * QUEUE as u32).into());
            rig.memory.write_slice(choose.bytes(32), address).unwrap();
        }
        _ => {
            rig.put(base + AVAILABLE + 2, choose.word() as u16);
            settle(&rig.gpu);
        }
    }
}

pub fn pci(bytes: &[u8]) {
    let (choose, mut rig) = (&mut Choices::new(bytes), Rig::take(false));
    while choose.has_more() {
        let region = choose.pick(&[BAR, BAR, BAR, 7, 7, 1, 0, u32::MAX]);
        let page = choose.pick(&[0, 0, 0, 0x4c, 0x1000, 0x2000, 0x3000, u64::MAX - 63]);
        let offset = page + u64::from(choose.below(64));
        let length = choose.pick(&[4, 2, 1, 8, 0, 3, 300]);
        match choose.below(8) {
            0 => scribble(&rig, choose),
            1 | 2 => rig.function.read(region, offset, &mut vec![0; length]),
            _ => {
                let data = [choose.word(), choose.word()].repeat(38);
                rig.function.write(region, offset, &bytemuck::cast_slice(&data)[..length]);
            }
        }
    }
    rig.check_recovery();
}
