//! `virtgpud record`

use std::fs::{self, File};
use std::time::Instant;

use rustix::process::Signal;

use crate::support::{
    Backend, Picture, Process, Video, family, signal, stderr, stdout, wait_until,
};
use crate::vmm::Vm;
use crate::vmm::command::*;

fn start() -> (Backend, Vm) {
    let (backend, mut vm) = Vm::start("--renderer 2d --resolution 320x200");
    vm.show(0, 1, &Picture::waves(320, 200, 0));
    (backend, vm)
}

/// Returns once it is recording.
pub fn record(backend: &Backend, arguments: &[&str]) -> Process {
    let log = backend.path("record.log");
    let recorder = Process::start(
        backend.command(&["record"]).args(arguments).stderr(File::create(&log).unwrap()),
    );
    wait_until("it records", || fs::read_to_string(&log).unwrap().contains("recording to"));
    recorder
}

/// Waits until `count` more frames are in the file.
pub fn wait_for_frames(backend: &Backend, count: usize) {
    let frames = || {
        let file = fs::read(backend.path("out.mp4")).unwrap_or_default();
        file.windows(4).filter(|name| name == b"moof").count()
    };
    let goal = frames() + count;
    wait_until("more frames are written", || frames() >= goal);
}

#[test]
#[cfg_attr(not(feature = "h264"), ignore = "built without H.264")]
fn a_video_has_true_timing_across_mode_changes() {
    let (backend, mut vm) = start();
    let launched = Instant::now();
    let mut recorder = record(&backend, &["--cursor", "out.mp4"]);
    let recording = Instant::now();
    wait_for_frames(&backend, 2);

    let (small, mut centred) = (Picture::waves(160, 100, 20), Picture::solid(320, 200, 0));
    centred.paste(80, 50, &small);
    let earliest = recording.elapsed().as_secs_f64();
    vm.show(0, 2, &small);
    wait_for_frames(&backend, 3);
    let latest = launched.elapsed().as_secs_f64();

    let last = Picture::waves(320, 200, 40);
    vm.show(0, 3, &Picture::draw(640, 400, |x, y| last.at(x / 2, y / 2)));
    wait_for_frames(&backend, 3);
    vm.flip(0, 1, 320, 200);
    vm.create(4, &Picture::solid(64, 64, 0xffff_ffff));
    vm.cursor(update_cursor(0, 32, 16, 4, 0, 0));
    let shortest = recording.elapsed().as_secs_f64();
    recorder.signal(Signal::INT);
    assert!(recorder.wait().success());
    let longest = launched.elapsed().as_secs_f64();

    let video = Video::read(&backend.path("out.mp4"));
    assert_eq!(video.time_of(&Picture::waves(320, 200, 0)), 0.0);
    assert!((earliest..latest).contains(&video.time_of(&centred)));
    assert!(video.time_of(&last) > video.time_of(&centred));
    assert!(
        video.frames.last().unwrap().1.psnr(&backend.try_screenshot(&["--cursor"]).unwrap()) > 30.0
    );
    assert!((shortest..longest).contains(&video.duration), "{} s", video.duration);
}

#[test]
#[cfg_attr(not(feature = "h264"), ignore = "built without H.264")]
fn a_duration_is_kept_even_with_odd_sizes_and_no_picture() {
    let backend = Backend::start("--renderer 2d --resolution 1365x767");
    stdout(backend.run(&["record", "--duration", "1.25s", "out.mp4"]));
    let video = Video::read(&backend.path("out.mp4"));
    assert!((1.25..1.26).contains(&video.duration), "{} s", video.duration);
    video.frames[0].1.is_near(&Picture::solid(1366, 768, 0), 2).unwrap();
}

#[test]
#[cfg_attr(not(feature = "h264"), ignore = "built without H.264")]
fn a_video_plays_after_either_side_is_killed() {
    for kills_backend in [false, true] {
        let (backend, mut vm) = start();
        let mut recorder = record(&backend, &["out.mp4"]);
        let recording = Instant::now();
        wait_for_frames(&backend, 1);
        vm.update(1, 0, 0, &Picture::waves(320, 200, 30));
        let changed = recording.elapsed().as_secs_f64();
        wait_for_frames(&backend, 3);
        if kills_backend { &backend.process } else { &recorder }.signal(Signal::KILL);
        assert_eq!(recorder.wait().code(), kills_backend.then_some(1));
        let video = Video::read(&backend.path("out.mp4"));
        assert!(
            video.duration >= video.time_of(&Picture::waves(320, 200, 30)).max(changed) + 0.45,
            "{} s",
            video.duration
        );
    }
}

#[test]
#[cfg_attr(not(feature = "h264"), ignore = "built without H.264")]
fn a_full_disk_leaves_a_whole_video() {
    let (backend, mut vm) = start();
    let mut command = backend.command_on_full_disk(80, &["record", "out.mp4"]);
    let mut recorder =
        Process::start(command.stderr(File::create(backend.path("record.log")).unwrap()));
    (0..)
        .take_while(|_| recorder.is_running())
        .for_each(|frame| vm.update(1, 0, 0, &Picture::waves(320, 200, frame)));
    assert_eq!(recorder.wait().code(), Some(1));
    assert!(
        fs::read_to_string(backend.path("record.log")).unwrap().contains("cannot write out.mp4")
    );
    assert!(Video::read(&backend.path("out.mp4")).frames.len() > 2);
}

#[test]
fn every_flush_becomes_a_png_even_if_the_guest_must_wait() {
    let (backend, mut vm) = start();
    let mut recorder = record(&backend, &["--frames", "a folder"]);
    // These hardly compress, so the backend's buffers are full long before the last.
    let noise = |number: u32| {
        Picture::draw(320, 200, |x, y| {
            (x * 7919 + y * 104_729 + number / 2).wrapping_pow(3).wrapping_mul(0x9e37_79b1) >> 8
        })
    };
    recorder.signal(Signal::STOP);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..100).for_each(|number| vm.update(1, 0, 0, &noise(number))));
        wait_until("the buffers fill", || backend.figure("/device/flushes") > 12);
        assert!(backend.figure("/device/flushes") < 100);
        recorder.signal(Signal::CONT);
    });
    recorder.signal(Signal::TERM);
    assert!(recorder.wait().success());
    assert_eq!(backend.path("a folder").read_dir().unwrap().count(), 100);
    for number in 0..100 {
        let file = fs::read(backend.path(format!("a folder/{:06}.png", number + 1))).unwrap();
        assert_eq!(Picture::from_png(&file).equals(&noise(number)), Ok(()), "frame {number}");
    }
    assert!(
        stderr(backend.run(&["record", "--frames", "a folder"]), 1)
            .contains("already holds frames")
    );
    vm.run((0..100).map(|_| flush(1, [0, 0, 320, 200])));
}

#[test]
fn a_hung_console_is_replaced_and_holds_neither_the_guest_nor_a_recording() {
    let (backend, mut vm) = start();
    let mut recorder = record(&backend, &["--frames", "frames"]);
    let hung = backend.child("console");
    signal(hung, Signal::STOP);
    recorder.signal(Signal::TERM);
    (1..=20).for_each(|seed| vm.update(1, 0, 0, &Picture::waves(320, 200, seed)));
    assert_eq!(recorder.wait().code(), Some(1));
    backend.screenshot().equals(&Picture::waves(320, 200, 20)).unwrap();
    assert_ne!(backend.child("console"), hung);
    assert!(backend.log().contains("the console failed: it has not answered for 10s"));
}

#[test]
fn a_second_signal_ends_a_recording_at_once() {
    let (backend, _vm) = start();
    let mut recorder = record(&backend, &["--frames", "frames"]);
    // Nothing replaces the console then.
    family(backend.process.0.id()).into_iter().for_each(|pid| signal(pid, Signal::STOP));
    wait_until("it has ended", || {
        recorder.signal(Signal::TERM);
        !recorder.is_running()
    });
    let complaint = fs::read_to_string(backend.path("record.log")).unwrap();
    assert!(!recorder.wait().success() && !complaint.contains("has not ended"), "{complaint}");
    family(backend.process.0.id()).into_iter().for_each(|pid| signal(pid, Signal::CONT));
}
