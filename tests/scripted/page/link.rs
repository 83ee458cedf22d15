//! What the page says and does when its link is bad, or its server has gone.

use rustix::process::Signal;
use serde_json::json;

use super::relay::{Fault, Relay};
use super::{screen, start};
use crate::support::{Backend, Browser, Engine, Picture, signal};
use crate::vmm::{Flavour, Vm};

in_both_browsers!(a_dead_link_is_shown_and_its_keys_never_arrive);

fn a_dead_link_is_shown_and_its_keys_never_arrive(engine: Engine) {
    let (backend, _vm, [mut keyboard, ..]) = start("");
    let relay = Relay::start(&backend);
    let mut browser = Browser::headless(engine).visit(&relay.url);
    browser.wait_for_text(" fps");
    browser.run("await page.keyboard.down('Shift')");
    keyboard.expect_keys("+42");

    relay.set(Fault::Dead);
    browser.press("a Enter");
    browser.wait_for_text("Waiting for the link");
    browser.save_page("slow");
    browser.wait_for_text("Connection lost");
    keyboard.expect_keys("-42");
    browser.run("await page.keyboard.up('Shift')");
    browser.press("b");
    assert_eq!(
        browser.run("return page.locator('#rate, #bandwidth, #delay').allTextContents()"),
        json!(["", "", ""])
    );
    browser.save_page("lost");

    relay.set(Fault::None);
    browser.wait_for_text("the last keys that you typed may not have arrived");
    browser.wait_for_element("body.connected");
    browser.press("c");
    keyboard.expect_keys("+46 -46");
    browser.save_page("back");
    browser.assert_no_errors();
}

#[test]
fn keys_are_not_delivered_late_if_only_one_way_or_the_server_has_stalled() {
    let (backend, _vm, [mut keyboard, ..]) = start("");
    let (relay, console) = (Relay::start(&backend), backend.child("console"));
    let mut browser = Browser::open(&relay.url);
    let mut check = |stall: &dyn Fn(), recover: &dyn Fn()| {
        stall();
        browser.press("a");
        browser.wait_for_text("Connection lost");
        recover();
        browser.wait_for_text("may not have arrived");
        browser.wait_for_element("body.connected");
        browser.press("c");
        keyboard.expect_keys("+46 -46");
    };
    check(&|| relay.set(Fault::DeadUpwards), &|| relay.set(Fault::None));
    check(&|| signal(console, Signal::STOP), &|| signal(console, Signal::CONT));
}

#[test]
fn a_slow_picture_is_no_dead_link_but_a_frozen_one_is_shown() {
    let (backend, mut vm, [mut keyboard, ..]) = start("");
    let relay = Relay::start(&backend);
    let mut browser = Browser::open(&relay.url);
    browser.wait_for(&screen());
    relay.set(Fault::Slow);
    // This takes longer than a dead link is given.
    let noise = Picture::noise(400, 200, 0);
    vm.show(0, 2, &noise);
    browser.press("a");
    keyboard.expect_keys("+30 -30");
    browser.wait_for(&noise);
    assert_eq!(backend.figure("/viewers/0/id"), 1, "it has reconnected");

    relay.set(Fault::DeadPictures);
    browser.wait_for_text("Waiting for the link");
    relay.set(Fault::None);
    browser.wait_for_element("body.connected");
}

fn start_at(address: &str, token: &str) -> Backend {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("token"), format!("\u{feff}{token}\r\n")).unwrap();
    Backend::start_in(folder, &format!("--renderer 2d --web {address} --web-token-file token"))
}

#[test]
fn it_reconnects_to_a_restarted_backend_and_asks_once_if_the_token_is_new() {
    let first = start_at("127.0.0.1:0", "0123456789abcdef");
    let (address, mut vm) = (first.web_address(), Vm::connect(&first, Flavour::Qemu));
    vm.show(0, 1, &screen());
    let mut browser = Browser::open(first.status()["web"].as_str().unwrap());
    browser.wait_for(&screen());
    assert!(!browser.download("#save").0.contains("stale"));
    // A console outlives a killed supervisor by a moment, in which it could tell the page of a stop.
    signal(first.child("console"), Signal::STOP);
    drop(first);
    browser.wait_for_text("virtgpud does not answer. Reconnecting");
    browser.click("#save");
    browser.wait_for_text("The link is down, so this is the screen as it was at");
    browser.save_page("old-screenshot");
    let (name, picture) = browser.download("#yes");
    assert!(name.ends_with("-stale.png"), "{name}");
    picture.equals(&screen()).unwrap();

    let second = start_at(&address, "0123456789abcdef");
    let mut vm = Vm::connect(&second, Flavour::Qemu);
    vm.show(0, 1, &Picture::pattern(300, 200, 1));
    browser.wait_for(&Picture::pattern(300, 200, 1));
    browser.wait_for_text(" fps");
    drop(second);

    let third = start_at(&address, "fedcba9876543210");
    browser.wait_for_text("virtgpud has a new token");
    browser.save_page("new-token");
    // Neither these nor a reload may bring the old one back.
    browser.evaluate("['online', 'focus'].forEach((name) => dispatchEvent(new Event(name)))");
    browser.run("await page.reload()");
    browser.wait_for_text("This console needs its token");
    browser.run(&format!(
        "await page.fill('#token', ' {} '); await page.keyboard.press('Enter')",
        third.status()["web"].as_str().unwrap()
    ));
    browser.wait_for_element("body.connected");
    assert_eq!(third.log().matches("refused a web request").count(), 1);
    browser.assert_no_errors();
}

#[test]
fn a_backend_that_stops_is_no_lost_link_and_the_browser_gets_its_keys_back() {
    let mut backend = start_at("127.0.0.1:0", "0123456789abcdef");
    let mut browser = Browser::open(backend.status()["web"].as_str().unwrap());
    let swallows_f5 = "!document.activeElement.dispatchEvent(new KeyboardEvent('keydown', { key: 'F5', code: 'F5', cancelable: true }))";
    assert_eq!(browser.evaluate(swallows_f5), true);
    backend.process.signal(Signal::TERM);
    assert!(backend.process.wait().success());
    browser.wait_for_text("This VM has stopped");
    browser.save_page("stopped");
    assert_eq!(browser.evaluate(swallows_f5), false);
    let _next = start_at(&backend.web_address(), "0123456789abcdef");
    browser.wait_for_element("body.connected");
}
