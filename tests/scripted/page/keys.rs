//! The keyboard, the menus, and what asks first.

use std::fs;

use super::window::Window;
use super::{RIGHT, screen, start};
use crate::agent::{AGENT, Agent, TEXT};
use crate::boot_screen::start_qemu;
use crate::input::Device;
use crate::remote::SERVE;
use crate::support::{Backend, Browser, Engine, stdout, wait_until};

in_both_browsers!(
    the_menus_send_keys_and_ask_before_drastic_ones,
    a_real_keyboard_has_dead_keys_a_lock_and_a_way_out
);

fn the_menus_send_keys_and_ask_before_drastic_ones(engine: Engine) {
    let (backend, _vm, [mut keyboard, ..]) = start("--name <b>VM&amp;");
    let mut browser = Browser::headless(engine).visit(&backend.url());
    assert_eq!(browser.run("return page.textContent('h1')"), "<b>VM&amp;");
    browser.wait_for_text("bit/s");
    browser.save_page("plain");
    browser.press("Shift+ArrowUp");
    keyboard.expect_keys("+42 +103 -103 -42");
    browser.click("#key-button");
    browser.save_page("menu");
    browser.click("text=Alt-Tab #key-button text=Super #key-button text=Print");
    browser.click("#key-button [aria-label=Ctrl-Alt-F1] #key-button [aria-label=Ctrl-Alt-F12]");
    keyboard.expect_keys(
        "+56 +15 -15 -56  +125 -125  +99 -99  +29 +56 +59 -59 -56 -29  +29 +56 +88 -88 -56 -29",
    );

    browser.click("#key-button #reboot");
    browser.save_page("question");
    browser.press("Enter");
    browser.click("#power #shut-down #no #key-button #reboot #yes");
    keyboard.expect_keys("+29 +56 +111 -111 -56 -29");
    browser.click("#power");
    assert_eq!(browser.run("return page.isVisible('#reset')"), false);
    browser.click("#shut-down #yes");
    keyboard.expect_keys("+116 -116");
    browser.wait_for_text("asked to shut down.");
    browser.press("a");
    keyboard.expect_keys("+30 -30");
    browser.assert_no_errors();
}

fn a_real_keyboard_has_dead_keys_a_lock_and_a_way_out(engine: Engine) {
    const HOTKEY: &str = "keydown 37 keydown 64 key 50 keyup 64 keyup 37";
    let (backend, _vm, [mut keyboard, mut tablet, _]) = start("");
    let mut window = Window::open(engine, &backend.url(), "de");
    // X11 numbers keys 8 higher. These make é and z, whatever layout the backend believes in.
    window.xdotool("key 21 26 29");
    keyboard.expect_keys("+13 -13 +18 -18 +21 -21");
    window.xdotool("click --repeat 3 5 click 1");
    assert_eq!(tablet.wheel_before_click(), [-3, 0]);

    window.xdotool(HOTKEY);
    keyboard.expect_keys("+29 +56 +42 -42");
    window.browser.wait_for_element("#fullscreen:focus");
    window.xdotool("key Return");
    window.browser.wait_for_text("for the toolbar");
    window.browser.run("await page.waitForFunction(() => innerHeight === screen.height)");
    window.browser.save_page("full");
    // The browser would close its tab, and leave full screen.
    window.xdotool("keydown 37 key 25 keyup 37 key Escape");
    keyboard.until((1, 17, 1));
    keyboard.expect_keys("-17 -29 +1 -1");
    if engine == Engine::Chromium {
        // The window manager would switch windows. Firefox leaves it its keys.
        window.xdotool("keydown 64 key 23 keyup 64");
        keyboard.expect_keys("+56 +15 -15 -56");
    }
    assert_eq!(window.browser.evaluate("document.fullscreenElement !== null"), true);

    window.xdotool(HOTKEY);
    window.browser.run("await page.waitForFunction(() => document.querySelector('header').getBoundingClientRect().top === 0)");
    window.browser.save_page("full-toolbar");
    window.xdotool("key Return");
    window.browser.run("await page.waitForFunction(() => !document.fullscreenElement && innerHeight < screen.height)");
    window.browser.assert_no_errors();
}

#[test]
fn the_toolbar_works_by_keyboard_alone() {
    let (backend, _vm, [mut keyboard, _tablet, _mouse]) = start("");
    let mut browser = Browser::open(&backend.url());
    browser.press("Control+Alt+Shift+ArrowUp Control+Alt+Shift");
    keyboard.expect_keys("+29 +56 +42 +103 -103 -42 -56 -29  +29 +56 +42 -42");
    browser.press("ArrowRight ArrowRight Enter ArrowDown ArrowDown ArrowDown ArrowDown Enter a");
    keyboard.until((1, 125, 1));
    keyboard.expect_keys("-125 +30 -30");
    browser.press("Control+Alt+Shift Tab Escape b");
    assert!(keyboard.until((1, 48, 1)).iter().all(|event| [29, 42, 56].contains(&event.1)));
}

#[test]
fn a_reset_asks_first_and_then_goes_through_qemu() {
    let backend = Backend::start(&format!("{SERVE} --qmp qmp.sock"));
    let _qemu = start_qemu(
        &backend,
        "-device VGA -D trace -trace qemu_system_powerdown_request -no-reboot",
    );
    let mut browser = Browser::open(&backend.url());
    browser.click("#power #reset #no #power #shut-down #yes");
    wait_until("QEMU has the press", || {
        fs::read_to_string(backend.path("trace")).unwrap().contains("powerdown")
    });
    browser.click("#power");
    browser.save_page("power");
    browser.click("#reset #yes");
    backend.wait_for_status("/qmp", false);
}

#[test]
fn input_methods_and_keys_without_a_place_type_the_right_characters() {
    let (backend, _vm, [mut keyboard, ..]) = start(&format!("{AGENT} --keyboard-layout de"));
    let mut browser = Browser::open(&backend.url());
    let compose = |browser: &mut Browser, draft: &str, result: &str| {
        browser.run(&format!(
            "await tools.command('Input.dispatchKeyEvent', {{ type: 'rawKeyDown', key: 'Process', code: 'KeyN', windowsVirtualKeyCode: 229 }});
             await tools.command('Input.imeSetComposition', {{ text: '{draft}', selectionStart: 1, selectionEnd: 1 }})"
        ));
        browser.wait_for_text(draft);
        browser.save_page("composing");
        browser.run(&format!("await tools.command('Input.insertText', {{ text: '{result}' }})"));
    };
    compose(&mut browser, "ueber", "üé");
    keyboard.expect_keys("+26 -26  +13 -13 +18 -18");
    browser.run(
        "for (const key of ['Z', 'Enter', 'ArrowLeft', 'Unidentified', '€']) {
           for (const type of ['rawKeyDown', 'keyUp']) await tools.command('Input.dispatchKeyEvent', { type, key });
         }",
    );
    keyboard.expect_keys("+42 +21 -21 -42  +28 -28  +105 -105  +100 +18 -18 -100");
    compose(&mut browser, "ni hao", "你好");
    browser.wait_for_text("layout (de) has no key for 你 好");

    let mut agent = Agent::ignoring_sizes(&backend);
    browser.wait_for_agent(true);
    compose(&mut browser, "ni hao", "你好");
    assert_eq!(agent.take_from_page(TEXT, || ()), "你好".as_bytes());
    keyboard.expect_keys("+29 +47 -47 -29");
    browser.assert_no_errors();
}

#[test]
fn view_only_is_plain_to_see_and_the_server_holds_to_it() {
    let (backend, _vm, devices) = start("--view-only");
    let mut browser = Browser::open(&backend.url());
    browser.wait_for(&screen());
    browser.wait_for_text("View only");
    browser.press("a");
    browser.click("canvas");
    browser.wait_for_text("This console is view-only");
    browser.save_page("view-only");
    assert_eq!(
        browser.run("return page.locator('header button:visible').allInnerTexts()").to_string(),
        r#"["Fit","1:1","Full screen","Screenshot"]"#
    );
    browser.evaluate(
        "import('./session.js').then(({ session }) => {
           for (const request of [{ kind: 'type', id: 1, text: 'a' }, { kind: 'power', action: 'button' }, { kind: 'nonsense' }]) session.send(request);
         })",
    );
    let backend = backend.ready("its message is malformed");
    let [mut keyboard, mut tablet, _] = devices.map(Device::with_room);
    stdout(backend.run(&["key", "b"]));
    keyboard.expect_keys("+48 -48");
    stdout(backend.run(&["click", "--button", "right", "1", "2"]));
    assert_eq!(tablet.click_at(RIGHT), (1, 2));
}
