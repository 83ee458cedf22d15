//! The guest's small answers to input, which overtake a head's own connection.

use super::relay::{Fault, Relay};
use super::{screen, start};
use crate::support::{Browser, Engine, Picture};
use crate::vmm::Vm;

in_both_browsers!(a_typed_letter_overtakes_a_stuck_picture_and_leaves_no_trace);

/// Has the guest draw `part`, and draws it into `whole` too.
fn draw(vm: &mut Vm, whole: &mut Picture, (x, y): (u32, u32), part: &Picture) {
    whole.paste(x, y, part);
    vm.update(1, x, y, part);
}

fn a_typed_letter_overtakes_a_stuck_picture_and_leaves_no_trace(engine: Engine) {
    const CARET: (u32, u32) = (400, 200);
    let (backend, mut vm, [mut keyboard, ..]) = start("");
    let relay = Relay::start(&backend);
    let mut browser = Browser::headless(engine).visit(&relay.url);
    let page = Picture::noise(512, 256, 0);
    let mut guest = page.clone();
    vm.update(1, 0, 0, &page);
    browser.wait_for(&page);
    let letter = Picture::pattern(8, 16, 1);

    // A scroll is on its way, and will copy the place of the letter.
    relay.set(Fault::DeadPictures);
    let updates = backend.figure("/viewers/0/updates");
    let scrolled = guest.crop([0, 64, 512, 192]);
    draw(&mut vm, &mut guest, (0, 0), &scrolled);
    backend.wait_for_status("/viewers/0/updates", updates + 1);
    browser.press("a");
    keyboard.expect_keys("+30 -30");
    draw(&mut vm, &mut guest, CARET, &letter);
    let mut previewed = page;
    previewed.paste(CARET.0, CARET.1, &letter);
    browser.wait_for(&previewed);

    relay.set(Fault::None);
    browser.wait_for(&guest);
    browser.assert_no_errors();
}

#[test]
fn a_preview_that_no_update_confirms_is_taken_off() {
    let (backend, mut vm, [mut keyboard, ..]) = start("");
    let relay = Relay::start(&backend);
    let mut browser = Browser::open(&relay.url);
    browser.wait_for(&screen());
    relay.set(Fault::DeadPictures);
    browser.press("a");
    keyboard.expect_keys("+30 -30");
    let mut guest = screen();
    draw(&mut vm, &mut guest, (9, 9), &Picture::pattern(8, 16, 1));
    browser.wait_for(&guest);
    browser.wait_for(&screen());
}
