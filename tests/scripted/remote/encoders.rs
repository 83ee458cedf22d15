//! The optional encoder's program: its choice, its pictures, and OpenH264 taking over from it.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::decoders::{check_lossy, while_playing};
use super::serve;
use crate::record::{record, wait_for_frames};
use crate::support::{
    Backend, Browser, Engine, Picture, Video, ensure, eventually, signal, stdout, wait_until,
};
use crate::vmm::Vm;

/// Fails unless the program has been built beside ours, as `scripts/test` does.
fn serve_with(encoder: &str, picture: &Picture) -> (Backend, Vm) {
    let (backend, vm) = serve(picture, &format!("--video-encoder {encoder}"));
    backend.wait_for_status("/video_encoder/name", encoder);
    (backend, vm)
}

/// Saturated colours and greys, which a wrong matrix, range or order of planes would shift.
const BARS: [u32; 8] =
    [0xff0000, 0x00ff00, 0x0000ff, 0xffff00, 0x00ffff, 0xffffff, 0x202020, 0xc08040];
const BAR_WIDTH: u32 = 64;

/// The bars, between two strips that differ in each frame.
fn bars(frame: u32) -> Picture {
    let waves = Picture::waves(512, 160, frame);
    Picture::draw(512, 160, |x, y| {
        if (72..88).contains(&y) { BARS[(x / BAR_WIDTH) as usize] } else { waves.at(x, y) }
    })
}

#[track_caller]
fn assert_bars(seen: &Picture) {
    let middles = Picture::draw(8, 1, |bar, _| seen.at(bar * BAR_WIDTH + BAR_WIDTH / 2, 80));
    middles.is_near(&Picture::draw(8, 1, |bar, _| BARS[bar as usize]), 8).unwrap();
}

fn check_colours_in(engine: Engine) {
    for encoder in ["x264", "openh264"] {
        let (backend, mut vm) = serve_with(encoder, &bars(0));
        let mut browser = Browser::headless(engine).visit(&backend.url());
        let frames = Vec::from_iter((0..16).map(bars));
        while_playing(&mut vm, (0, 0), &frames, || {
            wait_until("it is a video", || backend.figure("/viewers/0/h264_rects") >= 20);
            let is_lossy = |seen: &Picture| !frames.contains(seen);
            let seen =
                eventually(|| Some(browser.canvas()).filter(is_lossy).ok_or("it is exact".into()));
            assert_bars(&seen);
        });
        browser.wait_for(&backend.screenshot());
        assert_eq!(backend.figure("/viewers/0/id"), 1, "it has reconnected");
        assert!(!backend.log().contains("OpenH264 takes"));
    }
}

#[test]
fn colours_are_right_in_chromium() {
    check_colours_in(Engine::Chromium);
}

#[test]
fn colours_are_right_in_firefox() {
    check_colours_in(Engine::Firefox);
}

#[test]
fn colours_are_right_in_a_recording_which_has_the_chosen_encoder() {
    for encoder in ["x264", "openh264"] {
        let (backend, _vm) = serve_with(encoder, &bars(0));
        stdout(backend.run(&["record", "--duration=0.1s", "--size=512x160", "out.mp4"]));
        assert_bars(&Video::read(&backend.path("out.mp4")).frames[0].1);
        let file = fs::read(backend.path("out.mp4")).unwrap();
        // x264 signs its first frame.
        assert_eq!(file.windows(4).any(|bytes| bytes == b"x264"), encoder == "x264");
    }
}

#[test]
fn a_viewer_keeps_its_video_when_the_encoder_hangs_or_dies() {
    for (fault, cause) in [(Signal::STOP, "has stopped answering"), (Signal::KILL, "was killed")] {
        let (backend, mut vm) = serve_with("x264", &Picture::solid(640, 520, 0));
        let encoder = backend.child("encoder");
        let mut browser = Browser::open(&backend.url());
        let mut has_struck = false;
        check_lossy(&backend, &mut vm, "h264_rects", || {
            let videos = || backend.figure("/viewers/0/h264_rects");
            if videos() > 0 && !std::mem::replace(&mut has_struck, true) {
                signal(encoder, fault);
                backend.wait_for_status("/video_encoder/name", "openh264");
                let before = videos();
                wait_until("the video goes on", || videos() > before + 10);
            }
            browser.canvas()
        });
        assert_eq!(backend.figure("/viewers/0/id"), 1, "it has reconnected");
        let status = backend.status();
        assert_eq!(status["video_encoder"]["reason"], format!("x264 {cause}"));
        assert_eq!(
            status["processes"]["encoder"],
            json!({ "pid": null, "failures": 1, "last_failure": cause })
        );
        wait_until("it has been ended", || !Path::new(&format!("/proc/{encoder}")).exists());
        browser.assert_no_errors();
    }
}

#[test]
fn a_recording_plays_across_the_death_of_its_encoder() {
    let [before, after] = [0, 30].map(|frame| Picture::waves(320, 200, frame));
    let (backend, mut vm) = serve_with("x264", &before);
    let mut recorder = record(&backend, &["--size=320x200", "out.mp4"]);
    wait_for_frames(&backend, 2);
    signal(backend.child("encoder"), Signal::KILL);
    backend.wait_for_status("/video_encoder/name", "openh264");
    vm.update(1, 0, 0, &after);
    wait_for_frames(&backend, 3);
    recorder.signal(Signal::INT);
    assert!(recorder.wait().success());
    let video = Video::read(&backend.path("out.mp4"));
    assert!(video.time_of(&before) < video.time_of(&after));

    for engine in [Engine::Chromium, Engine::Firefox] {
        let mut browser = Browser::headless(engine);
        let file = json!(fs::read(backend.path("out.mp4")).unwrap());
        browser.evaluate(&format!(
            "(async () => {{
               const video = Object.assign(document.createElement('video'), {{ muted: true }});
               video.src = URL.createObjectURL(new Blob([new Uint8Array({file})], {{ type: 'video/mp4' }}));
               const ended = new Promise((resolve, reject) => Object.assign(video, {{ onended: resolve, onerror: reject }}));
               await Promise.all([video.play(), ended]);
               const canvas = Object.assign(document.createElement('canvas'), {{ width: 320, height: 200 }});
               canvas.getContext('2d').drawImage(video, 0, 0);
               document.body.append(canvas);
             }})()"
        ));
        let psnr = browser.canvas().psnr(&after);
        assert!(psnr > 30.0, "{psnr} dB");
    }
}

#[test]
fn a_backend_without_viewers_starts_the_encoder_for_its_first_video() {
    let backend = Backend::start("--renderer 2d --resolution 320x200");
    assert_eq!(backend.status()["video_encoder"], json!(null));
    assert_eq!(backend.status()["processes"]["encoder"]["pid"], json!(null));
    stdout(backend.run(&["record", "--duration=0.1s", "out.mp4"]));
    assert!(stdout(backend.run(&["status"])).contains("\nencoder    x264\n"));
}

#[test]
fn a_new_console_gets_a_new_encoder_and_the_old_one_ends() {
    let (backend, _vm) = serve_with("x264", &bars(0));
    let old = backend.child("encoder");
    signal(backend.child("console"), Signal::KILL);
    wait_until("it has been ended", || !Path::new(&format!("/proc/{old}")).exists());
    eventually(|| {
        ensure(backend.status()["processes"]["encoder"]["pid"].is_u64(), || "none runs".into())
    });
}

#[test]
fn openh264_records_where_the_program_is_missing_broken_or_not_for_this_vm() {
    for (program, options, reason) in [
        (None, "", "the others need virtgpud-encoder, which is not installed"),
        (Some("/bin/false"), "", "x264 does not work: virtgpud-encoder exited with status 1"),
        (
            Some("/bin/false"),
            "--video-encoder=nvenc",
            "nvenc needs a VM that renders with NVIDIA's driver",
        ),
    ] {
        let installed = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let ours = installed.path().join("virtgpud");
        fs::hard_link(env!("CARGO_BIN_EXE_virtgpud"), &ours).unwrap();
        if let Some(program) = program {
            std::os::unix::fs::symlink(program, installed.path().join("virtgpud-encoder")).unwrap();
        }
        let words = format!(
            "--no-config --socket-path=gpu.sock --control=control.sock --renderer=2d --unlisted {options}"
        );
        let mut command = Command::new(ours);
        let backend =
            Backend::spawn(command.args(words.split_whitespace()), tempfile::tempdir().unwrap());
        let backend = backend.ready("waiting for a VMM");
        stdout(backend.run(&["record", "--duration=0.1s", "out.mp4"]));
        assert!(!Video::read(&backend.path("out.mp4")).frames.is_empty());
        assert_eq!(
            backend.status()["video_encoder"],
            json!({ "name": "openh264", "reason": reason })
        );
    }
}
