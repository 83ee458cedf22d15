//! The web viewer's controls.

use serde_json::json;

use super::{SERVE, serve};
use crate::input::{Device, EV_ABS, EV_REL, INPUT};
use crate::support::{Backend, Browser, Picture, artifact, wait_until};
use crate::vmm::command::update_cursor;
use crate::vmm::{Flavour, Vm};

#[test]
fn the_toolbar_works_and_the_page_asks_nothing_of_other_hosts() {
    let pictures = [Picture::pattern(700, 400, 0), Picture::pattern(640, 480, 1)];
    let (backend, mut vm) =
        serve(&pictures[0], "--resolution 700x400 --resolution 640x480 --name <b>VM&amp;");
    vm.show(1, 2, &pictures[1]);
    let _window = vm.open_window(&[]);
    let mut browser = Browser::open(&backend.url());
    let width = |browser: &mut Browser, button: &str| {
        browser.run(&format!("await page.click('{button}'); return (await page.locator('canvas').boundingBox()).width"))
    };
    browser.wait_for(&pictures[0]);
    assert_eq!(browser.run("return page.textContent('h1')"), "<b>VM&amp;");
    assert_eq!([width(&mut browser, "#actual"), width(&mut browser, "#fit")], [700, 1400]);
    browser.run("await page.click('#follow'); await page.getByText('cannot be resized').waitFor()");
    browser.run("await page.getByText(/^\\d+ fps$/).waitFor(); await page.getByText(/bit.s$/).waitFor(); await page.getByText('2D').waitFor()");
    browser.save_page();
    vm.create(3, &Picture::cursor());
    vm.cursor(update_cursor(0, 0, 0, 3, 5, 7));
    let cursor = browser.run(
        r#"const style = await (await page.waitForFunction(() => document.querySelector('canvas').style.cursor)).jsonValue();
           return [...Buffer.from(style.match(/base64,(.*)"\) 5 7/)[1], 'base64')]"#,
    );
    let shape = Picture::from_png(&serde_json::from_value::<Vec<u8>>(cursor).unwrap());
    assert_eq!(
        [shape.bounds_of(0xff0000), shape.bounds_of(0x0000ff)],
        [Some([0, 0, 40, 8]), Some([0, 8, 8, 16])]
    );

    browser.run("await page.selectOption('#head', '1')");
    browser.wait_for(&pictures[1]);
    let file = artifact("-saved.png");
    browser.run(&format!("const saved = page.waitForEvent('download'); await page.click('#save'); await (await saved).saveAs({})", json!(file)));
    Picture::from_png(&std::fs::read(file).unwrap()).equals(&pictures[1]).unwrap();
    browser.run("await page.click('#fullscreen'); await page.waitForFunction(() => document.fullscreenElement?.id === 'stage')");

    let site = backend.url().split('?').next().unwrap().to_owned();
    assert_eq!(
        browser.run(&format!(
            "return [...tools.errors, ...tools.requests.filter((url) => !url.includes('{site}'))]"
        )),
        json!([])
    );
}

#[test]
fn the_page_reconnects_to_a_restarted_backend() {
    let start = |address: &str| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("token"), "\u{feff}0123456789abcdef\r\n").unwrap();
        Backend::start_in(folder, &format!("--renderer 2d --web {address} --web-token-file token"))
    };
    let first = start("127.0.0.1:0");
    let url = first.url();
    let mut browser = Browser::open(&url);
    drop(first);
    browser.run("await page.getByText('Reconnecting').waitFor()");
    let second = start(url.split('/').nth(2).unwrap());
    let mut vm = Vm::connect(&second, Flavour::CloudHypervisor);
    vm.show(0, 1, &Picture::pattern(300, 200, 1));
    browser.wait_for(&Picture::pattern(300, 200, 1));

    browser.run("await page.click('#follow')");
    wait_until("the guest is asked to match the window", || vm.modes()[0].0 == 1400);
}

#[test]
fn the_page_sends_keys_text_wheels_and_captured_motion() {
    let (backend, mut vm) = Vm::start(&format!("{SERVE} {INPUT}"));
    vm.show(0, 1, &Picture::pattern(512, 256, 1));
    let [mut keyboard, mut tablet, mut mouse] = Device::all(&backend);
    let mut browser = Browser::open(&backend.url());
    browser.run("await page.keyboard.press('Shift+ArrowUp'); await page.click('#reboot')");
    keyboard.expect_keys("+42 +103 -103 -42 +29 +56 +111 -111 -56 -29");

    let paste =
        |text: &str| format!("await page.fill('#text', '{text}'); await page.click('#type');");
    browser.run(&format!(
        "await page.click('#paste'); {} await page.getByText('no key for').waitFor()",
        paste("a→")
    ));
    browser.run(&paste("A1"));
    keyboard.expect_keys("+42 +30 -30 -42 +2 -2");

    browser.run(
        "await page.click('#actual'); const box = await page.locator('canvas').boundingBox();
         await page.mouse.click(box.x + 100, box.y + 50, { button: 'right' }); await page.mouse.wheel(100, 0)",
    );
    assert_eq!(
        tablet.until((1, 0x111, 1)).last_chunk(),
        Some(&[(EV_ABS, 0, 100 * 64 + 32), (EV_ABS, 1, 50 * 128 + 64)])
    );
    tablet.until((EV_REL, 6, 1));

    browser.run(
        "await page.click('#capture'); await page.waitForFunction(() => document.pointerLockElement);
         await page.dispatchEvent('canvas', 'pointermove', { movementX: -7, movementY: 9 })",
    );
    assert_eq!(mouse.until((EV_REL, 1, 9)).last(), Some(&(EV_REL, 0, -7)));
}
