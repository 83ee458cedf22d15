//! Fingers, the on-screen keyboard, and a narrow screen.

use serde_json::json;

use super::relay::{Fault, Relay};
use super::{LEFT, RIGHT, start};
use crate::agent::{AGENT, Agent, TEXT};
use crate::support::Browser;

const BOX: &str = "(({ x, y, width }) => [x, y, width].map(Math.round))(document.querySelector('canvas').getBoundingClientRect())";

impl Browser {
    /// Like `click`.
    #[track_caller]
    fn tap(&mut self, selectors: &str) {
        self.run(&format!("for (const it of {}.split(' ')) await page.tap(it)", json!(selectors)));
    }
}

#[test]
fn fingers_tap_drag_press_scroll_pinch_and_pan() {
    let (backend, _vm, [_, mut tablet, _]) = start("");
    let mut browser = Browser::phone().visit(&backend.url());
    browser.run("await tools.touch([await tools.at(100, 50)])");
    assert_eq!(tablet.click_at(LEFT), (100, 50));
    browser.run("const points = [await tools.at(300, 200), await tools.at(310, 205)]; await Promise.all(points.map((it) => page.touchscreen.tap(...it)))");
    assert_eq!([tablet.click_at(LEFT), tablet.click_at(LEFT)], [(300, 200); 2]);

    browser.run("await tools.touch([await tools.at(20, 30)], [await tools.at(400, 200)])");
    assert_eq!(
        [tablet.button_at(LEFT, true), tablet.button_at(LEFT, false)],
        [Some((20, 30)), Some((400, 200))]
    );

    browser.run("tools.touch([await tools.at(200, 100)], null, () => new Promise((lift) => (tools.lift = lift)))");
    assert_eq!(tablet.click_at(RIGHT), (200, 100));
    browser.run("tools.lift()");

    let tap = "await tools.touch([[180, 350]])";
    browser.run(&format!(
        "await tools.touch([[150, 420], [210, 420]], [[150, 300], [210, 300]]); {tap}"
    ));
    assert_eq!(tablet.wheel_before_click(), [-5, 0]);

    // The pixel between the fingers stays there, and the guest hears nothing of it.
    let before = browser.run("return tools.at(128, 128)");
    browser.run(&format!("const [x, y] = {before}; await tools.touch([[x - 20, y], [x + 20, y]], [[x - 80, y], [x + 80, y]])"));
    let zoomed: [i32; 3] = serde_json::from_value(browser.evaluate(BOX)).unwrap();
    assert_eq!(zoomed[2], 4 * 360);
    browser.save_page("zoomed");
    browser.run(&format!("await tools.touch([{before}])"));
    let (x, y) = tablet.click_at(LEFT);
    assert!(x.abs_diff(128) < 2 && y.abs_diff(128) < 6, "{x},{y}");

    browser.run("await tools.touch([[250, 300], [250, 360]], [[90, 300], [90, 360]])");
    assert_eq!(browser.evaluate(BOX), json!([zoomed[0] - 160, zoomed[1], zoomed[2]]));
    browser.run("await tools.touch([await tools.at(250, 100)])");
    assert_eq!(tablet.click_at(LEFT), (250, 100));
    browser.run("await tools.touch([[20, 350], [340, 350]], [[170, 350], [190, 350]])");
    assert_eq!(browser.evaluate(BOX)[2], 360);
    browser.assert_no_errors();
}

#[test]
fn the_on_screen_keyboard_types_corrects_and_has_the_missing_keys() {
    let (backend, _vm, [mut keyboard, ..]) = start("");
    let mut browser = Browser::phone().visit(&backend.url());
    let mode = "document.activeElement.inputMode";
    assert_eq!(browser.evaluate(mode), "none");
    browser.tap("#on-screen canvas");
    assert_eq!(browser.evaluate(mode), "text");

    // Android's keyboards name no key, compose each word, and may correct it at its end.
    browser.run(
        "tools.edit = async (command, text) => {
           await tools.command('Input.dispatchKeyEvent', { type: 'rawKeyDown', key: 'Unidentified', windowsVirtualKeyCode: 229 });
           await tools.command(command, { text, selectionStart: text.length, selectionEnd: text.length });
         };
         for (const draft of ['t', 'te', 'teh']) await tools.edit('Input.imeSetComposition', draft)",
    );
    keyboard.expect_keys("+20 -20 +18 -18 +35 -35");
    browser.run("await tools.edit('Input.insertText', 'the ')");
    keyboard.expect_keys("+14 -14 +14 -14  +35 -35 +18 -18 +57 -57");
    browser.evaluate("for (let i = 0; i < 100; i++) document.execCommand('delete')");
    keyboard.expect_keys(&"+14 -14 ".repeat(100));
    // Those of iOS name a key, but press no Shift.
    browser.run("await tools.command('Input.dispatchKeyEvent', { type: 'keyDown', key: 'A', code: 'KeyA', text: 'A' })");
    keyboard.expect_keys("+42 +30 -30 -42");

    browser.tap("[value=Escape] [value=Tab] [value=ArrowLeft] [value=ArrowDown] [value=ArrowUp] [value=ArrowRight]");
    keyboard.expect_keys("+1 -1 +15 -15 +105 -105 +108 -108 +103 -103 +106 -106");
    browser.tap("[value=ControlLeft]");
    browser.run("await page.setViewportSize({ width: 360, height: 420 })");
    browser.save_page("keyboard");
    browser.run(
        "await tools.edit('Input.insertText', 'c'); await tools.edit('Input.insertText', 'c')",
    );
    browser.tap("[value=AltLeft] [value=Tab]");
    keyboard.expect_keys("+29 +46 -46 -29  +46 -46  +56 +15 -15 -56");
    assert_eq!(browser.evaluate(mode), "text");

    // After a tap the guest's caret is elsewhere, so nothing before it may be corrected.
    browser.run("await tools.edit('Input.imeSetComposition', 'a')");
    browser.tap("canvas");
    browser.run("await tools.edit('Input.insertText', 'b')");
    keyboard.expect_keys("+30 -30 +48 -48");
    browser.run("await tools.edit('Input.insertText', 'a long paste '.repeat(20)); await page.waitForSelector('#clipboard')");
    browser.assert_no_errors();
}

#[test]
fn every_state_fits_a_narrow_screen() {
    let name = "build-runner-with-a-very-long-name.eu-west.example.org";
    let (backend, _vm, _devices) = start(&format!("{AGENT} --sound-socket sound --name {name}"));
    let (relay, mut agent) = (Relay::start(&backend), Agent::connect(&backend));
    let mut browser = Browser::phone();
    browser.go_to(&format!("{}x", relay.url));
    browser.wait_for_text("That token does not");
    browser.check_fit("token");
    browser = browser.visit(&format!("{}&head={}", relay.url, "9".repeat(60)));
    browser.check_fit("notice");
    browser.tap(".notice>.close");
    browser.wait_for_text(" fps");
    browser.check_fit("plain");
    browser.tap("#more");
    browser.check_fit("menu");
    browser.tap("#key-button");
    browser.check_fit("keys");
    browser.tap("#reboot");
    browser.check_fit("question");
    browser.tap("#no #more #paste");
    browser.wait_for_element("#clipboard");
    // A size would have come first, had the page forced its own on the guest.
    agent.copy_and_hand_over(TEXT, b"Copied in the guest");
    browser.wait_for_element("#copy");
    browser.run("await page.fill('#text', '“Quoted” text. '.repeat(100))");
    browser.check_fit("clipboard");
    browser.tap("#type");
    browser.wait_for_text("Typing:");
    browser.check_fit("typing");
    browser.run("await page.setViewportSize({ width: 700, height: 360 })");
    browser.check_fit("sideways");
    browser.run("await page.setViewportSize({ width: 360, height: 700 })");
    relay.set(Fault::Dead);
    browser.wait_for_text("Connection lost");
    browser.check_fit("lost");

    let (watched, ..) = start(&format!("--view-only --name {name}"));
    browser = browser.visit(&watched.url());
    browser.check_fit("view-only");
    browser.assert_no_errors();
}
