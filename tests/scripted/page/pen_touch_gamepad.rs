//! The pen, the touchscreen and the gamepad.

use std::collections::BTreeMap;

use rustix::process::Signal;

use super::{LEFT, start};
use crate::input::{Device, EV_ABS, Event};
use crate::support::{Backend, Browser, Engine, signal};

const EV_KEY: u16 = 1;
const PRESSURE: u16 = 0x18;
const TOOL_PEN: u16 = 0x140;
const TOOL_RUBBER: u16 = 0x141;
const TOUCH: u16 = 0x14a;
const STYLUS: u16 = 0x14b;
const SLOT: u16 = 0x2f;
const FINGER_X: u16 = 0x35;
const TRACKING_ID: u16 = 0x39;

in_both_browsers!(a_gamepad_has_the_codes_of_an_xbox_controller);

fn connect(backend: &Backend, name: &str) -> Device {
    Device::connect(backend, name).with_room()
}

/// The last value of each axis among `events`.
fn axes(events: &[Event]) -> BTreeMap<u16, i32> {
    events.iter().filter(|event| event.0 == EV_ABS).map(|&(_, axis, value)| (axis, value)).collect()
}

#[test]
fn a_pen_hovers_presses_tilts_and_erases() {
    let (backend, _vm, [_, mut tablet, _]) = start("--pen-socket pen");
    let mut pen = connect(&backend, "pen");
    let mut browser = Browser::open(&backend.url());
    browser.run("await tools.pen('Moved', [100, 50])");
    let hovering = axes(&pen.until((EV_KEY, TOOL_PEN, 1)));
    assert_eq!([hovering[&0] / 64, hovering[&1] / 128, hovering[&PRESSURE]], [100, 50, 0]);

    browser.run("await tools.pen('Pressed', [100, 50], { force: 0.25, tiltX: -30, tiltY: 45 })");
    let pressed = axes(&pen.until((EV_KEY, TOUCH, 1)));
    assert_eq!(pressed, [(PRESSURE, 2048), (0x1a, -30), (0x1b, 45)].into());
    browser.run("await tools.pen('Moved', [100.25, 50], { force: 1, buttons: 3 })");
    let moved = axes(&pen.until((EV_KEY, STYLUS, 1)));
    assert!(moved[&PRESSURE] == 8191 && (moved[&0] - hovering[&0]).abs_diff(16) <= 1, "{moved:?}");
    browser.run("await tools.pen('Released', [100, 50])");
    assert_eq!(axes(&pen.until((EV_KEY, TOUCH, 0)))[&PRESSURE], 0);

    // Chromium's own pen cannot be turned round.
    browser.run(
        "const [clientX, clientY] = await tools.at(200, 100);
         await page.dispatchEvent('canvas', 'pointermove', { pointerType: 'pen', buttons: 32, pressure: 0.5, clientX, clientY })",
    );
    pen.until((EV_KEY, TOOL_PEN, 0));
    assert_eq!(axes(&pen.until((EV_KEY, TOOL_RUBBER, 1))).get(&PRESSURE), None);
    assert_eq!(pen.until((EV_KEY, TOUCH, 1)), [(EV_ABS, PRESSURE, 4096)]);
    assert!(tablet.is_quiet());
    browser.save_page("pen");

    browser.click("#pen");
    pen.until((EV_KEY, TOOL_RUBBER, 0));
    browser.run("for (const type of ['Pressed', 'Released']) await tools.pen(type, [30, 40], { clickCount: 1 })");
    assert_eq!(tablet.click_at(LEFT), (30, 40));
    browser.assert_no_errors();
}

/// Where each finger has been across the screen, by its tracking id.
fn tracks(events: &[Event]) -> BTreeMap<i32, Vec<i32>> {
    let (mut tracks, mut ids, mut slot) = (BTreeMap::<_, Vec<_>>::new(), [-1; 10], 0);
    for &(_, code, value) in events {
        match code {
            SLOT => slot = value as usize,
            TRACKING_ID => ids[slot] = value,
            FINGER_X => tracks.entry(ids[slot]).or_default().push(value / 64),
            _ => {}
        }
    }
    assert_eq!(ids, [-1; 10], "a finger stays down");
    tracks
}

#[test]
fn multi_touch_is_a_mode_and_no_finger_outlives_its_console() {
    let (backend, _vm, [_, mut tablet, _]) = start("--touchscreen-socket touchscreen");
    let mut touchscreen = connect(&backend, "touchscreen");
    let mut browser = Browser::phone().visit(&backend.url());
    browser.run("await tools.touch([await tools.at(100, 50)])");
    assert_eq!(tablet.click_at(LEFT), (100, 50));
    assert!(touchscreen.is_quiet());

    browser.click("#more");
    browser.check_fit("menu");
    browser.click("#touch");
    browser.run(
        "const at = (list) => Promise.all(list.map((x) => tools.at(x, 100)));
         await tools.touch(await at([200, 250, 300]), await at([40, 252, 460]))",
    );
    let tracks = tracks(&touchscreen.until((EV_KEY, TOUCH, 0)));
    let ends: Vec<_> = tracks.values().map(|track| [track[0], track[track.len() - 1]]).collect();
    assert_eq!(ends, [[200, 40], [250, 252], [300, 460]]);
    assert!(std::iter::from_fn(|| tablet.poll()).all(|event| event == (0, 0, 0)));

    browser.run("tools.touch([await tools.at(20, 20)], null, () => new Promise(() => {}))");
    touchscreen.until((EV_ABS, TRACKING_ID, 3));
    signal(backend.child("console"), Signal::KILL);
    assert!(touchscreen.until((EV_KEY, TOUCH, 0)).contains(&(EV_ABS, TRACKING_ID, -1)));
}

fn a_gamepad_has_the_codes_of_an_xbox_controller(engine: Engine) {
    let (backend, _vm, _) = start("--gamepad-socket gamepad");
    let mut gamepad = connect(&backend, "gamepad");
    let mut browser = Browser::headless(engine).visit(&backend.url());
    browser.plug_gamepad_in();
    browser.evaluate(
        "pad.axes = [-1, 0.5, 0, 1];
         for (const [index, value] of [[2, 1], [7, 0.2], [12, 1], [15, 1]]) pad.buttons[index].value = value",
    );
    let mut moved = axes(&gamepad.until((EV_KEY, 0x133, 1)));
    moved.retain(|_, value| *value != 0);
    assert_eq!(moved, [(0, -32767), (1, 16384), (4, 32767), (5, 51), (0x10, 1), (0x11, -1)].into());
    browser.assert_no_errors();

    drop(browser);
    let at_rest = axes(&gamepad.until((EV_KEY, 0x133, 0)));
    assert_eq!(at_rest, moved.into_keys().map(|axis| (axis, 0)).collect());
}
