//! Working in a real guest from real viewers.

use serde_json::json;

use crate::desktops::{PANEL, start_weston, start_weston_with};
use crate::display::check_console;
use crate::harness::{Guest, HEADLESS, Setup};
use crate::support::{Browser, Picture, TigerVnc, ensure, eventually, stdout, wait_until};

/// Every printable character of ASCII.
fn ascii() -> String {
    (' '..='~').collect()
}

pub fn boot(options: &str) -> Guest {
    let backend = format!("--config remote.toml --vnc 127.0.0.1:0 --web 127.0.0.1:0 {options}");
    let guest =
        Guest::launch(Setup { backend: &backend, config: "remote.cfg", ..HEADLESS }).booted();
    wait_until("the guest reads its input", || {
        guest.backend.status()["input"] == json!(["keyboard", "tablet", "mouse"])
    });
    guest
}

/// The red mark in the top-left corner of the terminal.
fn terminal(screen: &Picture) -> Result<[u32; 4], String> {
    screen.bounds_of(0xd50000).ok_or("there is no terminal".to_owned())
}

/// Opens a terminal with a shell that has painted its first line.
pub fn open_terminal(guest: &mut Guest) -> [u32; 4] {
    open_terminal_with(guest, "sh")
}

fn open_terminal_with(guest: &mut Guest, command: &str) -> [u32; 4] {
    guest.run(&format!(r#"printf '%s\n' '#!/bin/sh' 'printf "\033[2J\033[H\033[48;5;196m    \033[m\n"; exec {command}' >/tmp/shell; chmod +x /tmp/shell"#));
    guest.spawn("terminal", "weston-terminal --shell=/tmp/shell");
    eventually(|| terminal(&guest.backend.screenshot().checked(".png", |_| Ok(()))?))
}

/// Checks that a VNC viewer sees the console, and that a typed line arrives there.
pub fn check_viewer_and_keyboard(guest: &mut Guest, line: &str) {
    let console = check_console(guest);
    TigerVnc::start(&guest.backend, console.width, console.height, "")
        .wait_for(|seen| seen.equals(&console));
    read_console_line(guest);
    stdout(guest.backend.run(&["type", &format!("{line}\n")]));
    guest.wait_for(&format!("grep -qx '{line}' /tmp/line"));
}

/// Has the next line that is typed on the console written to `/tmp/line`.
fn read_console_line(guest: &mut Guest) {
    guest.run("exec 4</dev/tty1; head -n 1 <&4 >/tmp/line 2>&1 &");
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_person_types_and_drags_in_weston_from_the_browser() {
    let mut guest = boot("");
    start_weston(&mut guest, "us");
    let mut browser = Browser::open(&guest.backend.url());
    let tigervnc = TigerVnc::start(&guest.backend, 1280, 800, "");
    let [x, y, ..] = open_terminal(&mut guest);

    browser.run("await page.click('#actual'); for (const key of 'ls Shift+Period /tmp/typed Enter'.split(' ')) await (key.match(/^[A-Z]/) ? page.keyboard.press(key) : page.keyboard.type(key))");
    guest.wait_for("grep -qx usr /tmp/typed");
    let text = format!("{}\n", ascii()).repeat(5);
    browser.paste_by_typing(&format!("cat >/tmp/pasted <<'END'\n{text}END\ntouch /tmp/done\n"));
    guest.wait_for("test -e /tmp/done");
    assert_eq!(guest.run("cat /tmp/pasted"), text.trim_end());

    // The terminal hides the pointer at each key, so the last must have come before that moves.
    browser.paste_by_typing("rm /tmp/done; /tmp/shell\n");
    guest.wait_for("! test -e /tmp/done");
    eventually(|| {
        ensure(terminal(&guest.backend.screenshot())?[..2] == [x, y], || {
            "the mark is elsewhere".into()
        })
    });
    let (dx, dy) = (if x > 200 { -90 } else { 90 }, if y > 200 { -60 } else { 60 });
    browser.run(&format!(
        "const box = await page.locator('canvas').boundingBox(); tools.grip = [box.x + {x} + 150, box.y + {y} - 18];
         await page.mouse.move(...tools.grip)"
    ));
    // Weston tells the terminal of a pointer only once that has moved; the terminal then draws it.
    guest.wait_for_screen(|screen| {
        ensure(screen.crop([x + 150, y - 14, 4, 8]).count(0) > 8, || "there is no pointer".into())
    });
    browser.run("await page.mouse.down()");
    // The window follows only from the moment at which the terminal has asked weston to move it.
    let moved = eventually(|| {
        browser.run(&format!("await page.mouse.move(...tools.grip); await page.mouse.move(tools.grip[0] + {dx}, tools.grip[1] + {dy})"));
        let [new_x, new_y, ..] = terminal(&browser.canvas())?;
        ensure((new_x as i32 - x as i32, new_y as i32 - y as i32) == (dx, dy), || {
            format!("it went from {x},{y} to {new_x},{new_y}")
        })?;
        Ok([new_x, new_y])
    });
    browser.run("await page.mouse.up()");
    tigervnc.wait_for(|seen| {
        ensure(terminal(seen)?[..2] == moved && seen.at(1270, 9) == PANEL, || {
            "the window is elsewhere".into()
        })
    });
    browser.save_page("dragged");
}

#[test]
#[ignore = "long; run scripts/test long"]
fn text_arrives_whole_on_other_layouts() {
    let russian = "Съешь же ещё этих мягких французских булок, да выпей чаю! №5: 100% (\"да\")?";
    for (layout, text) in [
        ("de", ascii() + "äöüÄÖÜß§°µ€²³ éèêÂ´"),
        ("gb", ascii() + "£¬€"),
        ("fr", ascii() + "àçéèùâêîôûëïüÉÀ€£µ§°²"),
        ("ru", russian.into()),
        ("us(dvorak)", ascii()),
    ] {
        // An emulated weston that has only just started can fall behind the default pace.
        let mut guest = boot(&format!("--keyboard-layout {layout} --type-delay 50ms"));
        start_weston(&mut guest, layout);
        open_terminal_with(&mut guest, "head -n 1 >/tmp/pasted");
        let mut browser = Browser::open(&guest.backend.url());
        browser.paste_by_typing(&format!("{text}\n"));
        // weston-terminal puts a NUL after each character outside ASCII.
        assert_eq!(guest.wait_for(r"tr -d '\0' </tmp/pasted | grep ."), text);
    }
}

#[test]
fn moving_the_pointer_wakes_a_sleeping_screen() {
    let mut guest = boot("--renderer 2d");
    start_weston_with(&mut guest, "us", 10);
    wait_until("the screen sleeps", || guest.backend.try_screenshot(&[]).is_err());
    stdout(guest.backend.run(&["move", "300", "200"]));
    guest.wait_for_screen(|screen| ensure(screen.at(1270, 9) == PANEL, || "it is dark".into()));
}

#[test]
fn viewers_and_input_outlive_a_pause_and_a_reboot() {
    let mut guest = boot("");
    let viewer = TigerVnc::start(&guest.backend, 1280, 800, "");
    let mut browser = Browser::open(&guest.backend.url());
    let mut type_line = |guest: &mut Guest, line: &str| {
        let console = check_console(guest);
        viewer.wait_for(|seen| seen.equals(&console));
        read_console_line(guest);
        browser.run(&format!("await page.keyboard.type('{line}\\n')"));
        guest.wait_for(&format!("grep -qx '{line}' /tmp/line"));
    };
    guest.qmp("stop");
    guest.qmp("cont");
    type_line(&mut guest, "after a pause");
    let mut guest = guest.reboot();
    type_line(&mut guest, "after a reboot");
    let ids: Vec<_> = guest.backend.status()["viewers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|viewer| viewer["id"].clone())
        .collect();
    assert_eq!(ids, [1, 2], "neither had to reconnect");
}

#[test]
fn lock_lights_wheels_and_the_relative_mouse_reach_linux() {
    let mut guest = boot("");
    let mut browser = Browser::open(&guest.backend.url());
    // With Caps Lock on, the text is right only if the backend has seen its light.
    read_console_line(&mut guest);
    stdout(guest.backend.run(&["key", "Caps_Lock"]));
    guest.wait_for("grep -q 1 /sys/class/leds/*capslock/brightness");
    stdout(guest.backend.run(&["type", "Mixed Case\n"]));
    guest.wait_for("grep -qx 'Mixed Case' /tmp/line");

    // Each line is an event's type, code and value.
    for device in ["tablet", "mouse"] {
        let node = guest.input_node(device);
        guest.run(&format!(
            "exec 4<{node}; stdbuf -oL od -An -v -td2 -w24 <&4 >/tmp/{device} 2>&1 &"
        ));
    }
    browser.run("await page.hover('canvas'); await page.mouse.wheel(0, 100); await page.mouse.wheel(100, 0)");
    browser.run("await page.click('#capture'); await page.waitForFunction(() => document.pointerLockElement)");
    browser
        .run("await page.dispatchEvent('canvas', 'pointermove', { movementX: -7, movementY: 9 })");
    for (device, event) in [
        ("tablet", "2 8 -1 -1"),
        ("tablet", "2 6 1 0"),
        ("mouse", "2 0 -7 -1"),
        ("mouse", "2 1 9 0"),
    ] {
        guest.wait_for(&format!("tr -s ' ' </tmp/{device} | grep ' {event}$'"));
    }
}
