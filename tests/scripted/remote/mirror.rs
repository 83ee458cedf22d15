//! Reading back only the tiles that have changed, and a video's as YUV. Mesa's software device stands in for a GPU.

use rustix::process::Signal;

use super::decoders::{check_lossy, while_playing};
use crate::support::{Backend, Browser, Picture, ensure, eventually, signal, wait_until};
use crate::vmm::Vm;
use crate::vmm::command::{attach_resource, create_context, flush, set_scanout, submit};

const TILE_BYTES: u64 = 64 * 64 * 4;

fn start() -> (Backend, Vm) {
    let (backend, mut vm) =
        Vm::start("--renderer software-egl-device --no-vulkan --web 127.0.0.1:0");
    assert!(!backend.log().contains("read back whole"));
    vm.run([create_context(1)]);
    (backend, vm)
}

/// Makes a resource that holds `picture`, and has the renderer take it.
fn create_in_renderer(vm: &mut Vm, resource: u32, picture: &Picture) {
    const VIRGL_CCMD_NOP: u32 = 0;
    vm.create(resource, picture);
    vm.run([attach_resource(1, resource), submit(1, &[VIRGL_CCMD_NOP])]);
}

/// Starts a backend whose page shows a video of 640x512, and returns that video's frames too.
fn start_watched() -> (Backend, Vm, Browser, Vec<Picture>) {
    let frames = Vec::from_iter((0..16).map(|frame| Picture::waves(640, 512, frame)));
    let (backend, mut vm) = start();
    create_in_renderer(&mut vm, 1, &frames[0]);
    vm.flip(0, 1, 640, 512);
    let browser = Browser::open(&backend.url());
    (backend, vm, browser, frames)
}

/// Waits until ten captures in a row take the bytes of YUV, which are three eighths of the pixels'.
#[track_caller]
fn wait_for_yuv(backend: &Backend) {
    let figures = || {
        ["captures", "readback_bytes"]
            .map(|name| backend.status()["device"][name].as_f64().unwrap())
    };
    eventually(|| {
        let before = figures();
        wait_until("ten more captures", || figures()[0] >= before[0] + 10.0);
        let after = figures();
        let share = (after[1] - before[1]) / (after[0] - before[0]) / (640.0 * 512.0 * 4.0);
        ensure((0.3..0.45).contains(&share), || {
            format!("a capture takes {share} of the pixels' bytes")
        })
    });
}

#[test]
fn a_flip_reads_back_only_the_tiles_that_differ() {
    let (backend, mut vm) = start();
    let mut picture = Picture::test_card(701, 333);
    let shown = [30, 7, 650, 300];
    let show = |vm: &mut Vm, resource, picture: &Picture| {
        let before = backend.figure("/device/readback_bytes");
        vm.run([set_scanout(0, resource, shown), flush(resource, shown)]);
        backend.screenshot().equals(&picture.crop(shown)).unwrap();
        (backend.figure("/device/readback_bytes") - before) / TILE_BYTES
    };
    for resource in [1, 2] {
        create_in_renderer(&mut vm, resource, &picture);
    }
    assert_eq!(show(&mut vm, 1, &picture), 11 * 5);
    assert_eq!(show(&mut vm, 2, &picture), 0);
    // One pixel, a patch across the corner of four tiles, and the last pixel.
    for (resource, (x, y, side), tiles) in
        [(1, (100, 100, 1), 1), (2, (90, 68, 8), 4), (1, (679, 306, 1), 1)]
    {
        picture.paste(x, y, &Picture::solid(side, side, 0x123456 + side));
        vm.draw(resource, 0, 0, &picture);
        assert_eq!(show(&mut vm, resource, &picture), tiles);
    }

    // A picture from outside the renderer comes in between.
    vm.create(3, &Picture::solid(701, 333, 0));
    show(&mut vm, 3, &Picture::solid(701, 333, 0));
    assert_eq!(show(&mut vm, 1, &picture), 11 * 5);

    let patch = Picture::pattern(70, 9, 2);
    picture.paste(200, 130, &patch);
    vm.update(1, 200, 130, &patch);
    backend.screenshot().equals(&picture.crop(shown)).unwrap();
}

#[test]
fn a_video_comes_back_as_yuv_while_screenshots_and_its_last_frame_are_exact() {
    let (backend, mut vm, mut browser, frames) = start_watched();
    while_playing(&mut vm, (0, 0), &frames, || {
        wait_for_yuv(&backend);
        let seen = browser.canvas();
        let psnr = frames.iter().map(|frame| seen.psnr(frame)).fold(0.0, f64::max);
        assert!(psnr > 33.0, "{psnr} dB");
        for _ in 0..5 {
            assert!(frames.contains(&backend.screenshot()), "a screenshot is not exact");
        }
        wait_for_yuv(&backend);
    });
    // No screenshot may help it along.
    vm.update(1, 0, 0, &frames[3]);
    browser.wait_for(&frames[3]);
}

#[test]
fn what_lies_around_a_video_at_an_odd_place_stays_exact() {
    let (backend, mut vm, mut browser, _) = start_watched();
    check_lossy(&backend, &mut vm, "h264_rects", || browser.canvas());
}

#[test]
fn a_recording_of_frames_is_exact_beside_a_video() {
    let (backend, mut vm, _browser, frames) = start_watched();
    while_playing(&mut vm, (0, 0), &frames, || {
        wait_for_yuv(&backend);
        crate::support::stdout(backend.run(&["record", "--duration=0.5s", "--frames", "frames"]));
    });
    let files = Vec::from_iter(std::fs::read_dir(backend.path("frames")).unwrap().flatten());
    assert!(!files.is_empty());
    for file in files {
        assert!(
            frames.contains(&Picture::from_png(&std::fs::read(file.path()).unwrap())),
            "{file:?}"
        );
    }
}

#[test]
fn the_picture_ends_exact_though_the_renderer_crashes_with_its_mirror() {
    let (backend, mut vm, mut browser, frames) = start_watched();
    let renderer = backend.child("renderer");
    while_playing(&mut vm, (0, 0), &frames, || wait_for_yuv(&backend));
    vm.update(1, 0, 0, &frames[3]);
    signal(renderer, Signal::ABORT);
    browser.wait_for(&frames[3]);
    backend.wait_for_status("/device/gpu_resets", 1);
    while_playing(&mut vm, (0, 0), &frames, || wait_for_yuv(&backend));
}
