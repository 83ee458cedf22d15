//! The console, dumb buffers, modes, heads and the cursor.

use crate::harness::{Guest, HEADLESS, Setup};
use crate::support::{Picture, ensure, stdout};

/// Writes blue and red cells at known places of the console, and waits to see them.
pub fn check_console(guest: &mut Guest) -> Picture {
    guest.run(
        r"printf '\033c\033[3;5H\033[41m    \033[9;2H\033[44m  \033[m\n\nvirtgpud' >/dev/tty1",
    );
    guest.wait_for_screen(|screen| {
        // The cells are 8x16, in VGA's palette.
        let found = [0xaa0000, 0x0000aa].map(|colour| screen.bounds_of(colour));
        ensure(found == [Some([32, 32, 32, 16]), Some([8, 128, 16, 16])], || {
            format!("the cells are at {found:?}")
        })?;
        ensure(screen.count(0xaaaaaa) > 200, || "the text is missing".into())
    })
}

/// The display would be dead on the other side.
pub fn check_migration_is_refused(guest: &mut Guest) {
    let reasons = guest.qmp("query-migrate")["blocked-reasons"].to_string().to_lowercase();
    assert!(reasons.contains("vhost"), "{reasons}");
}

/// Resizes from outside, and has the guest take the new mode.
pub fn check_resize(guest: &mut Guest) {
    stdout(guest.backend.run(&["resize", "--no-wait", "1024x600"]));
    guest.wait_for("cd /sys/class/drm/card0-*; echo detect >status; grep -qx 1024x600 modes");
    guest.kms("show 0 0 0");
    guest.expect(0, &Picture::pattern(1024, 600, 0));
}

#[test]
fn the_console_appears_at_the_size_of_qemus_window() {
    let qemu = "-global vhost-user-gpu.xres=1000 -global vhost-user-gpu.yres=700";
    let mut guest = Guest::launch(Setup { backend: "--renderer 2d", qemu, ..HEADLESS }).booted();
    let console = check_console(&mut guest);
    console.has_size(1000, 700).unwrap();
    guest.expect(0, &console);
    check_migration_is_refused(&mut guest);
}

#[test]
fn a_partial_update_lands_off_the_origin_at_1366x768() {
    for renderer in ["2d", "auto"] {
        let mut guest = Guest::boot(&format!("--renderer {renderer} --resolution 1366x768"));
        let mut expected = Picture::pattern(1366, 768, 0);
        guest.kms("show 0 0 0");
        guest.expect(0, &expected);
        guest.kms("patch 1001 333 365 101");
        expected.paste(1001, 333, &Picture::solid(365, 101, 0xff00ff));
        guest.expect(0, &expected);
    }
}

#[test]
fn the_cursor_keeps_its_shape_alpha_and_hotspot() {
    check_cursor(&mut Guest::boot(""));
}

pub fn check_cursor(guest: &mut Guest) {
    let pattern = Picture::pattern(1280, 800, 0);
    guest.kms("show 0 0 0");
    guest.kms("cursor 300 200 5 7");
    guest.backend.wait_for_screen(&["--cursor"], |screen| {
        screen.equals(&pattern.with_cursor(&Picture::cursor(), 300, 200))
    });
    let cursor = &guest.backend.status()["heads"][0]["cursor"];
    assert_eq!([&cursor["hot_x"], &cursor["hot_y"]], [5, 7]);
    guest.backend.screenshot().equals(&pattern).unwrap();
}

#[test]
fn two_heads_show_different_pictures() {
    let backend = "--resolution 1920x1080 --resolution 1280x1024";
    let mut guest = Guest::launch(Setup { backend, config: "two-heads.cfg", ..HEADLESS }).booted();
    guest.kms("show 0 0 0");
    guest.kms("show 1 0 0");
    guest.expect(0, &Picture::pattern(1920, 1080, 0));
    guest.expect(1, &Picture::pattern(1280, 1024, 1));
}

#[test]
fn the_guest_changes_modes() {
    let mut guest = Guest::boot("");
    for (width, height) in [(800, 600), (3840, 2160), (1280, 720)] {
        guest.kms(&format!("show 0 {width} {height}"));
        guest.expect(0, &Picture::pattern(width, height, 0));
    }
}

#[test]
fn an_exact_mode_is_the_only_one_even_beyond_4k() {
    let mut guest = Guest::boot("--resolution 5120x1440 --exact-mode");
    guest.kms("show 0 0 0");
    guest.expect(0, &Picture::pattern(5120, 1440, 0));
    assert_eq!(guest.run("cat /sys/class/drm/card0-*/modes"), "5120x1440");
}

#[test]
fn the_window_configuration_boots_without_its_window() {
    let mut guest = Guest::launch(Setup { config: "window.cfg", ..HEADLESS }).booted();
    let console = check_console(&mut guest);
    guest.expect(0, &console);
}
