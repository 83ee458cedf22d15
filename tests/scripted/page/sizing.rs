//! The picture's size: sharp on any screen, and following the window where that works.

use super::start;
use crate::agent::{AGENT, Agent};
use crate::remote::{SERVE, serve};
use crate::support::{Backend, Browser, Engine, Picture, eventually, wait_until};
use crate::vmm::{Flavour, Vm};

const MARK: u32 = 0xff00ff;
const LIT: &str = "document.querySelector('.group [aria-pressed=true]').id";

in_both_browsers!(each_pixel_is_exact_at_any_ratio);

/// Any resampling shows on this. Its frame marks it on the page.
fn checks(width: u32, height: u32) -> Picture {
    let is_edge = |x, y| x == 0 || y == 0 || x == width - 1 || y == height - 1;
    Picture::draw(width, height, |x, y| if is_edge(x, y) { MARK } else { (x + y) % 2 * 0xffffff })
}

#[track_caller]
fn wait_for_exact(browser: &mut Browser, state: &str, picture: &Picture, scale: u32) {
    let expected = Picture::draw(picture.width * scale, picture.height * scale, |x, y| {
        picture.at(x / scale, y / scale)
    });
    eventually(|| {
        let page = browser.save_page(state);
        page.crop(page.bounds_of(MARK).ok_or("the picture is not there")?).equals(&expected)
    });
}

fn each_pixel_is_exact_at_any_ratio(engine: Engine) {
    let ratios: &[f64] = if engine == Engine::Chromium { &[1.1, 1.5, 2.0] } else { &[1.5] };
    for &ratio in ratios {
        let backend = Backend::start(SERVE);
        let mut vm = Vm::connect(&backend, Flavour::CloudHypervisor);
        vm.show(0, 1, &checks(333, 211));
        let mut browser = Browser::dense(engine, ratio).visit(&backend.url());
        browser.evaluate("document.querySelector('#actual').click()");
        wait_for_exact(&mut browser, "actual", &checks(333, 211), 1);

        let mut follow = |browser: &mut Browser, button: &str, resource: u32, scale: u32| {
            let earlier = vm.modes()[0];
            browser.evaluate(&format!("document.querySelector('{button}').click()"));
            wait_until("the guest is asked to match the window", || vm.modes()[0] != earlier);
            let (width, height) = vm.modes()[0];
            let wanted = browser.evaluate("innerWidth * devicePixelRatio").as_f64().unwrap();
            assert!((f64::from(width * scale) - wanted).abs() < 2.0, "{width} for {wanted}");
            vm.show(0, resource, &checks(width, height));
            wait_for_exact(browser, "follow", &checks(width, height), scale);
        };
        follow(&mut browser, "#follow", 2, 1);
        if ratio == 2.0 {
            follow(&mut browser, "#large", 3, 2);
        }
        browser.assert_no_errors();
    }
}

#[test]
fn resize_is_lit_only_while_it_works() {
    let (backend, vm) = serve(&checks(700, 400), "");
    let _window = vm.open_window(&[]);
    let mut browser = Browser::open(&backend.url());
    wait_for_exact(&mut browser, "fit", &checks(700, 400), 2);
    browser.click("#follow");
    browser.wait_for_text("cannot be resized");
    assert_eq!(browser.evaluate(LIT), "fit");
    browser.save_page("cannot");

    let (backend, mut vm, _devices) = start(AGENT);
    let _window = vm.open_window(&[]);
    browser = browser.visit(&backend.url());
    assert_eq!(browser.evaluate(LIT), "fit");
    let mut agent = Agent::connect(&backend);
    assert_eq!(agent.expect_size().0, 1400);
    browser.wait_for_element("#follow[aria-pressed=true]");
    browser.run("await page.setViewportSize({ width: 1003, height: 700 })");
    let size = std::iter::repeat_with(|| agent.expect_size()).find(|size| size.0 == 1000).unwrap();
    browser.wait_for_text("has not followed");
    assert_eq!(browser.evaluate(LIT), "fit");

    vm.show(0, 2, &checks(size.0, size.1));
    browser.wait_for_element("#follow[aria-pressed=true]");
    vm.show(0, 3, &checks(640, 480));
    browser.wait_for_element("#fit[aria-pressed=true]");
    vm.show(0, 4, &checks(size.0, size.1));
    browser.wait_for_element("#follow[aria-pressed=true]");
    drop(agent);
    browser.wait_for_element("#fit[aria-pressed=true]");
}

#[test]
fn a_second_browser_has_the_size_only_until_it_leaves() {
    let (backend, mut vm, _devices) = start(AGENT);
    let mut agent = Agent::connect(&backend);
    let mut browser = Browser::open(&backend.url());
    let mut resources = 2..;
    let mut follow = |width: u32| {
        let size =
            std::iter::repeat_with(|| agent.expect_size()).find(|size| size.0 == width).unwrap();
        vm.show(0, resources.next().unwrap(), &checks(size.0, size.1));
    };
    follow(1400);
    browser.run(&format!(
        "tools.other = await page.context().newPage();
         await tools.other.setViewportSize({{ width: 904, height: 600 }}); await tools.other.goto('{}')",
        backend.url()
    ));
    follow(904);
    browser.wait_for_text("Another viewer has set the guest's size");
    browser.save_page("taken");
    browser.run("await tools.other.close()");
    follow(1400);
    browser.wait_for_element("#follow[aria-pressed=true]");
    assert_eq!(browser.run("return page.locator('.notice').count()"), 0);
}
