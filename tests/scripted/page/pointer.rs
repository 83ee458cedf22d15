//! The mouse, its wheel, and the guest's cursor.

use super::{LEFT, RIGHT, start};
use crate::input::EV_REL;
use crate::support::{Browser, Engine, Picture, stdout};
use crate::vmm::command::update_cursor;

in_both_browsers!(clicks_hit_their_pixel_and_the_wheel_keeps_its_distance);

fn clicks_hit_their_pixel_and_the_wheel_keeps_its_distance(engine: Engine) {
    let (backend, _vm, [_, mut tablet, _]) = start("");
    let mut browser = Browser::headless(engine).visit(&backend.url());
    browser.run("await page.mouse.click(...await tools.at(100, 50), { button: 'right' })");
    assert_eq!(tablet.click_at(RIGHT), (100, 50));
    // A drag goes on outside the picture, at its edge.
    browser.run("await page.mouse.down(); await page.mouse.move(700, 5); await page.mouse.up()");
    tablet.button_at(LEFT, true);
    assert_eq!(tablet.button_at(LEFT, false), Some((256, 0)));

    for (events, expected) in [
        ("[[0, 120]]", [-1, 0]),
        ("[[0, 600]]", [-5, 0]),
        ("[[-360, 0]]", [0, -3]),
        ("[[0, -1200], [240, 0]]", [10, 2]),
    ] {
        browser.run(&format!(
            "await page.mouse.move(700, 400); for (const turn of {events}) await page.mouse.wheel(...turn);
             await page.evaluate(() => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn))));
             await page.mouse.click(700, 400)"
        ));
        assert_eq!(tablet.wheel_before_click(), expected, "{events}");
    }
    // A touchpad's small steps, and a wheel that counts in lines.
    for (count, event, expected) in [(60, "deltaY: 10", -5), (1, "deltaY: -6, deltaMode: 1", 2)] {
        browser.evaluate(&format!(
            "for (let i = 0; i < {count}; i++) document.querySelector('canvas').dispatchEvent(new WheelEvent('wheel', {{ bubbles: true, {event} }}))"
        ));
        browser.click("canvas");
        assert_eq!(tablet.wheel_before_click(), [expected, 0], "{event}");
    }
    // One short click of a wheel, by itself, on a page that has only just loaded.
    browser.reload();
    browser.evaluate("void (performance.now = () => 100)");
    browser.run("await page.mouse.move(700, 400); await page.mouse.wheel(0, -53)");
    tablet.until((EV_REL, 8, 1));
    browser.assert_no_errors();
}

#[test]
fn the_cursor_has_the_guest_s_shape_and_a_captured_mouse_moves_relatively() {
    let (backend, mut vm, [.., mut mouse]) = start("");
    let mut browser = Browser::open(&backend.url());
    vm.create(3, &Picture::cursor());
    vm.cursor(update_cursor(0, 0, 0, 3, 5, 7));
    let shape = browser.cursor("5 7");
    assert_eq!(
        [shape.bounds_of(0xff0000), shape.bounds_of(0x0000ff)],
        [Some([0, 0, 40, 8]), Some([0, 8, 8, 16])]
    );

    browser.run(
        "await page.click('#capture'); await page.waitForFunction(() => document.pointerLockElement);
         await page.dispatchEvent('canvas', 'pointermove', { movementX: -7, movementY: 9 })",
    );
    assert_eq!(mouse.until((EV_REL, 1, 9)).last(), Some(&(EV_REL, 0, -7)));
    browser.press("Control+Alt+Shift");
    browser.run("await page.waitForFunction(() => !document.pointerLockElement)");
}

#[test]
fn back_and_forward_reach_the_guest() {
    let (backend, _vm, [_, mut tablet, _]) = start("");
    let mut browser = Browser::open(&backend.url());
    for (button, bit, code) in [("back", 8, 0x113), ("forward", 16, 0x114)] {
        browser.run(&format!(
            "for (const [type, buttons] of [['mousePressed', {bit}], ['mouseReleased', 0]])
               await tools.command('Input.dispatchMouseEvent', {{ type, buttons, button: '{button}', x: 700, y: 400 }})"
        ));
        tablet.button_at(code, true);
        tablet.button_at(code, false);
    }
    std::thread::scope(|scope| {
        scope.spawn(|| stdout(backend.run(&["click", "5", "5", "--button", "forward"])));
        assert_eq!(tablet.click_at(0x114), (5, 5));
    });
}
