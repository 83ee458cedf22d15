//! Several heads, and one that is not there.

use serde_json::json;

use super::{LEFT, screen, start};
use crate::agent::AGENT;
use crate::input::EV_ABS;
use crate::support::{Browser, Engine, Picture, eventually, wait_until};

const TWO: &str = "--resolution 512x256 --resolution 512x400 --head-layout 1,0";

in_both_browsers!(they_stand_as_in_the_guest_and_one_can_have_its_own_window);

fn they_stand_as_in_the_guest_and_one_can_have_its_own_window(engine: Engine) {
    let (backend, mut vm, [mut keyboard, mut tablet, _]) = start(TWO);
    let second = Picture::pattern(512, 400, 1);
    vm.show(1, 2, &second);
    let mut browser = Browser::headless(engine).visit(&backend.url());
    browser.wait_for_text("512 × 400");
    browser.click("#actual");
    let mut both = Picture::solid(1024, 400, 0);
    both.paste(0, 0, &second);
    both.paste(512, 0, &screen());
    eventually(|| {
        let page = browser.save_page("both");
        page.crop([184, 280, 512, 400]).equals(&second)?;
        page.crop([704, 280, 512, 256]).equals(&screen())
    });
    assert_eq!(
        browser.run("return page.locator('figcaption b').allInnerTexts()"),
        json!(["Head 0", "Head 1"])
    );
    if engine == Engine::Chromium {
        browser.download("#save").1.equals(&both).unwrap();
    }

    // One drag crosses from head to head. The tablet has 32 steps for each pixel across.
    browser.run(
        "await page.mouse.move(...(await tools.at(100, 50, 1)).map(Math.floor)); await page.mouse.down();
         await page.mouse.move(...(await tools.at(100, 50, 0)).map(Math.floor)); await page.mouse.up()",
    );
    for (value, x) in [(1, 100), (0, 612)] {
        let events = tablet.until((1, LEFT, value));
        assert_eq!(events[events.len() - 2], (EV_ABS, 0, x * 32 + 16));
    }

    browser.run(
        "const opened = page.context().waitForEvent('page');
         await page.click('figure:has([aria-label=\"Head 1\"]) button');
         tools.other = await opened;
         await tools.other.waitForSelector('body.connected [aria-label=\"Head 1\"]');
         await tools.other.keyboard.press('a')",
    );
    keyboard.expect_keys("+30 -30");
    let describe = "[document.title, location.search, document.querySelectorAll('canvas').length]";
    assert_eq!(browser.evaluate(describe), json!(["virtgpud · Head 0", "?head=0", 1]));
    assert_eq!(
        browser.run(&format!("return tools.other.evaluate(\"{describe}\")")),
        json!(["virtgpud · Head 1", "?head=1", 1])
    );
    wait_until("each head has one viewer", || {
        backend.status()["viewers"].as_array().unwrap().len() == 2
    });
    browser.run("await tools.other.close(); await page.selectOption('#head', '1')");
    browser.wait_for(&second);
    browser.assert_no_errors();
}

#[test]
fn a_head_that_is_not_there_is_named_and_not_tried() {
    let (backend, _vm, _devices) = start("");
    let mut browser = Browser::start();
    for head in ["1", "-1", "<i>"] {
        browser = browser.visit(&format!("{}&head={head}", backend.url()));
        browser.wait_for_text(&format!("This VM has no head {head}. It has only head 0."));
        browser.wait_for(&screen());
    }
    browser.save_page("no-head");
    let asked = "return tools.requests.filter((url) => url.includes('websockify')).map((url) => new URL(url).searchParams.get('head'))";
    assert_eq!(browser.run(asked), json!(["0", "0", "0"]));
}

#[test]
fn choosing_one_does_not_resize_it_and_leaves_the_keys_to_the_guest() {
    let (backend, _vm, [mut keyboard, ..]) = start(&format!("{TWO} {AGENT}"));
    let mut browser = Browser::open(&backend.url());
    browser.run("await page.focus('#head'); await page.selectOption('#head', '0')");
    browser.wait_for(&screen());
    assert_eq!(browser.evaluate("document.querySelector('#fit').ariaPressed"), "true");
    browser.press("a");
    keyboard.expect_keys("+30 -30");
}
