//! `virtgpud move`, `drag`, `scroll`, `hold` and `release`.

use super::{Device, EV_ABS, EV_REL, Event, start};
use crate::support::{Backend, Process, stderr, stdout};

const LEFT: u16 = 0x110;
const RIGHT: u16 = 0x111;

fn ask(backend: &Backend, words: &str) {
    stdout(backend.run(&words.split(' ').collect::<Vec<_>>()));
}

/// The events that point at a pixel of a screen of 512x256.
fn at(x: i32, y: i32) -> [Event; 2] {
    [(EV_ABS, 0, x * 64 + 32), (EV_ABS, 1, y * 128 + 64)]
}

#[test]
fn a_drag_moves_in_steps_with_the_button_down() {
    let (backend, _vm, devices, _viewer) = start("");
    let [_, mut tablet, _] = devices.map(Device::with_room);
    ask(&backend, "drag --button RIGHT --duration 100ms 10 200 500 20");
    assert!(tablet.until((1, RIGHT, 1)).ends_with(&at(10, 200)));
    let motion = tablet.until((1, RIGHT, 0));
    let across: Vec<_> = motion.iter().filter(|event| event.1 == 0).collect();
    assert!(
        motion.ends_with(&at(500, 20)) && across.len() >= 6 && across.is_sorted(),
        "{motion:?}"
    );

    let outside = stderr(backend.run(&["drag", "1", "1", "512", "1"]), 1);
    assert!(outside.contains("512,1 is outside the screen"), "{outside}");
    let endless =
        Process::start(&mut backend.command(&["drag", "--duration", "1h", "1", "1", "9", "9"]));
    assert_eq!(tablet.until((1, LEFT, 1))[..2], at(1, 1));
    drop(endless);
    tablet.until((1, LEFT, 0));
}

#[test]
fn what_is_held_stays_down_through_other_verbs() {
    let (backend, _vm, devices, _viewer) = start("");
    let [mut keyboard, mut tablet, _] = devices.map(Device::with_room);
    stderr(backend.run(&["hold", "ctrl", "nokey"]), 1);
    for words in [
        "hold ctrl+shift --button left",
        "key ctrl+a",
        "move 7 9",
        "scroll down 2",
        "scroll Left --at 30 40",
        "release shift",
        "release",
    ] {
        ask(&backend, words);
    }
    keyboard.expect_keys("+29 +42 +30 -30 -42 -29");
    let wheel = [(EV_REL, 8, -1), (EV_REL, 8, -1)];
    let expected =
        [&[(1, LEFT, 1)][..], &at(7, 9), &wheel, &at(30, 40), &[(EV_REL, 6, -1)]].concat();
    assert_eq!(tablet.until((1, LEFT, 0)), expected);
    ask(&backend, "key ctrl+a");
    keyboard.expect_keys("+29 +30 -30 -29");
}
