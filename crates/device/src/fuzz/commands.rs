//! Sequences of commands, with resets, changes of memory, watchers and snapshots between them.

use std::sync::Arc;

use virtgpud_fuzzing::Choices;
use vm_memory::GuestMemoryMmap;

use super::rig::{MAX_MEMORY, REGION, Rig, settle};

pub fn commands(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    let mut rig = Rig::take(choose.below(2) == 1);
    let mut watcher = None;
    while choose.has_more() {
        match choose.below(32) {
            0 => rig.restart(!choose.word()),
            1 => {
                let mut kept = rig.regions.to_vec();
                kept.retain(|region| Arc::ptr_eq(region, &rig.regions[0]) || choose.below(2) == 0);
                let memory = Arc::new(GuestMemoryMmap::from_arc_regions(kept).unwrap());
                rig.function.change_memory(|_| Ok(memory)).unwrap();
            }
            2 => watcher = watcher.xor(Some(rig.gpu.hub().subscribe(0..2, false))),
            3 => rig.check_snapshot(),
            4 | 5 => rig.put(REGION + u64::from(choose.below(REGION as u32)), [choose.word(); 32]),
            6 | 7 => {
                let kind = 0x300 + choose.below(3);
                check_command(&mut rig, 1, &[vec![kind, 0, 0, 0, 0, 0], choose.words(8)].concat())
            }
            _ => check_command(&mut rig, 0, &command(choose)),
        }
    }
    rig.check_recovery();
}

fn check_command(rig: &mut Rig, queue: usize, request: &[u32]) {
    let holdings = |rig: &Rig| {
        let stats = rig.gpu.stats();
        (stats.resources, stats.contexts, stats.memory_bytes)
    };
    let before = holdings(rig);
    let reply = rig.ask(queue, request);
    settle(&rig.gpu);
    match reply[0] {
        0x1100..=0x1104 => assert!(holdings(rig).2 <= MAX_MEMORY),
        0x1200..=0x1205 => assert_eq!(holdings(rig), before, "after the refusal of {request:x?}"),
        code => panic!("{code:#x} in reply to {request:x?}"),
    }
    if request.len() >= 6 && request[1] & 1 != 0 {
        assert_eq!(reply[2..4], request[2..4], "the fence of {request:x?}");
    }
}

/// Shaped like a real command, so that many pass the first checks; then perhaps spoilt.
fn command(choose: &mut Choices) -> Vec<u32> {
    let (id, other) = (1 + choose.below(3), choose.below(3));
    let [width, height] = [(); 2].map(|()| choose.pick(&[64, 1, 65, 128, 3]));
    let rect = [choose.pick(&[0, 0, 1]), choose.pick(&[0, 0, 1]), width, height];
    let format = choose.pick(&[2, 1, 3, 4, 67, 68, 121, 134]);
    let start = REGION as u32 + choose.pick(&[0, 1, REGION as u32 - 100]);
    let extents = [start, 0, 5000, 0, start + 5000, 0, choose.pick(&[70_000, 11_384]), 0];
    let (kind, body) = match choose.below(20) {
        0 | 1 => (0x101, vec![id, format, width, height]),
        2 => (0x103, [&rect[..], &[other, id]].concat()),
        3 => (0x104, [&rect[..], &[id, 0]].concat()),
        4 => (0x105, [&rect[..], &[0, 0, id, 0]].concat()),
        5 | 6 => (0x106, [&[id, 2], &extents[..]].concat()),
        7 => (0x10c, [&[id, 1, 2, 2, 0, 0, 16_384, 0], &extents[..]].concat()),
        8 => {
            let layout = [width, height, format, 0, width * 4, 0, 0, 0, 0, 0, 0, 0];
            (0x10d, [&rect[..], &[other, id], &layout].concat())
        }
        9 => (0x200, vec![0; 18]),
        10 => (0x204, vec![id, 2, format, 10, width, height, 1, 1, 0, 0, 0, 0]),
        11 => (0x205 + choose.below(2), vec![0, 0, 0, width, height, 1, 0, 0, id, 0, 0, 0]),
        // A stream's first word tells the stand-in for the renderer how to go wrong.
        12 => (0x207, vec![4, 0, choose.below(8)]),
        13..17 => (choose.pick(&[0x102, 0x107, 0x201, 0x202, 0x203, 0x209]), vec![id, 0]),
        _ => (choose.pick(&[0x100, 0x200]) + choose.below(14), choose.words(12)),
    };
    let mut words =
        [vec![kind, choose.below(4), choose.word(), 0, other, choose.below(2)], body].concat();
    for _ in 0..choose.pick(&[0, 0, 0, 1, 1, 3]) {
        let index = choose.below(words.len() as u32) as usize;
        words[index] = choose.word();
    }
    if choose.below(32) == 31 {
        words.truncate(1 + choose.below(words.len() as u32) as usize);
    }
    words
}
