//! The list of machines, the consoles behind it, and share links, in real browsers.

use serde_json::json;

use super::start_vm;
use crate::support::{Browser, Engine, Gateway, Picture, artifact, eventually, stdout};

const HOSTILE: &str = "<img src=x onerror=alert(1)> \"50%\" ?#";

/// What a card's thumbnail holds.
fn thumbnail(browser: &mut Browser, name: &str) -> Picture {
    let file = artifact("-thumbnail.png");
    browser.run(&format!(
        "const image = page.getByTitle({}, {{ exact: true }}).locator('img:visible');
         const url = await image.evaluate(async (image) => {{
           await image.decode().catch(() => {{}});
           const canvas = Object.assign(document.createElement('canvas'), {{ width: image.naturalWidth || 1, height: image.naturalHeight || 1 }});
           canvas.getContext('2d').drawImage(image, 0, 0);
           return canvas.toDataURL();
         }});
         (await import('node:fs')).writeFileSync({}, url.split(',')[1], 'base64')",
        json!(name),
        json!(file)
    ));
    Picture::from_png(&std::fs::read(file).unwrap())
}

#[track_caller]
fn wait_for_names(browser: &mut Browser, names: &[&str]) {
    eventually(|| {
        let shown = browser.run("return page.locator('.machine:visible h2').allTextContents()");
        crate::support::ensure(shown == json!(names), || format!("it shows {shown}"))
    });
}

fn from_the_login_to_a_console(engine: Engine) {
    let (gateway, card) = (Gateway::start(""), Picture::test_card(480, 300));
    stdout(gateway.admin("user add alice --control web-* --watch <*"));
    let (_web, mut vm, [mut keyboard, ..]) = start_vm(&gateway, "web-10", &card, "");
    let _watched = start_vm(&gateway, HOSTILE, &Picture::solid(960, 600, 0x2060a0), "");
    let [idle, _secret] = ["web-9", "payroll"].map(|name| gateway.backend(name, "--renderer 2d"));

    let mut browser = Browser::headless(engine);
    browser.log_in(&gateway.url(), "nobody");
    browser.wait_for_text("The name or the password is wrong");
    browser.save_page("login");
    browser.log_in(&gateway.url(), "Alice ");
    wait_for_names(&mut browser, &[HOSTILE, "web-9", "web-10"]);
    eventually(|| thumbnail(&mut browser, "web-10").equals(&card));
    eventually(|| thumbnail(&mut browser, HOSTILE).equals(&Picture::solid(480, 300, 0x2060a0)));
    browser.wait_for_text("No VMM has connected yet");
    browser.save_page("list");
    let next = Picture::pattern(480, 300, 2);
    vm.show(0, 2, &next);
    eventually(|| thumbnail(&mut browser, "web-10").equals(&next));

    browser.run("await page.fill('#search', 'WEB wait')");
    wait_for_names(&mut browser, &["web-9"]);
    drop(idle);
    browser.wait_for_text("No machine matches");
    browser.run("await page.fill('#search', '10'); await page.click('.machine:visible a')");
    browser.wait_for_element("body.connected");
    browser.wait_for(&next);
    browser.press("a");
    keyboard.expect_keys("+30 -30");
    browser.save_page("console");

    browser.click("#home .machine>a");
    browser.wait_for_element("body.connected.view-only");
    assert_eq!(browser.evaluate("document.title"), HOSTILE);
    browser.wait_for(&Picture::solid(960, 600, 0x2060a0));
    browser.click("#home #log-out");
    browser.wait_for_element("#user");
    browser.log_in(&format!("{}m/web-10", gateway.url()), "alice");
    browser.wait_for_element("body.connected");
    browser.assert_no_errors();
    for line in [
        "login-failed",
        "login alice",
        "thumbnail alice web-10",
        "open alice web-10 session",
        "close alice web-10 pictures",
        "logout alice",
    ] {
        gateway.wait_for_audit(line);
    }
}

#[test]
fn from_the_login_to_a_console_in_chromium() {
    from_the_login_to_a_console(Engine::Chromium);
}

#[test]
fn from_the_login_to_a_console_in_firefox() {
    from_the_login_to_a_console(Engine::Firefox);
}

#[test]
fn a_link_lets_a_stranger_in_until_it_is_revoked() {
    let (gateway, card) = (Gateway::start(""), Picture::test_card(480, 300));
    stdout(gateway.admin("user add alice --control *"));
    let (_backend, _vm, [mut keyboard, ..]) = start_vm(&gateway, "demo", &card, "");
    let mut owner = Browser::start();
    owner.log_in(&gateway.url(), "alice");
    owner.click(".share");
    owner.run("await page.selectOption('#right', 'control')");
    owner.click("#make");
    owner.wait_for_text("May control until");
    owner.save_page("sharing");
    let link = owner.evaluate("document.querySelector('#link').value");

    let mut stranger = Browser::phone().visit(link.as_str().unwrap());
    stranger.wait_for(&card);
    stranger.press("Enter");
    keyboard.expect_keys("+28 -28");
    owner.click("#links>li>button");
    stranger.wait_for_text("This link has expired, or was revoked");
    assert_eq!(stranger.canvas().count(0), 480 * 300);
    stranger.save_page("revoked");
    stranger.log_in(&gateway.url(), "alice");
    stranger.wait_for_element(".machine img");
    stranger.save_page("phone");
    [owner, stranger].iter_mut().for_each(Browser::assert_no_errors);
}
