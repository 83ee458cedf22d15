//! Sequences of commands, with resets, changes of memory, watchers and snapshots between them.

use std::sync::Arc;

use virtgpud_fuzzing::Choices;
use vm_memory::GuestMemoryMmap;

use super::rig::{REGION_BYTES, Rig, header};
use crate::gpu::spec::*;
use crate::testing::gpu::{CONTROL_QUEUE, CURSOR_QUEUE, HEADS, MAX_MEMORY};

const FORMATS: [u32; 8] = [
    FORMAT_B8G8R8X8,
    FORMAT_B8G8R8A8,
    FORMAT_A8R8G8B8,
    FORMAT_X8R8G8B8,
    FORMAT_R8G8B8A8,
    FORMAT_X8B8G8R8,
    FORMAT_A8B8G8R8,
    FORMAT_R8G8B8X8,
];

/// The commands whose body is a resource's id and padding, or is not read.
const SHORT_COMMANDS: [u32; 6] = [
    CMD_RESOURCE_UNREF,
    CMD_RESOURCE_DETACH_BACKING,
    CMD_CTX_DESTROY,
    CMD_CTX_ATTACH_RESOURCE,
    CMD_CTX_DETACH_RESOURCE,
    CMD_RESOURCE_UNMAP_BLOB,
];

/// Fuzzes both queues of the GPU, with or without 3D.
pub fn commands(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    let rig = Rig::take(choose.below(2) == 1);
    let mut watcher = None;
    while choose.has_more() {
        match choose.below(32) {
            0 => rig.restart(!choose.word()),
            // Any region but that of the rings may go, or come back.
            1 => {
                let mut kept = rig.regions.to_vec();
                kept.retain(|region| Arc::ptr_eq(region, &rig.regions[0]) || choose.below(2) == 0);
                let memory = Arc::new(GuestMemoryMmap::from_arc_regions(kept).unwrap());
                rig.function().change_memory(|_| Ok(memory)).unwrap();
            }
            2 if watcher.is_some() => watcher = None,
            2 => watcher = Some(rig.gpu.hub().subscribe(0..HEADS, false)),
            3 => rig.check_snapshot(),
            // The guest draws into what may be a backing.
            4 | 5 => {
                let address = REGION_BYTES + u64::from(choose.below(REGION_BYTES as u32));
                rig.put(address, [choose.word(); 32]);
            }
            6 | 7 => {
                let header = header(CMD_UPDATE_CURSOR + choose.below(3));
                check_command(&rig, CURSOR_QUEUE, &[&header[..], &choose.words(8)].concat())
            }
            _ => check_command(&rig, CONTROL_QUEUE, &control_command(choose)),
        }
    }
    rig.check_recovery();
}

/// Sends a command. Checks that a success stays within `--max-memory`, that a refusal changes
/// nothing, and that either echoes the fence.
fn check_command(rig: &Rig, queue: usize, request: &[u32]) {
    let usage = || {
        let stats = rig.gpu.stats();
        (stats.resources, stats.contexts, stats.memory_bytes)
    };
    let before = usage();
    let reply = rig.ask(queue, request);
    rig.settle();
    match reply[0] {
        RESP_OK_NODATA..=RESP_OK_EDID => assert!(rig.gpu.stats().memory_bytes <= MAX_MEMORY),
        RESP_ERR_UNSPEC..=RESP_ERR_INVALID_PARAMETER => {
            assert_eq!(usage(), before, "after the refusal of {request:x?}")
        }
        code => panic!("{code:#x} in reply to {request:x?}"),
    }
    if let &[_, flags, fence_low, fence_high, _, _, ..] = request
        && flags & FLAG_FENCE != 0
    {
        assert_eq!(reply[2..4], [fence_low, fence_high], "the fence of {request:x?}");
    }
}

/// Makes a command that is shaped like a real one, so that many pass the first checks, and then
/// perhaps corrupts it.
fn control_command(choose: &mut Choices) -> Vec<u32> {
    let resource = 1 + choose.below(3);
    // The command's context, and also its head.
    let target = choose.below(3);
    let [width, height] = [(); 2].map(|()| choose.pick(&[64, 1, 65, 128, 3]));
    let rect = [choose.pick(&[0, 0, 1]), choose.pick(&[0, 0, 1]), width, height];
    let format = choose.pick(&FORMATS);
    let start = REGION_BYTES as u32 + choose.pick(&[0, 1, REGION_BYTES as u32 - 100]);
    // Two entries of a backing, each an address of two words, a length and padding.
    let entries = [start, 0, 5000, 0, start + 5000, 0, choose.pick(&[70_000, 11_384]), 0];
    let (command, body) = match choose.below(20) {
        0 | 1 => (CMD_RESOURCE_CREATE_2D, vec![resource, format, width, height]),
        2 => (CMD_SET_SCANOUT, [&rect[..], &[target, resource]].concat()),
        3 => (CMD_RESOURCE_FLUSH, [&rect[..], &[resource, 0]].concat()),
        4 => (CMD_TRANSFER_TO_HOST_2D, [&rect[..], &[0, 0, resource, 0]].concat()),
        5 | 6 => (CMD_RESOURCE_ATTACH_BACKING, [&[resource, 2], &entries[..]].concat()),
        7 => {
            let blob = [resource, BLOB_MEM_GUEST, BLOB_FLAG_USE_SHAREABLE, 2, 0, 0, 16_384, 0];
            (CMD_RESOURCE_CREATE_BLOB, [blob, entries].concat())
        }
        8 => {
            let layout = [width, height, format, 0, width * 4, 0, 0, 0, 0, 0, 0, 0];
            (CMD_SET_SCANOUT_BLOB, [&rect[..], &[target, resource], &layout].concat())
        }
        9 => (CMD_CTX_CREATE, vec![0; 18]),
        // A 2D texture, bound as a render target and a sampler view.
        10 => {
            (CMD_RESOURCE_CREATE_3D, vec![resource, 2, format, 10, width, height, 1, 1, 0, 0, 0, 0])
        }
        11 => {
            let command = CMD_TRANSFER_TO_HOST_3D + choose.below(2);
            (command, vec![0, 0, 0, width, height, 1, 0, 0, resource, 0, 0, 0])
        }
        // A stream's first word tells the stand-in for the renderer how to go wrong.
        12 => (CMD_SUBMIT_3D, vec![4, 0, choose.below(8)]),
        13..17 => (choose.pick(&SHORT_COMMANDS), vec![resource, 0]),
        // Any 2D or 3D command, with any body.
        _ => {
            let command = choose.pick(&[CMD_GET_DISPLAY_INFO, CMD_CTX_CREATE]) + choose.below(14);
            (command, choose.words(12))
        }
    };
    let flags = choose.below(4);
    let fence = choose.word();
    let ring_index = choose.below(2);
    let mut words = [vec![command, flags, fence, 0, target, ring_index], body].concat();
    for _ in 0..choose.pick(&[0, 0, 0, 1, 1, 3]) {
        let index = choose.below(words.len() as u32) as usize;
        words[index] = choose.word();
    }
    if choose.below(32) == 31 {
        words.truncate(1 + choose.below(words.len() as u32) as usize);
    }
    words
}
