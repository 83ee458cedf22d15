//! Paced capture and real damage.

use std::time::Instant;

use crate::support::Picture;
use crate::vmm::Vm;
use crate::vmm::command::*;

#[test]
fn a_page_flip_sends_only_the_pixels_that_differ() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    let mut window = vm.open_window(&[]);
    let mut picture = Picture::pattern(1920, 1080, 1);
    vm.show(0, 1, &picture);
    window.wait_for(0, &picture);

    window.pixels_received = 0;
    vm.show(0, 2, &picture);
    backend.screenshot();
    picture.paste(1000, 500, &Picture::solid(64, 64, 0xffffff));
    vm.draw(1, 0, 0, &picture);
    vm.flip(0, 1, 1920, 1080);
    window.wait_for(0, &picture);
    assert_eq!(window.pixels_received, 64 * 64);
    assert_eq!(window.scanout_messages, 1);
    assert_eq!(backend.figure("/heads/0/frames"), 2);
}

#[test]
fn nothing_is_captured_until_someone_asks() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    vm.create(1, &Picture::solid(200, 100, 0));
    vm.create(2, &Picture::solid(200, 100, 0));
    for frame in 0..50 {
        vm.draw(1 + frame % 2, 0, 0, &Picture::pattern(200, 100, frame));
        vm.flip(0, 1 + frame % 2, 200, 100);
    }
    assert_eq!(backend.figure("/device/captures"), 0);
    backend.screenshot().equals(&Picture::pattern(200, 100, 49)).unwrap();
    assert_eq!(backend.figure("/device/captures"), 1);
}

#[test]
fn frames_follow_the_refresh_rate_and_the_last_is_never_lost() {
    let (backend, mut vm) = Vm::start("--renderer 2d --refresh-rate 5");
    let mut window = vm.open_window(&[]);
    let start = Instant::now();
    vm.show(0, 1, &Picture::solid(64, 64, 0));
    for colour in 1..=500 {
        vm.update(1, 0, 0, &Picture::solid(64, 64, colour));
    }
    window.wait_for(0, &Picture::solid(64, 64, 500));
    // However long that took, the rate bounds the frames.
    let frames = backend.figure("/heads/0/frames");
    assert!(frames <= 2 + (start.elapsed().as_secs_f64() * 5.0) as u64, "{frames} frames");
}

#[test]
fn a_late_capture_shows_what_was_flushed() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    let [first, second, half_drawn] = [1, 2, 3].map(|seed| Picture::pattern(130, 70, seed));
    vm.show(0, 1, &first);
    vm.draw(1, 0, 0, &half_drawn);
    assert_eq!(backend.screenshot().equals(&first), Ok(()), "a transfer is not a flush");

    vm.update(1, 0, 0, &second);
    vm.create(2, &half_drawn);
    vm.run([set_scanout(0, 2, [0, 0, 130, 70]), unref(1)]);
    assert_eq!(backend.screenshot().equals(&second), Ok(()), "nor is SET_SCANOUT");
}
