//! When a renderer fails or the VM moves, every context but one that is to blame goes on in the next renderer,
//! with its pixels.

use rustix::process::Signal;
use virtgpud_test_streams::world::{self, BACKING_BYTES, PICTURE, RESULTS, SIZE};
use virtgpud_test_streams::{Scene, build, faults};
use virtgpud_virgl::command::Command as Virgl;
use virtgpud_virgl::command::stream;
use virtgpud_virgl::fields::{BlitSide, Description, Handle, ResourceId};
use virtgpud_virgl::{format, packets};

use crate::recovery::{wait_for_failure, wait_until_stalled};
use crate::support::{Backend, Picture, signal, stderr, stdout, wait_until};
use crate::vmm::command::*;
use crate::vmm::program::{Program, create_described, plain_halves, plain_picture};
use crate::vmm::{Vm, words_of};

const OPTIONS: &str = "--renderer software --no-vulkan";

/// Makes the renderer's main thread take a fault of its own, wherever it is.
#[allow(unsafe_code)]
fn crash(backend: &Backend) {
    let pid = backend.child("renderer");
    // SAFETY: it takes only numbers, and the process is one that we have started.
    assert_eq!(unsafe { libc::syscall(libc::SYS_tgkill, pid, pid, libc::SIGSEGV) }, 0);
}

/// Has the renderer stop between two requests, with nobody to blame.
fn replace_idle_renderer(backend: &Backend) {
    signal(backend.child("renderer"), Signal::ABORT);
    wait_for_failure(backend, 1, "crashed with signal 6");
}

fn rebind(backend: &Backend) {
    stdout(backend.run(&["rebind"]));
}

/// One program is in the middle of its scene when another runs `fault`, and `then` happens. The two share
/// the culprit's picture, as a compositor and its client do.
fn check_bystander(options: &str, fault: fn(u32) -> Vec<u32>, then: fn(&Backend), cause: &str) {
    let (backend, mut vm) = Vm::start(&format!("{OPTIONS} {options}"));
    let [culprit, bystander] = [1, 2].map(|context| Program::start(&mut vm, context));
    let (first_half, second_half) = plain_halves();
    vm.run([
        attach_resource(bystander.context, culprit.id(PICTURE)),
        bystander.submit(&first_half),
    ]);

    vm.offer(&submit(culprit.context, &fault(culprit.id(PICTURE))).fenced(1));
    vm.offer(&bystander.submit(&second_half).fenced(2));
    wait_until_stalled(&backend);
    then(&backend);
    assert_eq!(vm.take().fence, Some(1));
    let reply = vm.take();
    assert_eq!((reply.code, reply.fence), (OK, Some(2)));
    wait_for_failure(&backend, 1, cause);
    bystander.picture(&backend, &mut vm).equals(&plain_picture()).unwrap();
    assert_eq!(vm.ask(submit(culprit.context, &[])).code, BAD_CONTEXT);
    assert!(backend.log().contains("1 of 2 contexts go on"));
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_crash_costs_only_the_context_that_was_running() {
    check_bystander("", |_| faults::hang(), crash, "crashed with signal 11");
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_draw_that_never_returns_costs_only_its_context() {
    check_bystander("--renderer-timeout 4s", |_| faults::hang(), |_| (), "made no progress");
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_draw_whose_fence_never_passes_costs_only_its_context() {
    check_bystander("--renderer-timeout 4s", faults::stall, |_| (), "made no progress");
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn scenes_go_on_from_any_command_after_a_failure() {
    check_scenes(replace_idle_renderer);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn scenes_go_on_from_any_command_after_a_move() {
    check_scenes(rebind);
}

fn check_scenes(replace_renderer: fn(&Backend)) {
    const PROGRAMS: u32 = 24;
    let (backend, mut vm) = Vm::start(OPTIONS);
    let mut interrupted = Vec::new();
    for number in 1..=PROGRAMS {
        let scene = Scene::shadowed(number.into()).stream();
        let [whole, cut] =
            [number, PROGRAMS + number].map(|context| Program::start(&mut vm, context));
        let starts: Vec<_> = packets(&scene).unwrap().map(|packet| packet.position).collect();
        let (before, after) =
            scene.split_at(starts[starts.len() * number as usize / (PROGRAMS as usize + 1)]);
        vm.run([whole.submit(&scene), cut.submit(before)]);
        interrupted.push((cut.submit(after), cut, whole.picture(&backend, &mut vm)));
    }
    replace_renderer(&backend);
    for (rest, program, expected) in interrupted {
        vm.run([rest]);
        let outcome = program.picture(&backend, &mut vm).equals(&expected);
        assert_eq!(outcome, Ok(()), "context {}", program.context);
    }
}

/// A transfer of each level and layer of a texture, all at the start of the backing.
fn transfers(to_host: bool, id: u32, texture: Description) -> Vec<Command> {
    const Z: usize = 2;
    const LEVEL: usize = 9;
    let of_level = |level: u32| {
        let shrink = |side: u32| (side >> level).max(1);
        let whole = [0, 0, shrink(texture.width), shrink(texture.height)];
        let command = transfer_3d(to_host, 0, id, whole, 0).with(LEVEL, level);
        (0..shrink(texture.depth) * texture.array_size).map(move |z| command.clone().with(Z, z))
    };
    (0..=texture.last_level).flat_map(of_level).collect()
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn every_format_and_shape_keeps_its_contents_after_a_failure() {
    check_formats(replace_idle_renderer);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn every_format_and_shape_keeps_its_contents_after_a_move() {
    check_formats(rebind);
}

fn check_formats(replace_renderer: fn(&Backend)) {
    const BYTES: u32 = 64 * 64 * 4;
    let (backend, mut vm) = Vm::start(OPTIONS);
    let backing = vm.vmm.ram.allocate(BYTES.into());
    let known = (1..512).filter(|&format| format::block(format).is_some());
    let formats = known.map(|format| Description {
        format,
        last_level: 1,
        ..world::description(world::COMPRESSED)
    });
    let shapes =
        [world::ARRAY, world::VOLUME, world::CUBE, world::LINES, world::DEPTH, world::VERTICES];
    let mut textures: Vec<_> = (1..).zip(formats.chain(shapes.map(world::description))).collect();
    textures.retain(|&(id, texture)| vm.ask(create_described(id, texture)).code == OK);

    for &(id, texture) in &textures {
        vm.run([attach_backing(id, &[(backing, BYTES)])]);
        for (part, upload) in (0..).zip(transfers(true, id, texture)) {
            // No byte has its top bits set, so that no number is a NaN or out of range.
            let bytes: Vec<_> =
                (0..BYTES).map(|index| ((index * 7 + part * 11 + id) % 59) as u8).collect();
            vm.vmm.ram.write(backing, &bytes);
            vm.ask(upload);
        }
    }
    let read_all = |vm: &mut Vm| -> Vec<Vec<u8>> {
        let mut read = |download| {
            vm.vmm.ram.write(backing, &[0; BYTES as usize]);
            vm.ask(download);
            vm.vmm.ram.read(backing, BYTES as usize)
        };
        let all = textures.iter().map(|&(id, texture)| transfers(false, id, texture));
        all.map(|downloads| downloads.into_iter().flat_map(&mut read).collect()).collect()
    };
    let before = read_all(&mut vm);
    assert!(before.iter().filter(|bytes| bytes.iter().any(|&byte| byte != 0)).count() > 100);
    vm.vmm.ram.write(backing, &[0; BYTES as usize]);
    replace_renderer(&backend);
    let after = read_all(&mut vm);

    let changed = (0..textures.len()).filter(|&index| before[index] != after[index]);
    let changed: Vec<_> =
        changed.map(|index| (textures[index].1.target, textures[index].1.format)).collect();
    assert_eq!(changed, [], "of {} textures", textures.len());
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn multisample_colour_depth_and_stencil_keep_their_contents() {
    const DEPTH_STENCIL_AND_COLOUR: u32 = 0b111;
    const COLOUR: u32 = 0x2080c0;
    let (backend, mut vm) = Vm::start(OPTIONS);
    let [colour, depth, resolved_colour, resolved_depth] = [1, 2, 3, 4];
    let flat = [world::PICTURE, world::DEPTH].map(world::description);
    let textures = flat.map(|it| Description { samples: 4, ..it }).into_iter().chain(flat);
    vm.run([create_context(1)]);
    for (id, texture) in (1..).zip(textures) {
        vm.run([create_described(id, texture), attach_resource(1, id)]);
    }
    let backing = vm.vmm.ram.allocate(BACKING_BYTES.into());
    vm.run([attach_backing(resolved_depth, &[(backing, BACKING_BYTES)])]);
    let fill = stream([
        build::surface(Handle(1), ResourceId(colour), flat[0].format),
        build::surface(Handle(2), ResourceId(depth), flat[1].format),
        build::framebuffer(&[Handle(1)], Handle(2)),
        Virgl::Clear {
            buffers: DEPTH_STENCIL_AND_COLOUR,
            color: build::channels(COLOUR),
            depth: bytemuck::cast(0.25f64),
            stencil: 0x5a,
        },
    ]);
    vm.run([submit(1, &fill)]);
    rebind(&backend);
    replace_idle_renderer(&backend);

    let resolve = |from, to, format, flags| {
        let region = build::region(0, 0, SIZE, SIZE);
        let [source, destination] =
            [from, to].map(|id| BlitSide { resource: ResourceId(id), level: 0, format, region });
        submit(1, &stream([Virgl::Blit { flags, scissor: [0; 2], destination, source }]))
    };
    let (colour_mask, depth_and_stencil_mask) = (0xf, 0x30);
    vm.run([
        resolve(colour, resolved_colour, flat[0].format, colour_mask),
        resolve(depth, resolved_depth, flat[1].format, depth_and_stencil_mask),
        transfer_3d(false, 1, resolved_depth, [0, 0, SIZE, SIZE], 0).fenced(1),
    ]);
    let depths = words_of(&vm.vmm.ram.read(backing, (SIZE * SIZE * 4) as usize));
    assert!(depths.iter().all(|&word| word == 0x4000_005a), "{:#x}", depths[0]);
    vm.flip(0, resolved_colour, SIZE, SIZE);
    backend.screenshot().equals(&Picture::solid(SIZE, SIZE, COLOUR)).unwrap();
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn after_a_kill_contexts_live_and_a_program_that_redraws_recovers() {
    let (backend, mut vm) = Vm::start(OPTIONS);
    let program = Program::start(&mut vm, 1);
    let (first_half, second_half) = plain_halves();
    vm.run([program.submit(&first_half)]);
    program.picture(&backend, &mut vm);
    signal(backend.child("renderer"), Signal::KILL);
    wait_for_failure(&backend, 1, "was killed");
    assert!(stderr(backend.run(&["screenshot", "-"]), 1).contains("stale"));

    // The program writes its resources again, and makes none of its objects again.
    let commands = packets(&first_half).unwrap().map(|packet| Virgl::parse(packet).unwrap());
    let writes =
        commands.filter(|it| matches!(it, Virgl::ResourceInlineWrite { .. } | Virgl::Clear { .. }));
    vm.run([program.submit(&stream(writes)), program.submit(&second_half)]);
    program.picture(&backend, &mut vm).equals(&plain_picture()).unwrap();
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn no_program_waits_for_ever_for_a_query() {
    const DONE: u32 = 1;
    const WAITING: u32 = 2;
    let (backend, mut vm) = Vm::start(OPTIONS);
    let [lost, bystander] = [1, 2].map(|context| Program::start(&mut vm, context));
    let query = Handle(50);
    let create = stream([Virgl::CreateQuery {
        handle: query,
        type_and_index: 0,
        offset: 0,
        buffer: RESULTS,
    }]);
    let count = stream([
        Virgl::BeginQuery { query },
        Virgl::EndQuery { query },
        Virgl::GetQueryResult { query, wait: 1 },
    ]);
    let expect = |vm: &mut Vm, program: &Program| {
        vm.vmm
            .ram
            .write(program.backing(RESULTS), &[WAITING, 0, 77].map(u32::to_ne_bytes).concat());
    };
    let answer = |vm: &Vm, program: &Program| {
        let words = words_of(&vm.vmm.ram.read(program.backing(RESULTS), 12));
        (words[0], words[2])
    };
    expect(&mut vm, &lost);
    expect(&mut vm, &bystander);
    vm.run([lost.submit(&create), bystander.submit(&create), bystander.submit(&count).fenced(1)]);
    assert_eq!(answer(&vm, &bystander), (DONE, 0));

    vm.offer(&lost.submit(&[faults::hang(), count.clone()].concat()).fenced(2));
    wait_until_stalled(&backend);
    crash(&backend);
    assert_eq!(vm.take().fence, Some(2));
    assert_eq!([answer(&vm, &lost), answer(&vm, &bystander)], [(DONE, 1), (DONE, 0)]);

    for (program, code, result) in [(&lost, BAD_CONTEXT, 1), (&bystander, OK, 0)] {
        expect(&mut vm, program);
        assert_eq!(vm.ask(program.submit(&count).fenced(3)).code, code);
        assert_eq!(answer(&vm, program), (DONE, result));
    }
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_stream_is_blamed_only_at_the_second_kill_that_finds_it_running() {
    let (backend, mut vm) = Vm::start(OPTIONS);
    vm.run([create_context(1), create_context(2)]);
    vm.offer(&submit(2, &faults::hang()).fenced(1));
    for (count, survivors) in [(1, "2 of 2"), (2, "1 of 2")] {
        wait_until("the stream runs", || backend.metric("stalled_seconds") > 3.0);
        signal(backend.child("renderer"), Signal::KILL);
        wait_for_failure(&backend, count, "was killed");
        assert!(backend.log().contains(&format!("{survivors} contexts go on")));
    }
    assert_eq!(vm.take().fence, Some(1));
    assert_eq!([1, 2].map(|context| vm.ask(submit(context, &[])).code), [OK, BAD_CONTEXT]);
}
