//! While a renderer is stuck, and after it has failed, the screen and all that is not 3D go on.

use rustix::process::Signal;
use virtgpud_test_streams::faults;

use crate::input::{Device, INPUT};
use crate::rfb::Viewer;
use crate::support::{Backend, Picture, family, signal, stderr, stdout, wait_until};
use crate::vmm::command::*;
use crate::vmm::{Vm, words_of};

const WHOLE: Rect = [0, 0, 100, 80];

/// A VM with context 1, whose texture 1 is on the screen, green.
pub fn start(options: &str) -> (Backend, Vm) {
    let (backend, mut vm) = Vm::start(&format!(
        "--renderer software --no-vulkan --vnc 127.0.0.1:0 --insecure {options}"
    ));
    check_new_context(&backend, &mut vm, 1, 0x00ff00);
    (backend, vm)
}

/// Makes a context and a texture, both with `id`, and shows that.
pub fn check_new_context(backend: &Backend, vm: &mut Vm, id: u32, colour: u32) {
    vm.run([
        create_context(id),
        create_3d(id, 100, 80),
        attach_resource(id, id),
        clear(id, id, colour),
    ]);
    vm.flip(0, id, 100, 80);
    backend.screenshot().equals(&Picture::solid(100, 80, colour)).unwrap();
}

pub fn wait_for_failure(backend: &Backend, count: u64, words: &str) {
    wait_until("the failure is on record", || {
        backend.figure("/processes/renderer/failures") == count
    });
    let (status, text) = (backend.status(), stdout(backend.run(&["status"])));
    let cause = status["processes"]["renderer"]["last_failure"].as_str().unwrap();
    assert!(cause.contains(words) && text.contains(cause), "{text}");
    assert!(backend.log().contains(&format!("the renderer {cause}; a new one starts")));
    assert_eq!(backend.metric("gpu_resets_total"), count as f64);
}

pub fn wait_until_stalled(backend: &Backend) {
    wait_until("the renderer has stalled", || backend.metric("stalled_seconds") > 0.0);
}

fn check_stale(backend: &Backend, picture: &Picture) {
    let output = backend.run(&["screenshot", "-"]);
    Picture::from_png(&output.stdout).equals(picture).unwrap();
    std::fs::write(backend.path("stale.png"), &output.stdout).unwrap();
    assert!(stderr(output, 1).contains("stale"));
    let body = serde_json::json!({ "@": "stale.png" });
    assert_eq!(
        crate::api::refusal(backend, "post", "/v1/heads/0/find", &body),
        "503 stale-picture"
    );
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_crash_of_the_context_that_has_the_screen_leaves_its_last_picture() {
    let (backend, mut vm) = start(INPUT);
    let (mut viewer, mut keyboard) =
        (Viewer::connect(&backend, &[]), Device::connect(&backend, "keyboard"));
    for id in [1, 2] {
        let green = Picture::solid(100, 80, 0x00ff00);
        vm.offer(&submit(id, &faults::hang()).fenced(1));
        vm.offer(&clear(id, id, 0xbad).fenced(2));
        wait_until_stalled(&backend);
        signal(backend.child("renderer"), Signal::ABORT);
        let replies = [vm.take(), vm.take()].map(|reply| (reply.code != OK, reply.fence));
        assert_eq!(replies, [(true, Some(1)), (true, Some(2))]);
        wait_for_failure(&backend, id.into(), "crashed with signal 6");

        // The old context refuses work, and flipping to what it has lost leaves the last picture.
        let reply = vm.ask(clear(id, id, 0xbad).fenced(3));
        assert_eq!((reply.code, reply.fence), (BAD_CONTEXT, Some(3)));
        vm.flip(0, id, 100, 80);
        check_stale(&backend, &green);
        viewer.wait_for(&green);
        viewer.scancode(30, true);
        viewer.scancode(30, false);
        keyboard.expect_keys("+30 -30");

        check_new_context(&backend, &mut vm, 10 + id, 0x0000ff);
        viewer.wait_for(&Picture::solid(100, 80, 0x0000ff));
        vm.run([detach_resource(id, id), destroy_context(id)]);
        check_new_context(&backend, &mut vm, 1 + id, 0x00ff00);
    }
    assert!(backend.run(&["screenshot", "-"]).stderr.is_empty());
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn resources_come_back_from_their_backing_or_empty() {
    let (backend, mut vm) = start("");
    let mut picture = Picture::pattern(100, 80, 1);
    vm.show(0, 2, &picture);
    vm.create(3, &Picture::cursor());
    vm.run([attach_resource(1, 2), attach_resource(1, 3), clear(1, 1, 0xffffff)]);
    signal(backend.child("renderer"), Signal::KILL);
    wait_for_failure(&backend, 1, "was killed");

    let patch = Picture::pattern(30, 20, 2);
    vm.update(2, 7, 9, &patch);
    picture.paste(7, 9, &patch);
    vm.run([flush(2, WHOLE)]);
    vm.cursor(update_cursor(0, 3, 4, 3, 0, 0));
    backend
        .try_screenshot(&["--cursor"])
        .unwrap()
        .equals(&picture.with_cursor(&Picture::cursor(), 3, 4))
        .unwrap();

    vm.run([create_context(2), attach_resource(2, 1), attach_resource(2, 2), submit(2, &[])]);
    vm.flip(0, 1, 100, 80);
    backend.screenshot().equals(&Picture::solid(100, 80, 0)).unwrap();
    vm.create(4, &Picture::solid(100, 80, 0));
    vm.run([attach_resource(2, 4), copy(2, 2, 4, 100, 80)]);
    vm.flip(0, 4, 100, 80);
    backend.screenshot().equals(&picture).unwrap();
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn during_a_hang_all_else_is_served() {
    let (backend, mut vm) = start(&format!("{INPUT} --renderer-timeout 1h"));
    let (mut viewer, mut keyboard) =
        (Viewer::connect(&backend, &[]), Device::connect(&backend, "keyboard"));
    let (green, hung) = (Picture::solid(100, 80, 0x00ff00), backend.child("renderer"));
    vm.offer(&submit(1, &faults::hang()));
    vm.offer(&clear(1, 1, 0xbad));
    vm.run([flush(1, WHOLE)]);
    check_stale(&backend, &green);
    viewer.wait_for(&green);
    wait_until("status says so", || stdout(backend.run(&["status"])).contains("STUCK"));
    assert!(backend.metric("stalled_seconds") > 5.0);

    viewer.scancode(30, true);
    keyboard.expect_keys("+30");
    let picture = Picture::pattern(100, 80, 1);
    vm.show(0, 2, &picture);
    vm.create(3, &Picture::cursor());
    assert_eq!(vm.ask(transfer_2d(3, [0, 0, 64, 64], 0).fenced(1)).fence, Some(1));
    vm.cursor(update_cursor(0, 3, 4, 3, 0, 0));
    viewer.wait_for(&picture.with_cursor(&Picture::cursor(), 3, 4));
    assert!(backend.run(&["screenshot", "-"]).stderr.is_empty());
    assert_eq!(words_of(&vm.vmm.read_config(8, 4)), [1]);

    vm.vmm.reset();
    check_new_context(&backend, &mut vm, 1, 0x0000ff);
    assert!(!family(backend.process.0.id()).contains(&hung));
    assert!(!stdout(backend.run(&["status"])).contains("STUCK"));
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_hang_ends_at_the_deadline() {
    let (backend, mut vm) = start("--renderer-timeout 4s");
    // The first never returns, and the second returns but its fence never passes.
    for (id, stream) in [(1, faults::hang()), (2, faults::stall(2))] {
        assert_eq!(vm.ask(submit(id, &stream).fenced(7)).fence, Some(7));
        wait_for_failure(&backend, id.into(), "made no progress for 4s");
        check_new_context(&backend, &mut vm, 1 + id, id);
    }
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_crash_leaves_a_recent_picture_of_a_guest_that_nobody_watched() {
    let (backend, mut vm) = start("");
    vm.run([create_3d(2, 100, 80), attach_resource(1, 2)]);
    for frame in 0..10 {
        vm.run([clear(1, 2 - frame % 2, 0x100 + frame)]);
        vm.flip(0, 2 - frame % 2, 100, 80);
    }
    let flipping = backend.figure("/device/captures");
    vm.run([clear(1, 2, 0x445566)]);
    vm.flip(0, 2, 100, 80);
    wait_until("it has been captured", || backend.figure("/device/captures") > flipping);
    vm.run([submit(1, &[]).fenced(1)]);
    signal(backend.child("renderer"), Signal::KILL);
    wait_for_failure(&backend, 1, "was killed");
    let output = backend.run(&["screenshot", "-"]);
    assert!([0x445566, 0x109].contains(&Picture::from_png(&output.stdout).at(0, 0)));
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_crash_loop_backs_off() {
    let (backend, mut vm) = start("");
    for id in 2..7 {
        vm.run([create_context(id), submit(id, &[]).fenced(1)]);
        signal(backend.child("renderer"), Signal::ABORT);
        wait_for_failure(&backend, u64::from(id) - 1, "crashed");
    }
    check_new_context(&backend, &mut vm, 9, 0x0000ff);
    let log = backend.log();
    let pauses: Vec<_> = log
        .lines()
        .filter_map(|line| line.split_once("a new one starts "))
        .map(|it| it.1)
        .collect();
    assert_eq!(pauses, ["now", "in 50ms", "in 100ms", "in 200ms", "in 400ms"]);
}
