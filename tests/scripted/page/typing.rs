//! Pastes that are typed.

use super::relay::{Fault, Relay};
use super::{RIGHT, start};
use crate::input::Device;
use crate::support::{Browser, Engine};

const F1: u16 = 59;

in_both_browsers!(curly_quotes_are_offered_plain_and_a_double_click_stays_out_of_the_guest);

fn curly_quotes_are_offered_plain_and_a_double_click_stays_out_of_the_guest(engine: Engine) {
    let (backend, _vm, [mut keyboard, mut tablet, _]) = start("");
    let mut browser = Browser::headless(engine).visit(&backend.url());
    browser.click("#paste");
    browser.run("await page.fill('#text', '\\ufeffA’1→\\n')");
    browser.wait_for_text("plain characters for ’");
    browser.wait_for_text("leave out U+FEFF →");
    browser.save_page("no-key");
    browser.run("await page.getByText('Type it anyway').dblclick()");
    browser.press("b");
    keyboard.expect_keys("+42 +30 -30 -42  +40 -40  +2 -2  +28 -28  +48 -48");
    browser.wait_for_text("Typed 4 of 4 characters");
    browser.run("await page.mouse.click(...await tools.at(10, 200), { button: 'right' })");
    assert_eq!(tablet.click_at(RIGHT), (10, 200));
    browser.assert_no_errors();
}

/// A text in which a lost or doubled character shows.
fn digits(length: usize) -> String {
    "123456789".chars().cycle().take(length).collect()
}

/// Follows the typing of `digits`.
struct Reader {
    keyboard: Device,
    count: usize,
}

impl Reader {
    /// Returns false for F1, which the tests press as a mark.
    fn take(&mut self) -> bool {
        let key = self.keyboard.next_event().1;
        assert_eq!(self.keyboard.next_event(), (1, key, 0));
        if key != F1 {
            assert_eq!(usize::from(key), 2 + self.count % 9, "at {}", self.count);
            self.count += 1;
        }
        key != F1
    }

    fn take_some(&mut self, count: usize) {
        (0..count).for_each(|_| assert!(self.take()));
    }

    /// The page must name exactly what the guest has got.
    #[track_caller]
    fn check_count(&mut self, browser: &mut Browser) {
        let said = browser.wait_for_text("Typing stopped after").replace(',', "");
        browser.press("F1");
        while self.take() {}
        assert!(
            said.contains(&format!("after {} of 70000 characters", self.count)),
            "{}: {said}",
            self.count
        );
    }
}

#[test]
fn a_long_paste_can_be_stopped_reloaded_and_cut_off_and_goes_on_where_it_was() {
    let (backend, _vm, [keyboard, ..]) = start("--type-delay 0");
    let (relay, mut guest) = (Relay::start(&backend), Reader { keyboard, count: 0 });
    let mut browser = Browser::open(&relay.url);
    browser.paste_by_typing(&digits(70_000));
    guest.take_some(9000);
    browser.wait_for_text("Typing: 9,00");
    browser.save_page("typing");
    browser.click("#paste");
    browser.run("await page.fill('#text', 'the next text')");
    let close = "document.querySelector('#clipboard .close').click(), document.activeElement.id";
    assert_eq!(browser.evaluate(close), "keys");
    // This was meant to follow the whole text.
    browser.press("Enter Escape");
    guest.check_count(&mut browser);
    browser.save_page("stopped");

    browser.click(".notice>.action");
    guest.take_some(100);
    browser.run("await page.getByRole('button', { name: 'Stop' }).dblclick({ delay: 60 })");
    guest.check_count(&mut browser);
    assert_eq!(browser.run("return page.inputValue('#text')"), "the next text");

    // The typing ends under a press, whose release is on the new button or beside it.
    for release in ["await page.hover('.notice>.action')", "await page.hover('.notice p')"] {
        browser.click(".notice>.action");
        guest.take_some(100);
        browser.run(
            "await page.getByRole('button', { name: 'Stop' }).hover(); await page.mouse.down()",
        );
        browser.press("Escape");
        browser.wait_for_text("Typing stopped after");
        browser.run(&format!("{release}; await page.mouse.up()"));
        guest.check_count(&mut browser);
    }

    browser.click(".notice>.action");
    guest.take_some(100);
    browser.reload();
    guest.check_count(&mut browser);
    assert_eq!(
        browser.evaluate("Object.values(sessionStorage).join().includes('123456789123')"),
        false
    );

    browser.click(".notice>.action");
    guest.take_some(100);
    relay.set(Fault::Dead);
    guest.take_some(100);
    browser.wait_for_text("Typing was cut off after at least");
    relay.set(Fault::None);
    guest.check_count(&mut browser);
    browser.assert_no_errors();
}
