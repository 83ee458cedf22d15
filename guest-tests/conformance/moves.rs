//! piglit's sample, with a move to a new renderer in the middle of each test.

use super::{PIGLIT, boot, tests_in};
use crate::harness::{Guest, HEADLESS};
use crate::support::{Backend, artifact, stdout};

const INTERRUPT: &str = "LD_PRELOAD=/run/virtgpud/interrupt.so";
/// The tests that fail with a move in their middle, each for one of the losses that docs/gpus.md lists.
const SPOILT_BY_A_MOVE: &str = include_str!("piglit-spoilt-by-a-move.txt");

/// Runs a test that has this many `draws`, and moves the VM after half of them. Returns what the test has
/// printed, and whether there was a move.
fn run_with_move(guest: &mut Guest, test: &str, draws: u32) -> (String, bool) {
    let variables = format!("{INTERRUPT} INTERRUPT_AFTER={}", draws.div_ceil(2));
    let command = PIGLIT.command(test, &variables);
    guest.run(&format!("(({command} >/run/output; echo ended >/run/paused) &)"));
    let is_paused = !guest.run("cat /run/paused").contains("ended");
    if is_paused {
        stdout(guest.backend.run(&["rebind"]));
        guest.run(": >/run/resume; cat /run/paused");
    }
    (guest.run("cat /run/output"), is_paused)
}

#[test]
#[ignore = "long; run scripts/test conformance"]
fn piglit_with_a_move_in_the_middle_of_each_test() {
    let mut guest = boot(Backend::start("--renderer software --no-vulkan"), HEADLESS.config);
    guest.run("mkfifo /run/paused /run/resume");
    let (mut passed, mut moves, mut spoilt) = (0, 0, Vec::new());
    for test in PIGLIT.tests() {
        let undisturbed =
            guest.run(&format!("echo 0 >/run/draws; {}", PIGLIT.command(test, INTERRUPT)));
        if !undisturbed.contains(PIGLIT.success) {
            continue;
        }
        let draws = guest.run("cat /run/draws").parse().unwrap();
        let (output, has_moved) = run_with_move(&mut guest, test, draws);
        passed += 1;
        moves += usize::from(has_moved);
        if !output.contains(PIGLIT.success) {
            spoilt.push((test, output));
        }
    }
    std::fs::write(artifact(".txt"), format!("{spoilt:#?}")).unwrap();
    println!(
        "{passed} tests pass undisturbed; {moves} of them had a move, which spoilt {}",
        spoilt.len()
    );
    assert!(moves > 250 && guest.backend.figure("/device/gpu_resets") == 0);
    let spoilt: Vec<_> = spoilt.into_iter().map(|(test, _)| test).collect();
    assert_eq!(spoilt, tests_in(SPOILT_BY_A_MOVE).collect::<Vec<_>>());
}
