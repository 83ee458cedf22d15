//! What the shadow of OpenGL's state costs, and how long it takes to rebuild a renderer from it.

use std::time::Instant;

use rustix::process::Signal;
use virtgpud_test_streams::build::{TRIANGLE, draw, floats};
use virtgpud_virgl::command::Command::SetConstantBuffer;
use virtgpud_virgl::command::stream;
use virtgpud_virgl::fields::Stage;

use crate::meter::milliseconds;
use crate::report::{Report, Target, in_turn};
use crate::support::{Backend, Picture, signal, stdout, wait_until};
use crate::vmm::command::*;
use crate::vmm::program::{Program, plain_halves};
use crate::vmm::{Flavour, Vm};

pub const OPTIONS: &str = "--renderer software --no-vulkan";

/// The frames a second of a scene of 10,000 small triangles, each with a draw and constants of its own.
pub fn small_draws(backend: Backend) -> [f64; 1] {
    const FRAMES: u32 = 60;
    /// As many as Mesa's command buffer holds.
    const DRAWS_A_STREAM: u32 = 2500;
    let mut vm = Vm::connect(&backend, Flavour::Qemu);
    let program = Program::start(&mut vm, 1);
    let small_draw = |number| {
        let size = 0.02 + number as f32 / 100_000.0;
        let constants = &floats([size, size, 1.0, 1.0]);
        stream([SetConstantBuffer { stage: Stage::Vertex, slot: 0, constants }, draw(TRIANGLE)])
    };
    let draws: Vec<_> = (0..DRAWS_A_STREAM).flat_map(small_draw).collect();
    let frame = vec![program.submit(&draws).fenced(1); (10_000 / DRAWS_A_STREAM) as usize];
    vm.run([program.submit(&plain_halves().0)]);
    vm.run(frame.clone());

    let began = Instant::now();
    (0..FRAMES).for_each(|_| vm.run(frame.clone()));
    [f64::from(FRAMES) / began.elapsed().as_secs_f64()]
}

fn crash(backend: &Backend) {
    signal(backend.child("renderer"), Signal::ABORT);
    wait_until("the GPU has been reset", || backend.figure("/device/gpu_resets") == 1);
}

fn rebind(backend: &Backend) {
    stdout(backend.run(&["rebind"]));
}

/// The longest wait for a frame, in milliseconds, of a context with 200 MiB of textures. It draws one frame
/// after another while its renderer is replaced.
fn pause(replace_renderer: fn(&Backend)) -> [f64; 1] {
    const SIDE: u32 = 1024;
    let (backend, mut vm) = Vm::start(OPTIONS);
    vm.run([create_context(1)]);
    for id in 1..=50 {
        vm.run([create_3d(id, SIDE, SIDE), attach_resource(1, id), clear(1, id, id).fenced(1)]);
    }
    let mut draw = || milliseconds(|| vm.run([clear(1, 1, 1).fenced(2)]));
    let time = std::thread::scope(|scope| {
        let replacement = scope.spawn(|| replace_renderer(&backend));
        let mut longest = 0f64;
        while !replacement.is_finished() {
            longest = longest.max(draw());
        }
        longest.max(draw())
    });
    vm.flip(0, 50, SIDE, SIDE);
    backend.screenshot().equals(&Picture::solid(SIDE, SIDE, 50)).unwrap();
    [time]
}

pub fn measure(report: &mut Report) {
    let [[at_crash], [at_move]] = in_turn(9, [crash, rebind], pause);
    report.figure("The pause at a crash, with 200 MiB of textures, ms", &at_crash, None);
    report.figure(
        "The pause at a move, with 200 MiB of textures, ms",
        &at_move,
        Some(Target::AtMost(500.0)),
    );
}
