//! Layouts, and viewers that send keysyms.

use super::{ALT, CAPS_LOCK_LIGHT, CONTROL, Device, INPUT, NUM_LOCK_LIGHT, SHIFT, start, tap};
use crate::rfb::{LEDS, Viewer};
use crate::support::{Backend, stderr, stdout, virtgpud};
use crate::vmm::words_of;

/// Taps the last keysym while the others are held.
fn chord(viewer: &mut Viewer, keysyms: &[u32]) {
    keysyms.iter().for_each(|&keysym| viewer.keysym(keysym, true));
    keysyms.iter().rev().for_each(|&keysym| viewer.keysym(keysym, false));
}

#[test]
fn scancodes_win_and_keysyms_get_the_modifiers_that_they_need() {
    let (_backend, _vm, [mut keyboard, ..], mut viewer) = start("--keyboard-layout de");
    [(0x15, true), (0x15, true), (0x15, false), (0xc8, true), (0xc8, false)]
        .into_iter()
        .for_each(|(code, down)| viewer.scancode(code, down));
    keyboard.expect_keys("+21 -21 +103 -103");
    "yZ@ê".chars().for_each(|character| tap(&mut viewer, character.into()));
    keyboard.expect_keys("+44 -44  +42 +21 -21 -42  +100 +16 -16 -100  +41 -41 +18 -18");
    // A US keyboard makes # with Shift, and a German one without.
    viewer.keysym(SHIFT, true);
    tap(&mut viewer, '#'.into());
    viewer.keysym('A'.into(), true);
    viewer.keysym(SHIFT, false);
    viewer.keysym('a'.into(), false);
    keyboard.expect_keys("+42 -42 +43 -43 +42  +30 -42 -30");
}

#[test]
fn lock_lights_reach_the_viewer_and_are_allowed_for() {
    let (_backend, _vm, [mut keyboard, ..], mut viewer) = start("--paste immediate");
    assert_eq!(viewer.notice(LEDS).1, [0]);
    keyboard.set_light(CAPS_LOCK_LIGHT, true);
    assert_eq!(viewer.notice(LEDS).1, [4]);
    viewer.clipboard(b"aA1");
    keyboard.expect_keys("+42 +30 -30 -42 +30 -30 +2 -2");
}

#[test]
fn text_follows_any_layout_of_xkb() {
    for (typed, name, text, keys) in [
        ("FR", "fr", "aqm1ê", "+16 -16 +30 -30 +39 -39 +42 +2 -2 -42 +26 -26 +18 -18"),
        ("ru", "ru", "яЯ.", "+44 -44 +42 +44 -44 -42 +53 -53"),
        ("US(Dvorak)", "us(dvorak)", "oe", "+31 -31 +32 -32"),
        ("de(t3)", "de(T3)", "z", "+21 -21"),
    ] {
        let (backend, _vm, [keyboard, ..], _) = start(&format!("--keyboard-layout {typed}"));
        let mut keyboard = keyboard.with_room();
        assert_eq!(backend.status()["keyboard_layout"], name);
        stdout(backend.run(&["type", text]));
        keyboard.expect_keys(keys);
    }
}

#[test]
fn an_unknown_layout_gets_the_choices() {
    for (layout, words) in [
        ("french", "fr, "),
        ("fr(azerty2)", "fr(bepo)"),
        ("us,ru", "expected one XKB layout"),
        ("../us", "expected one XKB layout"),
    ] {
        let output = virtgpud().args(["run", "--keyboard-layout", layout, "--", "true"]).output();
        let complaint = stderr(output.unwrap(), 2);
        assert!(complaint.contains(words), "{complaint}");
    }
}

#[test]
fn three_layouts_need_no_xkb_data() {
    let bare = |layout: &str| {
        let mut command = virtgpud();
        let options = "--renderer 2d --socket-path gpu.sock --control control.sock";
        command
            .args(options.split(' ').chain(INPUT.split(' ')))
            .args(["--keyboard-layout", layout]);
        command.envs(["XKB_CONFIG_ROOT", "XLOCALEDIR"].map(|name| (name, "/nonexistent")));
        command
    };
    for (layout, text, keys) in [
        ("us", "@", "+42 +3 -3 -42"),
        ("gb", "@", "+42 +40 -40 -42"),
        ("de", "@é", "+100 +16 -16 -100 +13 -13 +18 -18"),
    ] {
        let backend =
            Backend::spawn(&mut bare(layout), tempfile::tempdir().unwrap()).ready("waiting for");
        let mut keyboard = Device::connect(&backend, "keyboard").with_room();
        stdout(backend.run(&["type", text]));
        keyboard.expect_keys(keys);
    }
    assert!(stderr(bare("fr").output().unwrap(), 2).contains("install xkb-data"));
}

#[test]
fn the_keypad_means_what_the_viewer_means_whatever_num_lock_says() {
    const ONE: u32 = 0xffb1;
    const END: u32 = 0xff9c;
    let (_backend, _vm, [mut keyboard, ..], mut viewer) = start("--keyboard-layout fr");
    [ONE, END].into_iter().for_each(|keysym| tap(&mut viewer, keysym));
    keyboard.expect_keys("+42 +2 -2 -42  +79 -79");
    assert_eq!(viewer.notice(LEDS).1, [0]);
    keyboard.set_light(NUM_LOCK_LIGHT, true);
    assert_eq!(viewer.notice(LEDS).1, [2]);
    [ONE, END].into_iter().for_each(|keysym| tap(&mut viewer, keysym));
    keyboard.expect_keys("+79 -79  +107 -107");
    // Shift is let go first, so the key is released under its other name.
    [(SHIFT, true), (END, true), (SHIFT, false), (ONE, false)]
        .into_iter()
        .for_each(|(keysym, down)| viewer.keysym(keysym, down));
    keyboard.expect_keys("+42 +107 -42 -107");
}

#[test]
fn a_typed_key_is_never_left_down_while_the_ring_is_full() {
    let (_backend, _vm, [mut keyboard, ..], mut viewer) = start("--paste immediate");
    viewer.clipboard(b"L");
    // Shift, the key and their two ends of report would fill the ring.
    let vmm = &mut keyboard.0;
    let shift = [(); 2].map(|()| words_of(&vmm.rings[0].take(&vmm.ram)));
    assert_eq!(shift, [[1 | 42 << 16, 1], [0, 0]]);
    // The device serves this ring after the other.
    keyboard.set_light(NUM_LOCK_LIGHT, false);
    assert!(keyboard.is_quiet());
    (0..2).for_each(|_| keyboard.0.rings[0].offer(&keyboard.0.ram, &[], 1, 8));
    keyboard.expect_keys("+38 -38 -42");
}

#[test]
fn the_altgr_of_windows_types_without_ctrl() {
    const ALT_R: u32 = ALT + 1;
    for (layout, keys) in [("de", "-29 +16 -16 +29"), ("us", "-100 -29 +42 +3 -3 +100 +29 -42")] {
        let (_backend, _vm, [mut keyboard, ..], mut viewer) =
            start(&format!("--keyboard-layout {layout}"));
        chord(&mut viewer, &[CONTROL, ALT_R, '@'.into()]);
        keyboard.expect_keys(&format!("+29 +100 {keys} -100 -29"));
        chord(&mut viewer, &[CONTROL, ALT_R, 't'.into()]);
        keyboard.expect_keys("+29 +100 +20 -20 -100 -29");
    }
}

#[test]
fn other_scripts_type_and_make_shortcuts() {
    let (_backend, _vm, [mut keyboard, ..], mut viewer) = start("--keyboard-layout ru");
    [0x6d1, 0x100044f].into_iter().for_each(|ya| tap(&mut viewer, ya));
    keyboard.expect_keys("+44 -44 +44 -44");
    [0x6d3, 'c'.into()].into_iter().for_each(|c| chord(&mut viewer, &[CONTROL, c]));
    keyboard.expect_keys(&"+29 +46 -46 -29 ".repeat(2));

    // These are Cyrillic es, Greek psi and Hebrew bet, which all lie on C; and Cyrillic ef, on A.
    for (layout, a) in [("us", 30), ("fr", 16)] {
        let (_backend, _vm, [mut keyboard, ..], mut viewer) =
            start(&format!("--keyboard-layout {layout}"));
        [0x6d3, 0x7f8, 0xce1, 0x6c6].into_iter().for_each(|it| chord(&mut viewer, &[CONTROL, it]));
        keyboard.expect_keys(&format!("{} +29 +{a} -{a} -29", "+29 +46 -46 -29 ".repeat(3)));
        chord(&mut viewer, &[CONTROL, SHIFT, 0x6f3]);
        keyboard.expect_keys("+29 +42 +46 -46 -42 -29");
    }
}

#[test]
fn key_takes_every_keysym_name() {
    let (backend, _vm, [keyboard, ..], _) = start("--keyboard-layout de");
    let mut keyboard = keyboard.with_room();
    let names = "key XF86AudioMute xf86_audioplay ISO_Left_Tab eacute Adiaeresis kpend ctrl+Ä";
    stdout(backend.run(&names.split(' ').collect::<Vec<_>>()));
    keyboard.expect_keys("+113 -113 +164 -164  +42 +15 -15 -42  +13 -13 +18 -18");
    keyboard.expect_keys("+42 +40 -40 -42  +79 -79  +29 +40 -40 -29");
    let complaint = stderr(backend.run(&["key", "Cyrillic_ya"]), 1);
    assert!(complaint.contains("the de layout has no key for \"Cyrillic_ya\""), "{complaint}");
}
