//! `virtgpud rebind`: a move that works costs only a pause, and one that does not costs nothing.

use std::fs;
use std::process::{Child, Stdio};

use rustix::process::Signal;
use virtgpud_test_streams::build::{TRIANGLE, draw};
use virtgpud_test_streams::faults;
use virtgpud_test_streams::world::{PICTURE, RESULTS, SIZE};
use virtgpud_virgl::command::Command::{BeginQuery, CreateQuery, EndQuery, GetQueryResult};
use virtgpud_virgl::command::stream;
use virtgpud_virgl::fields::{Draw, Handle};

use crate::recovery::{check_new_context, wait_for_failure};
use crate::support::{
    Backend, Picture, eventually, family, signal, stderr, stdout, virtgpud, wait_until,
};
use crate::vmm::command::*;
use crate::vmm::program::{Program, plain_halves, plain_picture};
use crate::vmm::{Flavour, Vm, words_of};

const OPTIONS: &str = "--renderer software --no-vulkan";

/// A program that is in the middle of its scene. The function has it finish, and checks the picture.
pub fn start_scene(vm: &mut Vm) -> impl FnOnce(&Backend, &mut Vm) + use<> {
    let program = Program::start(vm, 1);
    let (first_half, second_half) = plain_halves();
    vm.run([program.submit(&first_half)]);
    move |backend, vm| {
        vm.run([program.submit(&second_half)]);
        program.picture(backend, vm).equals(&plain_picture()).unwrap();
    }
}

fn renderers(backend: &Backend) -> Vec<u32> {
    let is_renderer = |pid: &u32| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(b"renderer\0"))
    };
    family(backend.process.0.id()).into_iter().filter(is_renderer).collect()
}

/// Starts `rebind`, and returns it with the process that is to take over.
fn begin_move(backend: &Backend) -> (Child, u32) {
    let current = backend.child("renderer");
    let mut command = backend.command(&["rebind"]);
    let rebind = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let other = || renderers(backend).into_iter().find(|&pid| pid != current);
    (rebind, eventually(|| other().ok_or("there is no successor".into())))
}

/// Stops the renderer and begins a move, which then waits for the renderer to finish its work.
fn begin_stuck_move(backend: &Backend) -> (Child, u32) {
    signal(backend.child("renderer"), Signal::STOP);
    let begun = begin_move(backend);
    wait_until("the move waits", || backend.metric("stalled_seconds") > 0.0);
    begun
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn frames_that_come_during_moves_are_drawn_in_order() {
    let (backend, mut vm) = Vm::start(OPTIONS);
    let finish_scene = start_scene(&mut vm);
    let (mut colour, mut seen) = (0, vec![backend.child("renderer")]);
    vm.run([create_context(2), create_3d(2, 64, 64), attach_resource(2, 2)]);
    vm.back(2, 64, 64);
    for _ in 0..3 {
        let (mut rebind, _) = begin_move(&backend);
        while rebind.try_wait().unwrap().is_none() {
            colour += 1;
            vm.run([clear(2, 2, colour).fenced(1)]);
            vm.flip(0, 2, 64, 64);
            assert_eq!(backend.screenshot().count(colour), 64 * 64);
        }
        let report = stdout(rebind.wait_with_output().unwrap());
        assert!(report.starts_with("now software on") && report.contains("paused for"), "{report}");
        let renderer = backend.child("renderer");
        assert!(!seen.contains(&renderer) && renderers(&backend) == [renderer]);
        seen.push(renderer);
    }
    finish_scene(&backend, &mut vm);
    let failures = ["/device/gpu_resets", "/device/errors", "/processes/renderer/failures"];
    assert_eq!(failures.map(|pointer| backend.figure(pointer)), [0; 3]);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_move_waits_for_a_slow_renderer_while_2d_goes_on() {
    let (backend, mut vm) = Vm::start(OPTIONS);
    let finish_scene = start_scene(&mut vm);
    let old = backend.child("renderer");
    let (rebind, successor) = begin_stuck_move(&backend);
    let picture = Picture::pattern(64, 64, 1);
    vm.show(0, 9, &picture);
    backend.screenshot().equals(&picture).unwrap();
    wait_until("a rescue would have given up", || backend.metric("stalled_seconds") > 3.5);
    signal(old, Signal::CONT);
    stdout(rebind.wait_with_output().unwrap());
    assert_eq!(backend.child("renderer"), successor);
    finish_scene(&backend, &mut vm);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_move_lets_a_running_query_end() {
    let (backend, mut vm) = Vm::start(OPTIONS);
    let program = Program::start(&mut vm, 1);
    let query = Handle(50);
    let create = CreateQuery { handle: query, type_and_index: 0, offset: 0, buffer: RESULTS };
    let begin = stream([create, BeginQuery { query }, draw(Draw { indexed: 1, ..TRIANGLE })]);
    vm.run([program.submit(&[plain_halves().0, begin].concat()).fenced(1)]);
    let (rebind, successor) = begin_move(&backend);
    // The renderer's rescue thread is the last that it starts.
    wait_until("the successor has started", || {
        let mut threads = fs::read_dir(format!("/proc/{successor}/task")).unwrap().flatten();
        threads.any(|it| fs::read(it.path().join("comm")).is_ok_and(|name| name == b"rescue\n"))
    });
    vm.run([program.submit(&[]).fenced(2)]);
    vm.run([program.submit(&stream([EndQuery { query }, GetQueryResult { query, wait: 0 }]))]);
    stdout(rebind.wait_with_output().unwrap());
    let answer = words_of(&vm.vmm.ram.read(program.backing(RESULTS), 12));
    assert_eq!(
        (answer[0], answer[2]),
        (1, SIZE * (SIZE - 1) / 2),
        "it is done, and has counted the triangle"
    );
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn if_the_successor_dies_or_hangs_the_vm_goes_on_where_it_was() {
    for (fault, cause) in [(Signal::KILL, "has ended"), (Signal::STOP, "no progress for 4s")] {
        let (backend, mut vm) = Vm::start(&format!("{OPTIONS} --renderer-timeout 4s"));
        let finish_scene = start_scene(&mut vm);
        let old = backend.child("renderer");
        let (rebind, successor) = begin_stuck_move(&backend);
        signal(successor, fault);
        signal(old, Signal::CONT);
        finish_scene(&backend, &mut vm);
        let complaint = stderr(rebind.wait_with_output().unwrap(), 1);
        assert!(complaint.contains(cause), "{complaint}");
        assert_eq!(renderers(&backend), [old]);
        assert_eq!(backend.figure("/device/gpu_resets"), 0);
        stdout(backend.run(&["rebind"]));
    }
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_hang_during_a_move_costs_the_move_and_one_context() {
    let (backend, mut vm) = Vm::start(&format!("{OPTIONS} --renderer-timeout 4s"));
    let finish_scene = start_scene(&mut vm);
    let culprit = Program::start(&mut vm, 2);
    vm.run([submit(2, &faults::stall(culprit.id(PICTURE)))]);
    assert!(stderr(backend.run(&["rebind"]), 1).contains("the renderer has failed meanwhile"));
    wait_for_failure(&backend, 1, "made no progress");
    stdout(backend.run(&["rebind"]));
    finish_scene(&backend, &mut vm);
    assert_eq!(vm.ask(submit(2, &[])).code, BAD_CONTEXT);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_reset_of_the_device_ends_a_move() {
    let (backend, mut vm) = Vm::start(OPTIONS);
    let _ = start_scene(&mut vm);
    let (rebind, _) = begin_stuck_move(&backend);
    vm.vmm.reset();
    check_new_context(&backend, &mut vm, 1, 0x336699);
    assert!(stderr(rebind.wait_with_output().unwrap(), 1).contains("the guest has reset its GPU"));
    assert_eq!(renderers(&backend), [backend.child("renderer")]);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_renderer_that_lacks_what_the_guest_knows_of_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let drivers = folder.path().join("drivers");
    fs::create_dir(&drivers).unwrap();
    let mut manifests = fs::read_dir("/usr/share/vulkan/icd.d").unwrap().flatten();
    let lavapipe =
        manifests.find(|it| it.file_name().to_string_lossy().starts_with("lvp_")).unwrap();
    let manifest = drivers.join(lavapipe.file_name());
    fs::copy(lavapipe.path(), &manifest).unwrap();
    let mut command = virtgpud();
    command.args("--socket-path gpu.sock --control control.sock --renderer software".split(' '));
    let backend = Backend::spawn(command.env("VK_DRIVER_FILES", &manifest), folder)
        .ready("waiting for a VMM");
    let mut vm = Vm::connect(&backend, Flavour::Qemu);
    vm.vmm.offer_shared_memory();
    assert!(vm.ask(capset(4, 0)).body.iter().any(|&byte| byte != 0));
    let finish_scene = start_scene(&mut vm);

    fs::remove_file(manifest).unwrap();
    let refusal = stderr(backend.run(&["rebind"]), 1);
    assert!(refusal.contains("lacks what the guest was offered: Vulkan;"), "{refusal}");
    finish_scene(&backend, &mut vm);

    // The guest's next driver is told the truth.
    vm.vmm.reset();
    vm.run([create_context(1)]);
    stdout(backend.run(&["rebind"]));
    assert!(vm.ask(capset(4, 0)).body.iter().all(|&byte| byte == 0));
}

#[test]
fn a_request_that_cannot_be_met_says_why() {
    let backend = Backend::start("--renderer 2d");
    assert!(stderr(backend.run(&["rebind"]), 1).contains("the VM has no 3D"));
    let both = ["rebind", "--gpu", "a", "--renderer", "software"];
    assert!(stderr(backend.run(&both), 2).contains("cannot be used with"));
    assert!(
        stderr(backend.run(&["rebind", "--gpu", &"a".repeat(100_000)]), 1).contains("that long")
    );
    assert!(stderr(backend.run(&["gpus", "drain", "../none"]), 1).contains("there is no such GPU"));
    if cfg!(feature = "virgl") {
        let backend = Backend::start(OPTIONS);
        let refusal = stderr(backend.run(&["rebind", "--gpu", "none"]), 1);
        assert!(refusal.contains("cannot render on none: there is no such GPU"), "{refusal}");
    }
}
