//! Sequences of commands, with resets, changes of memory, watchers and snapshots between them.

use std::sync::Arc;

use virtgpud_fuzzing::Choices;
use virtgpud_test_vmm::command::{self, Command, FORMATS};
use virtgpud_test_vmm::virgl::describe_blob_buffer;
use virtgpud_test_vmm::virtio_gpu::*;
use virtgpud_test_vmm::wide;
use virtgpud_virgl::command::Command::SetSampleMask;
use virtgpud_virgl::command::stream;
use vm_memory::GuestMemoryMmap;

use super::rig::{REGION_BYTES, Rig};
use crate::testing::gpu::{HEADS, MAX_MEMORY};

/// The commands whose body is a resource's id and padding, or is not read.
const SHORT_COMMANDS: [u32; 6] = [
    CMD_RESOURCE_UNREF,
    CMD_RESOURCE_DETACH_BACKING,
    CMD_CTX_DESTROY,
    CMD_CTX_ATTACH_RESOURCE,
    CMD_CTX_DETACH_RESOURCE,
    CMD_RESOURCE_UNMAP_BLOB,
];

/// The place of the format in the body of `CMD_RESOURCE_CREATE_3D`, in words.
const FORMAT_OF_CREATE_3D: usize = 2;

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
                let kind = CMD_UPDATE_CURSOR + choose.below(3);
                check_command(&rig, CURSOR_QUEUE, &Command::new(kind, &[&choose.words(8)]))
            }
            _ => check_command(&rig, CONTROL_QUEUE, &control_command(choose)),
        }
    }
    rig.check_recovery();
}

/// Sends a command. Checks that a success stays within `--max-memory`, that a refusal changes
/// nothing, and that either echoes the fence.
fn check_command(rig: &Rig, queue: usize, request: &Command) {
    let usage = || {
        let stats = rig.gpu.stats();
        (stats.resources, stats.contexts, stats.memory_bytes)
    };
    let before = usage();
    let reply = rig.ask(queue, request);
    rig.settle();
    match reply.code {
        RESP_OK_NODATA..=RESP_OK_MAP_INFO => assert!(rig.gpu.stats().memory_bytes <= MAX_MEMORY),
        RESP_ERR_UNSPEC..=RESP_ERR_INVALID_PARAMETER => {
            assert_eq!(usage(), before, "after the refusal of {request:x?}")
        }
        code => panic!("{code:#x} in reply to {request:x?}"),
    }
    if let &[_, flags, fence_low, fence_high, _, _, ..] = &request.0[..]
        && flags & FLAG_FENCE != 0
    {
        assert_eq!(
            reply.fence.map(wide),
            Some([fence_low, fence_high]),
            "the fence of {request:x?}"
        );
    }
}

/// Makes a command that is shaped like a real one, so that many pass the first checks, and then
/// perhaps corrupts it.
fn control_command(choose: &mut Choices) -> Command {
    let resource = 1 + choose.below(3);
    // The command's context, and also its head.
    let target = choose.below(3);
    let [width, height] = [(); 2].map(|()| choose.pick(&[64, 1, 65, 128, 3]));
    let rect = [choose.pick(&[0, 0, 1]), choose.pick(&[0, 0, 1]), width, height];
    let format = choose.pick(&FORMATS).0;
    let start = REGION_BYTES + choose.pick(&[0, 1, REGION_BYTES - 100]);
    let entries = [(start, 5000), (start + 5000, choose.pick(&[70_000, 11_384]))];
    let command = match choose.below(24) {
        0 | 1 => command::create_2d(resource, format, width, height),
        2 => command::set_scanout(target, resource, rect),
        3 => command::flush(resource, rect),
        4 => command::transfer_2d(resource, rect, 0),
        5 | 6 => command::attach_backing(resource, &entries),
        7 => command::guest_blob(resource, 16_384, &entries),
        8 => {
            let layout = [width, height, format, 0, width * 4, 0, 0, 0, 0, 0, 0, 0];
            Command::new(CMD_SET_SCANOUT_BLOB, &[&rect, &[target, resource], &layout])
        }
        9 => command::create_context(target),
        10 => command::create_3d(resource, width, height).with(FORMAT_OF_CREATE_3D, format),
        11 => {
            let to_host = choose.below(2) == 0;
            command::transfer_3d(to_host, target, resource, [0, 0, width, height], 0)
        }
        // A stream's last word tells the stand-in for the renderer how to go wrong.
        12 => command::submit(target, &stream([SetSampleMask { mask: choose.below(10) }])),
        13..17 => Command::new(choose.pick(&SHORT_COMMANDS), &[&[resource, 0]]),
        17 => command::submit(target, &describe_blob_buffer(resource, width)),
        18 => command::named_host_blob(target, resource, resource.into(), 8192),
        19 | 20 => command::map_blob(resource, 4096 * u64::from(choose.below(5))),
        // Any 2D or 3D command, with any body.
        _ => {
            let kind = choose.pick(&[CMD_GET_DISPLAY_INFO, CMD_CTX_CREATE]) + choose.below(14);
            Command::new(kind, &[&choose.words(12)])
        }
    };
    let flags = choose.below(4);
    let fence = choose.word().into();
    let ring_index = choose.below(2);
    let Command(mut words) =
        command.in_context(target).on_ring(ring_index, fence).with_flags(flags);
    for _ in 0..choose.pick(&[0, 0, 0, 1, 1, 3]) {
        let index = choose.below(words.len() as u32) as usize;
        words[index] = choose.word();
    }
    if choose.below(32) == 31 {
        words.truncate(1 + choose.below(words.len() as u32) as usize);
    }
    Command(words)
}
