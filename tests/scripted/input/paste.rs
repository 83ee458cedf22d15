//! Typing a viewer's clipboard.

use std::io::Write;

use super::{ALT, CONTROL, SHIFT, start, tap};
use crate::support::wait_until;

#[test]
fn the_clipboard_is_typed_whole_but_only_on_request() {
    let (backend, _vm, [mut keyboard, ..], mut viewer) =
        start("--type-delay 0 --keyboard-layout de");
    viewer.clipboard(b"never typed");
    let text = format!("{}\0", "€ü\r\n".repeat(3000));
    let mut packed =
        flate2::write::ZlibEncoder::new(vec![0x10, 0, 0, 1], flate2::Compression::default());
    packed.write_all(&[&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()).unwrap();
    let packed = packed.finish().unwrap();
    viewer.send(&[&[6, 0, 0, 0], &(-(packed.len() as i32)).to_be_bytes(), &packed]);
    [29, 56, 47].into_iter().for_each(|key| viewer.scancode(key, true));
    keyboard.expect_keys("+29 +56 -29 -56");
    drop(viewer);
    for _ in 0..3 {
        keyboard.0.stop();
        wait_until("the pause is noticed", || backend.status()["input"][0] != "keyboard");
        keyboard.0.start();
        keyboard.expect_keys(&"+100 +18 -18 -100 +26 -26 +28 -28 ".repeat(1000));
    }
}

#[test]
fn a_held_hotkey_pastes_once() {
    let (_backend, _vm, [mut keyboard, ..], mut viewer) = start("");
    viewer.clipboard(b"a");
    // Most viewers repeat only the press, and Guacamole the release too.
    for releases in [false, true] {
        [CONTROL, ALT].into_iter().for_each(|keysym| viewer.keysym(keysym, true));
        for _ in 0..5 {
            viewer.keysym('v'.into(), true);
            releases.then(|| viewer.keysym('v'.into(), false));
        }
        ['v'.into(), ALT, CONTROL].into_iter().for_each(|keysym| viewer.keysym(keysym, false));
        tap(&mut viewer, 'b'.into());
        let presses = keyboard.until((1, 48, 0));
        let count = |key| presses.iter().filter(|&&event| event == (1, key, 1)).count();
        assert_eq!([count(30), count(47)], [1, 0]);
    }
}

#[test]
fn pastes_that_cannot_be_typed_hold_no_memory() {
    let (backend, _vm, _devices, mut viewer) = start("");
    viewer.synchronise();
    let before = backend.process.figure("VmHWM");
    for length in [1 << 20, 64 << 10] {
        viewer.clipboard(&vec![b'a'; length]);
        for _ in 0..1000 {
            for down in [true, false] {
                [29, 56, 47].into_iter().for_each(|key| viewer.scancode(key, down));
            }
        }
        viewer.synchronise();
    }
    let growth = backend.process.figure("VmHWM") - before;
    assert!(growth < 16 << 10, "{growth} KiB");
}

#[test]
fn keys_wait_for_the_end_of_a_paste() {
    let (_backend, _vm, [mut keyboard, ..], mut viewer) = start("--paste immediate");
    viewer.keysym(CONTROL, true);
    viewer.clipboard(b"aaaa");
    keyboard.expect_keys("+29 -29 +30");
    viewer.keysym(SHIFT, true);
    tap(&mut viewer, 'B'.into());
    viewer.synchronise();
    keyboard.expect_keys("-30 +30 -30 +30 -30 +30 -30  +29 +42 +48 -48");
}

#[test]
fn escape_stops_a_paste_and_goes_no_further() {
    const ESCAPE: u32 = 0xff1b;
    let (backend, _vm, [mut keyboard, ..], mut viewer) = start("--paste immediate");
    viewer.clipboard(&[b'a'; 60_000]);
    keyboard.expect_keys("+30 -30");
    viewer.keysym(ESCAPE, true);
    let _backend = backend.ready("stopped with the Escape key");
    [ESCAPE, 'b'.into(), ESCAPE].into_iter().for_each(|keysym| tap(&mut viewer, keysym));
    assert!(keyboard.until((1, 48, 1)).iter().all(|event| event.1 == 30));
    keyboard.expect_keys("-48 +1 -1");
}
