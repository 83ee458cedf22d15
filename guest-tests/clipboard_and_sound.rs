//! The clipboard and the sound card of the built-in desktops.

use std::fs::{self, File};
use std::process::Output;
use std::sync::LazyLock;

use serde_json::Value;

use crate::harness::{DESKTOP_IMAGE, DESKTOP_PACKAGES, NEW_QEMU, Started};
use crate::rfb::Viewer;
use crate::support::{Audio, Picture, ensure, eventually, stderr, stdout, wait_until};

const XCLIP: &str = "xclip -selection clipboard";
const SERVER_CUT_TEXT: u8 = 3;

fn start(options: &str) -> Started {
    LazyLock::force(&DESKTOP_IMAGE);
    Started::new(&format!(
        "--package {DESKTOP_PACKAGES} --resolution 640x480 --user 1000 --vnc 127.0.0.1:0 --insecure {options}"
    ))
}

fn status(guest: &Started) -> Value {
    serde_json::from_str(&guest.ask("status --json")).unwrap()
}

/// Gives the guest `data` to paste.
fn give(guest: &Started, data: &[u8]) {
    let path = guest.place.path("given");
    fs::write(&path, data).unwrap();
    stdout(guest.command("clipboard set").stdin(File::open(path).unwrap()).output().unwrap());
}

/// Has an X11 program copy `data`. It returns once that owns the clipboard.
fn copy(guest: &Started, target: &str, data: &[u8]) {
    fs::write(guest.place.path("copied"), data).unwrap();
    guest.exec(&format!("{XCLIP} -t {target} copied >/dev/null 2>&1"));
    // Only xclip lists that target first.
    wait_until("xclip owns it", || {
        guest.exec(&format!("{XCLIP} -t TARGETS -o || :")).starts_with("TARGETS")
    });
}

#[track_caller]
fn expect_empty(output: Output) {
    let message = stderr(output, 1);
    assert!(message.contains("holds no text or picture"), "{message}");
}

/// No step here waits for the one before: each command returns only when it has had its effect.
fn check_x11_programs(guest: &Started, long_lines: usize) {
    expect_empty(guest.run("clipboard get"));
    let long = "é→ a line\n".repeat(long_lines).into_bytes();
    let contents = [
        ("UTF8_STRING", "Grüße → 客人\n".into(), "Привет ✓".into()),
        ("UTF8_STRING", long[2..].to_vec(), long),
        ("image/png", Picture::pattern(64, 48, 1).to_png(), Picture::pattern(64, 48, 2).to_png()),
    ];
    for (target, inward, outward) in contents {
        give(guest, &inward);
        guest.exec(&format!("{XCLIP} -t {target} -o | cmp - given"));
        copy(guest, target, &outward);
        assert!(guest.run("clipboard get").stdout == outward, "{target}");
    }
    let message = stderr(guest.run("send given"), 1);
    assert!(message.contains("through --share"), "{message}");
}

/// A viewer stays through a reset, and hears of copies although nobody has asked for the clipboard.
fn check_viewer_and_reset(guest: &Started) {
    let mut viewer = Viewer::connect_to(status(guest)["heads"][0]["vnc"].as_str().unwrap(), &[]);
    give(guest, b"a secret of the test before");
    guest.ask("reset");
    assert_eq!(guest.exec(&format!("{XCLIP} -o 2>/dev/null || :")), "");
    copy(guest, "UTF8_STRING", b"for the viewer");
    while viewer.message(SERVER_CUT_TEXT) != b"for the viewer" {}
    viewer.clipboard(b"from the viewer");
    wait_until("the guest has it", || guest.exec(&format!("{XCLIP} -o || :")) == "from the viewer");
}

fn check_wayland_program(guest: &Started) {
    guest.ask("reset");
    guest.ask("exec --background --env GDK_BACKEND=wayland -- mousepad");
    guest.ask("wait --text Search --timeout 2m");
    guest.ask("type early");
    guest.ask("key ctrl+a ctrl+x");
    let expect_copy = |text: &str| {
        eventually(|| {
            let copied = guest.run("clipboard get").stdout;
            ensure(copied == text.as_bytes(), || String::from_utf8_lossy(&copied).into())
        })
    };
    expect_copy("early");
    give(guest, "Grüße from outside".as_bytes());
    guest.ask("key ctrl+v");
    guest.ask("wait --text from");
    guest.ask("type !");
    guest.ask("key ctrl+a ctrl+c");
    expect_copy("Grüße from outside!");
    assert!(!guest.ask("log").contains("from outside"));
}

fn check_tone(options: &str) {
    const HERTZ: [f64; 2] = [440.0, 1000.0];
    let guest = start(&format!("{options} --record all.mp4"));
    fs::write(guest.place.path("tone"), Audio::tone(HERTZ, 2.0).bytes()).unwrap();
    guest.ask("reset");
    guest.exec("aplay -f dat tone");
    wait_until("it has ended", || status(&guest)["sound"] == "silent");
    guest.ask("stop");
    Audio::of_video(&guest.place.path("all.mp4")).has_tone(HERTZ, 1.0).unwrap();
}

fn on_both_qemus(check: impl Fn(&str)) {
    check(&format!("--qemu {}", NEW_QEMU.display()));
    check("--gpu-device vhost-user-gpu");
}

#[test]
fn xorg_shares_texts_and_pictures_and_a_reset_forgets_them() {
    let guest = start(&format!("--desktop x11 --qemu {}", NEW_QEMU.display()));
    // xclip hands a text of this size over in pieces.
    check_x11_programs(&guest, 200_000);
    check_viewer_and_reset(&guest);
}

#[test]
#[ignore = "long; run scripts/test long"]
fn weston_shares_the_clipboard_of_both_kinds_of_program() {
    on_both_qemus(|qemu| {
        let guest = start(&format!("--desktop wayland {qemu}"));
        check_wayland_program(&guest);
        guest.ask("reset");
        // xclip serves one transfer in pieces at a time, and weston never finishes its own.
        check_x11_programs(&guest, 30_000);
        check_viewer_and_reset(&guest);
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn both_desktops_play_a_tone_after_a_reset() {
    for desktop in ["wayland", "x11"] {
        on_both_qemus(|qemu| check_tone(&format!("--desktop {desktop} {qemu}")));
    }
}
