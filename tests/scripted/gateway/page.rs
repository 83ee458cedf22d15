//! The list of machines, the consoles behind it, and share links, in real browsers.

use serde_json::json;

use super::{IDLE_MACHINE, start_vm};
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
    stdout(gateway.admin("user add alice --may-control web-* --may-watch <*"));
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

    browser.click("#home");
    wait_for_names(&mut browser, &["web-10"]);
    browser.run("await page.fill('#search', '')");
    browser.click(".machine>a");
    browser.wait_for_element("body.connected.view-only");
    assert_eq!(browser.evaluate("document.title"), HOSTILE);
    assert_eq!(browser.evaluate("document.querySelector('h1').textContent"), HOSTILE);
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
    stdout(gateway.admin("user add alice --may-control *"));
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

#[test]
fn the_dialog_makes_one_link_at_a_time_under_the_site_and_forgets_its_choices() {
    let gateway = Gateway::start(IDLE_MACHINE);
    let mut browser = Browser::start();
    browser.go_to(&gateway.url());
    browser.wait_for_text("Nobody can log in yet");
    stdout(gateway.admin("user add alice --may-control *"));
    browser.wait_for_element("#user");
    browser.log_in(&gateway.url(), "alice");
    gateway.reload(&format!("site = 'https://vms.test:444'\n{IDLE_MACHINE}"));
    let brief = gateway.backend("brief", "--renderer 2d");

    browser.click("[title=brief]>.row>.share");
    browser.run(
        "await page.selectOption('#right', 'control'); await page.selectOption('#time', '604800')",
    );
    browser.run("await page.dblclick('#make', { delay: 100 })");
    browser.wait_for_text("May control until");
    let link = browser.evaluate("document.querySelector('#link').value");
    assert!(link.as_str().unwrap().starts_with("https://vms.test:444/s/"), "{link}");
    browser.click("#done [title=vm]>.row>.share");
    let choices = "['right', 'time'].map((id) => document.getElementById(id).value)";
    assert_eq!(browser.evaluate(choices), json!(["watch", "3600"]));
    browser.click("#make");
    browser.wait_for_text("May watch until");
    browser.click("#done");

    drop(brief);
    wait_for_names(&mut browser, &["vm"]);
    browser.click("#all-links");
    browser.wait_for_text("Its VM has stopped");
    browser.save_page("links");
    assert_eq!(
        browser.run("return page.locator('#links b').allTextContents()"),
        json!(["vm", "brief"])
    );
    browser.click("#links>li:last-child>button");
    eventually(|| {
        crate::support::ensure(!stdout(gateway.admin("share list")).contains("brief"), || {
            "it is there".into()
        })
    });
    browser.assert_no_errors();
}

/// Whether the last characters of an element's text are on show.
const END_IS_SHOWN: &str = "(element) => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (walker.nextNode());
    const [text, end] = [walker.currentNode, new Range()];
    end.setStart(text, text.length - 8);
    end.setEnd(text, text.length);
    const [inner, outer] = [end, element].map((it) => it.getBoundingClientRect());
    return inner.left >= outer.left && inner.right <= outer.right + 1 && inner.bottom <= outer.bottom + 1;
}";

#[test]
fn forty_long_names_are_told_apart_on_a_phone_and_the_list_keeps_its_place() {
    let name = |number: u32| {
        format!("integration-tests.eu-west.build-farm.example.org-runner-{number:02}")
    };
    let idle =
        (1..=38).map(|number| format!("[machine.'{}']\nvnc = 'unix:nowhere'\n", name(number)));
    let gateway = Gateway::start(&idle.collect::<String>());
    let _vms =
        [39, 40].map(|number| start_vm(&gateway, &name(number), &Picture::test_card(480, 300), ""));
    stdout(gateway.admin("user add alice --may-watch * --may-control *-39"));
    let mut browser = Browser::phone();
    browser.log_in(&gateway.url(), "alice");
    let shows_ends = |browser: &mut Browser, selector: &str| {
        browser.evaluate(&format!(
            "[...document.querySelectorAll('{selector}')].every({END_IS_SHOWN})"
        )) == true
    };
    for width in [320, 390] {
        browser.run(&format!("await page.setViewportSize({{ width: {width}, height: 700 }})"));
        browser.run("await page.fill('#search', 'runner')");
        browser.wait_for_element(".machine:nth-child(40)");
        assert!(shows_ends(&mut browser, ".machine h2"));
        browser.click(".share:visible #make");
        browser.wait_for_text("shown above");
        browser.check_fit(&format!("sharing-{width}"));
        let are_wide = "[...document.querySelectorAll('select')].every((it) => it.offsetWidth >= it.selectedOptions[0].text.length * 7 + 40)";
        assert_eq!(browser.evaluate(are_wide), true);
        browser.click("#done #all-links");
        browser.wait_for_element("#links b");
        browser.check_fit(&format!("links-{width}"));
        browser.click("#done");
        browser.wait_for_element(".machine img:visible");
        browser.check_fit(&format!("list-{width}"));

        for (number, way_back) in [(39, "page.goBack()"), (40, "page.click('#home')")] {
            let card = format!("page.locator('.machine:nth-child({number}) a')");
            browser.run(&format!("await {card}.scrollIntoViewIfNeeded()"));
            let top = browser.evaluate("Math.round(scrollY)");
            browser.run(&format!("await {card}.dispatchEvent('click')"));
            browser.wait_for_element("body.connected");
            browser.check_fit(&format!("console-{number}-{width}"));
            assert!(shows_ends(&mut browser, "h1"));
            browser.run(&format!("await {way_back}; await {card}.waitFor()"));
            assert_eq!(
                browser.evaluate("[Math.round(scrollY), document.querySelector('#search').value]"),
                json!([top, "runner"])
            );
        }
    }
    browser.assert_no_errors();
}
