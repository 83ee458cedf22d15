//! No check passes on a picture that the renderer has failed to bring up to date.

use std::fs;

use rustix::process::Signal;
use virtgpud_test_streams::faults;

use crate::record::record;
use crate::recovery::{check_new_context, start, wait_for_failure, wait_until_stalled};
use crate::support::{Backend, Picture, Process, signal, stderr, stdout};
use crate::vmm::Vm;
use crate::vmm::command::*;

/// The screen was green when the renderer last worked.
fn check_that_nothing_passes(backend: &Backend) {
    let green = Picture::solid(100, 80, 0x00ff00);
    fs::write(backend.path("green.png"), green.to_png()).unwrap();
    let checks = [
        "wait --match green.png --timeout 1s",
        "wait --image green.png --timeout 1s",
        "wait --stable 10ms --timeout 1s",
        "wait --text Save --timeout 1s",
        "wait --match new.png --update --timeout 1s",
        "find --image green.png",
        "find --text Save",
        "click --image green.png --timeout 1s",
        "screenshot evidence.png",
    ];
    std::thread::scope(|scope| {
        for words in checks {
            scope.spawn(move || {
                let output = backend.run(&words.split(' ').collect::<Vec<_>>());
                assert_eq!(output.status.code(), Some(1), "{words}");
                let complaint = stderr(output, 1);
                assert!(complaint.contains("stale"), "{words}: {complaint}");
            });
        }
    });
    assert!(!backend.path("new.png").exists());
    Picture::from_png(&fs::read(backend.path("evidence.png")).unwrap()).equals(&green).unwrap();
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn no_check_passes_while_the_renderer_is_stuck_nor_after_its_reset() {
    let (backend, mut vm) = start("--renderer-timeout 1h");
    // A guest that waits for its drawing flushes nothing.
    vm.offer(&submit(1, &faults::hang()).fenced(1));
    wait_until_stalled(&backend);
    check_that_nothing_passes(&backend);

    signal(backend.child("renderer"), Signal::ABORT);
    vm.take();
    wait_for_failure(&backend, 1, "crashed");
    check_that_nothing_passes(&backend);

    let mut waiting = Process::start(&mut backend.command(&["wait", "--match", "green.png"]));
    check_new_context(&backend, &mut vm, 2, 0x00ff00);
    assert!(waiting.wait().success());
}

/// Records 20 flushes behind a renderer that has been stopped, until that gets `fate`.
fn record_behind_a_stopped_renderer(fate: Signal) -> (Backend, Vm, Process) {
    let (backend, mut vm) = start("--renderer-timeout 1h");
    let recorder = record(&backend, &["--frames", "frames"]);
    signal(backend.child("renderer"), Signal::STOP);
    let flushes = backend.figure("/device/flushes");
    for colour in 1..=20 {
        vm.offer(&clear(1, 1, colour));
        vm.offer(&flush(1, [0, 0, 100, 80]));
    }
    backend.wait_for_status("/device/flushes", flushes + 20);
    recorder.signal(Signal::INT);
    signal(backend.child("renderer"), fate);
    (backend, vm, recorder)
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_recording_has_every_frame_of_a_renderer_that_was_stuck() {
    let (backend, _vm, mut recorder) = record_behind_a_stopped_renderer(Signal::CONT);
    assert!(recorder.wait().success());
    let mut files: Vec<_> =
        fs::read_dir(backend.path("frames")).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    let colour = |file| Picture::from_png(&fs::read(file).unwrap()).at(0, 0);
    assert_eq!(files.iter().map(colour).collect::<Vec<_>>(), (1..=20).collect::<Vec<_>>());
    stdout(backend.run(&["screenshot", "after.png"]));
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_recording_fails_if_the_renderer_has_lost_frames_or_still_owes_them() {
    for (fate, reason) in [(Signal::KILL, "20 of the frames"), (Signal::STOP, "the last frames")] {
        let (backend, _vm, mut recorder) = record_behind_a_stopped_renderer(fate);
        assert_eq!(recorder.wait().code(), Some(1));
        let complaint = fs::read_to_string(backend.path("record.log")).unwrap();
        assert!(complaint.contains(&format!("{reason} are missing")), "{complaint}");
    }
}
