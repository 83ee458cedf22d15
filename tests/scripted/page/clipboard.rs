//! Copying and pasting between the user's desktop and the guest.

use std::process::Command;

use super::window::Window;
use super::{PLAIN_SITE, plain_url, start};
use crate::agent::{AGENT, Agent, PNG, TEXT};
use crate::support::{Browser, Engine, Picture, UTF_8, stdout, wait_until};

const CONTROL_V: &str = "+29 +47 -47 -29";

in_both_browsers!(the_usual_keys_work_both_ways, over_plain_http_a_panel_copies_out);

#[test]
fn what_a_page_has_pasted_leaves_with_it() {
    let (backend, _vm, _devices) = start(AGENT);
    let mut agent = Agent::ignoring_sizes(&backend);
    let mut window = Window::open(Engine::Chromium, &backend.url(), "us");
    window.copy(UTF_8, b"sesame");
    window.xdotool("keydown ctrl key v keyup ctrl");
    assert_eq!(agent.take_from_page(TEXT, || ()), b"sesame");
    window.browser.run("await page.goto('about:blank')");
    agent.expect_release();
}

fn the_usual_keys_work_both_ways(engine: Engine) {
    let (backend, _vm, [mut keyboard, ..]) = start(AGENT);
    let mut agent = Agent::ignoring_sizes(&backend);
    let mut window = Window::open(engine, &backend.url(), "us");

    window.copy(UTF_8, "客人\n✓".as_bytes());
    window.xdotool("keydown ctrl key v keyup ctrl key Return");
    keyboard.expect_keys("+29");
    let pasted = agent.take_from_page(TEXT, || {
        // The page's keys would come before these, if they had not waited.
        std::thread::scope(|scope| {
            scope.spawn(|| stdout(backend.run(&["key", "F1"])));
            keyboard.expect_keys("+59 -59");
        });
    });
    assert_eq!(String::from_utf8(pasted).unwrap(), "客人\n✓");
    keyboard.expect_keys("+47 -47 -29 +28 -28");

    window.xdotool("keydown ctrl key c keyup ctrl");
    keyboard.expect_keys("+29 +46 -46 -29");
    agent.copy_and_hand_over(TEXT, "主人".as_bytes());
    wait_until("the text is copied", || window.clipboard(UTF_8) == "主人".as_bytes());
    // The guest keeps what it has copied, so these keys need no word from the agent.
    window.xdotool("keydown ctrl key v keyup ctrl");
    keyboard.expect_keys(CONTROL_V);
    // So it does after a visit to another window.
    window.browser.evaluate("dispatchEvent(new Event('focus'))");
    window.xdotool("keydown ctrl key v keyup ctrl");
    keyboard.expect_keys(CONTROL_V);

    let pictures = [1, 2].map(|seed| Picture::pattern(40, 30, seed));
    window.copy("image/png", &pictures[0].to_png());
    window.xdotool("keydown ctrl key v keyup ctrl");
    Picture::from_png(&agent.take_from_page(PNG, || ())).equals(&pictures[0]).unwrap();
    keyboard.expect_keys(CONTROL_V);
    agent.copy_and_hand_over(PNG, &pictures[1].to_png());
    wait_until("the picture is copied", || {
        let png = window.clipboard("image/png");
        !png.is_empty() && Picture::from_png(&png) == pictures[1]
    });

    // As terminals paste.
    for (text, chord, keys) in [
        (
            "one",
            "keydown ctrl keydown shift key v keyup shift keyup ctrl",
            "+29 +42 +47 -47 -42 -29",
        ),
        ("two", "keydown shift key Insert keyup shift", "+42 +110 -110 -42"),
    ] {
        window.copy(UTF_8, text.as_bytes());
        window.xdotool(chord);
        assert_eq!(agent.take_from_page(TEXT, || ()), text.as_bytes());
        keyboard.expect_keys(keys);
    }

    assert_eq!(backend.figure("/viewers/0/id"), 1, "the page has reconnected");
    drop(agent);
    window.browser.wait_for_agent(false);
    window.copy(UTF_8, b"ab");
    window.xdotool("keydown ctrl key v keyup ctrl");
    keyboard.expect_keys(CONTROL_V);
    window.browser.wait_for_text("since its agent is not running");
    window.browser.save_page("no-agent");
    window.browser.click(".notice>.action #type");
    keyboard.expect_keys("+30 -30 +48 -48");

    // The middle button is the guest's, though browsers paste with it.
    let _selector = window.select(&backend.path("log"));
    window.xdotool("click 2 key c");
    keyboard.expect_keys("+46 -46");
    window.browser.assert_no_errors();
}

fn over_plain_http_a_panel_copies_out(engine: Engine) {
    let (backend, _vm, [mut keyboard, ..]) = start(&format!("{AGENT} {PLAIN_SITE}"));
    let mut agent = Agent::ignoring_sizes(&backend);
    let mut window = Window::open(engine, &plain_url(&backend), "us");
    assert_eq!(window.browser.evaluate("isSecureContext"), false);
    window.copy(UTF_8, b"first");
    window.xdotool("keydown ctrl key v keyup ctrl");
    assert_eq!(agent.take_from_page(TEXT, || ()), b"first");
    keyboard.expect_keys(CONTROL_V);
    window.copy(UTF_8, b"second");
    agent.copy_and_hand_over(TEXT, "<b>größer</b>".as_bytes());
    window.browser.wait_for_text("the browser keeps it from your clipboard");
    // The guest's copy is the newer one, and stays.
    window.xdotool("keydown ctrl key v keyup ctrl");
    keyboard.expect_keys(CONTROL_V);
    window.browser.click(".notice>.action");
    window.browser.wait_for_element("#copy");
    window.browser.run("await page.fill('#text', 'from the panel →')");
    window.browser.save_page("panel");
    window.browser.click("#copy");
    wait_until("it is copied", || window.clipboard(UTF_8) == "<b>größer</b>".as_bytes());

    window.browser.click("#paste");
    window.browser.wait_for_element("#copy");
    agent.copy_and_hand_over(PNG, &Picture::test_card(200, 100).to_png());
    window.browser.run("await page.waitForFunction(() => document.querySelector('#copied-picture').naturalWidth === 200)");
    window.browser.save_page("picture");
    window.browser.click("#give");
    assert_eq!(agent.take_from_page(TEXT, || ()), "from the panel →".as_bytes());
    window.browser.wait_for_text("It is on the guest's clipboard");
    window.browser.assert_no_errors();
}

#[test]
fn a_paste_that_fails_takes_its_keys_with_it_and_leaves_none_down() {
    let (backend, _vm, [mut keyboard, ..]) = start(AGENT);
    let (agent, mut browser) = (Agent::ignoring_sizes(&backend), Browser::open(&backend.url()));
    browser.run(
        "await page.context().grantPermissions(['clipboard-write']);
         await page.evaluate(() => navigator.clipboard.writeText('text'));
         for (const key of ['Control', 't', 'v']) await page.keyboard.down(key)",
    );
    keyboard.expect_keys("+29 +20 -20");
    browser.press("Enter");
    browser.wait_for_text("Giving the guest the clipboard");
    drop(agent);
    browser.wait_for_text("Nothing was pasted. The guest's agent has left.");
    browser.press("a");
    browser.run("await page.keyboard.up('Control')");
    keyboard.expect_keys("-29  +29 +30 -30 -29");

    // As from the browser's menu.
    browser.run("await page.evaluate(() => { const clipboardData = new DataTransfer(); clipboardData.setData('text/plain', 'text'); document.activeElement.dispatchEvent(new ClipboardEvent('paste', { clipboardData })) });
 await page.waitForSelector('#clipboard')");
    assert_eq!(browser.run("return page.inputValue('#text')"), "text");
}

#[test]
fn on_a_mac_command_stands_for_control() {
    let (backend, _vm, [mut keyboard, ..]) = start("");
    let mut browser = Browser::start();
    browser.run("await tools.command('Emulation.setUserAgentOverride', { userAgent: 'Macintosh; Intel Mac OS X' })");
    browser.visit(&backend.url()).press("Meta+c Meta+a");
    keyboard.expect_keys("+125 +29 -125 +46 -46 -29  +125 +30 -30 -125");
}

#[test]
fn the_server_keeps_closed_ways_closed() {
    for (options, expected) in [
        ("--view-only", ["403"; 4]),
        ("--clipboard off", ["403"; 4]),
        ("--clipboard from-guest", ["409", "403", "403", "403"]),
        ("--clipboard to-guest", ["403", "409", "409", "204"]),
    ] {
        let (backend, _vm, [keyboard, ..]) = start(&format!("{AGENT} {options}"));
        let _keyboard = keyboard.with_room();
        let status = |(method, path): (&str, &str), url: &str| {
            let mut curl = Command::new("curl");
            curl.args(["-so", "/dev/null", "-w", "%{http_code}", "-d", "a", "-X", method]);
            stdout(curl.arg(url.replace("/?", &format!("/{path}?name=a&"))).output().unwrap())
        };
        let routes =
            [("GET", "clipboard"), ("PUT", "clipboard"), ("POST", "files"), ("POST", "type")];
        assert_eq!(routes.map(|route| status(route, &backend.url())), expected, "{options}");
        assert_eq!(routes.map(|route| status(route, &format!("{}x", backend.url()))), ["401"; 4]);
    }
}

#[test]
fn keys_and_later_pastes_wait_until_a_busy_guest_has_fetched_a_paste() {
    let (backend, _vm, [mut keyboard, ..]) = start(AGENT);
    let mut agent = Agent::ignoring_sizes(&backend);
    let mut browser = Browser::open(&backend.url());
    browser.wait_for_agent(true);
    // The page gives up after 3 s, which a loaded host could take for this test's own steps.
    browser.run(
        "await page.evaluate(() => { const real = setTimeout; setTimeout = (action, time, ...rest) => real(action, time < 3000 ? time : 1e6, ...rest); });
         for (const text of 'élèàe') await tools.command('Input.insertText', { text })",
    );
    for (pasted, keys) in [("é", "+38 -38"), ("è", ""), ("à", "+18 -18")] {
        agent.hear_from_page(TEXT, || ());
        keyboard.expect_keys(CONTROL_V);
        // This is how busy the guest is. The page's keys would then come before these.
        std::thread::sleep(std::time::Duration::from_secs(1));
        std::thread::scope(|scope| {
            scope.spawn(|| stdout(backend.run(&["key", "F1"])));
            keyboard.expect_keys("+59 -59");
        });
        assert_eq!(agent.paste_for_page(), pasted);
        keyboard.expect_keys(keys);
    }
}

#[test]
fn a_copy_that_arrives_after_its_user_has_left_is_not_lost() {
    let (backend, _vm, [mut keyboard, ..]) = start(AGENT);
    let mut agent = Agent::ignoring_sizes(&backend);
    let mut window = Window::open(Engine::Chromium, &backend.url(), "us");
    // A loaded host must not make these copies too late to be the user's.
    window.browser.run(
        "await page.evaluate(() => { const real = setTimeout; setTimeout = (action, time, ...rest) => real(action, time === 5000 ? 1e6 : time, ...rest); performance.now = () => 1; });
         tools.other = await page.context().newPage()",
    );
    let turn_to = |window: &mut Window, tab: &str| {
        window.browser.run(&format!("await {tab}.bringToFront()"));
        wait_until("the focus has moved", || {
            window.browser.evaluate("document.hasFocus()") == (tab == "page")
        });
    };
    turn_to(&mut window, "page");
    window.copy(UTF_8, b"earlier");
    window.xdotool("keydown ctrl key c keyup ctrl");
    keyboard.expect_keys("+29 +46 -46 -29");
    turn_to(&mut window, "tools.other");
    agent.copy_and_hand_over(TEXT, b"by keys");
    wait_until("it is copied", || window.clipboard(UTF_8) == b"by keys");

    // A copy from a menu cannot be foreseen, and so waits for the user.
    turn_to(&mut window, "page");
    window.xdotool("click 1");
    turn_to(&mut window, "tools.other");
    agent.copy_and_hand_over(TEXT, b"by mouse");
    window.browser.wait_for_text("arrived after you had left");
    turn_to(&mut window, "page");
    // These keys would wait for the agent, if the page were giving it the older text.
    window.xdotool("keydown ctrl key v keyup ctrl");
    keyboard.expect_keys(CONTROL_V);
    window.browser.save_page("late-copy");
    window.browser.click(".notice>.action");
    wait_until("it is copied", || window.clipboard(UTF_8) == b"by mouse");
    window.browser.assert_no_errors();
}
