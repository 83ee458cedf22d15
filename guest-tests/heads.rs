//! Heads under weston, sway, labwc and Xorg: one tablet on two of them, and resizing.

use crate::desktop_session::check_resize;
use crate::desktops::{PANEL, check_moving_client, start_weston};
use crate::harness::own_vm::OwnVm;
use crate::harness::{DESKTOP_IMAGE, Guest};
use crate::support::{Picture, ensure, eventually, stdout};

const SIZES: [(u32, u32); 2] = [(800, 600), (1024, 768)];
/// Below any panel.
const TOP: u32 = 60;

/// The options for two heads of [`SIZES`].
pub const TWO_HEADS: &str = "--resolution 800x600 --resolution 1024x768";

fn boot(renderer: &str) -> Guest {
    let options = &format!("--renderer {renderer} {TWO_HEADS}");
    OwnVm { options, qemu: "", new_qemu: false, image: &DESKTOP_IMAGE }.boot()
}

/// The top-left corner of the pointer, on a plain background.
fn find_pointer(screen: &Picture) -> Option<(u32, u32)> {
    let (height, background) = (screen.height - TOP, screen.at(2, screen.height - 2));
    let shape =
        Picture::draw(screen.width, height, |x, y| (screen.at(x, y + TOP) != background).into());
    shape.bounds_of(1).map(|[x, y, ..]| (x, y + TOP))
}

/// The hotspot of the GPU's cursor, if a screenshot shows that. Its faint edge may not show on a wallpaper.
fn find_cursor(guest: &Guest, head: usize) -> Result<Option<(u32, u32)>, String> {
    let plain = guest.backend.try_screenshot(&["--head", &head.to_string()])?;
    let is_shown = look(guest, head)? != plain;
    let cursor = &guest.backend.status()["heads"][head]["cursor"];
    let along = |corner: &str, hot: &str| {
        u32::try_from(cursor[corner].as_i64()? + cursor[hot].as_i64()?).ok()
    };
    Ok(along("x", "hot_x").zip(along("y", "hot_y")).filter(|_| is_shown))
}

/// Checks the pointer of a desktop with a plain background.
fn check_pointer(guest: &Guest) {
    // The shape must lie the same way beside each pixel.
    let mut first = None;
    let is_hit = |(dx, dy): (i32, i32)| {
        dx.abs().max(dy.abs()) < 10 && *first.get_or_insert((dx, dy)) == (dx, dy)
    };
    check_aims(guest, |head| Ok(find_pointer(&look(guest, head)?)), is_hit);
}

/// Checks the pointer of a desktop that shows it as the GPU's cursor.
pub fn check_cursor(guest: &Guest) {
    // We aim at the middle of a pixel, which KWin may round up when it places the cursor.
    let is_hit = |(dx, dy)| matches!((dx, dy), (0 | 1, 0 | 1));
    check_aims(guest, |head| find_cursor(guest, head), is_hit);
}

fn look(guest: &Guest, head: usize) -> Result<Picture, String> {
    let screen = guest.backend.try_screenshot(&["--cursor", "--head", &head.to_string()])?;
    screen.checked(&format!("-{head}.png"), |it| it.has_size(SIZES[head].0, SIZES[head].1))
}

/// Aims at pixels of both heads. `find` must then find the pointer on that head alone, and `is_hit` must
/// accept its distance from the aim.
fn check_aims(
    guest: &Guest,
    find: impl Fn(usize) -> Result<Option<(u32, u32)>, String>,
    mut is_hit: impl FnMut((i32, i32)) -> bool,
) {
    for (head, x, y) in [(0, 100, 100), (1, 100, 100), (1, 951, 703), (0, 733, 541), (1, 21, 650)] {
        eventually(|| {
            look(guest, head)?;
            for x in [x + 1, x] {
                let place = [head as u32, x, y].map(|number| number.to_string());
                stdout(guest.backend.run(&["move", "--head", &place[0], &place[1], &place[2]]));
            }
            let [here, elsewhere] = [find(head)?, find(1 - head)?];
            let found = here.map(|(left, top)| (left as i32 - x as i32, top as i32 - y as i32));
            ensure(elsewhere.is_none() && found.is_some_and(&mut is_hit), || {
                format!(
                    "aimed at {x},{y} on head {head}, it is at {here:?}, and at {elsewhere:?} on the other"
                )
            })
        });
    }
}

#[test]
#[ignore = "long; run scripts/test long"]
fn the_pointer_hits_its_pixel_under_weston_and_under_xorg() {
    let mut guest = boot("2d");
    start_weston(&mut guest, "us");
    check_pointer(&guest);
    guest.run("kill $(pidof weston seatd)");
    guest.wait_for("! pidof weston seatd");

    guest.spawn("xorg", "Xorg :0 -noreset -wr vt1");
    guest.wait_for("DISPLAY=:0 xsetroot -cursor_name left_ptr");
    for (first, second) in [("0x0", "800x0"), ("1024x100", "0x0"), ("50x768", "0x0")] {
        guest.run(&format!("DISPLAY=:0 xrandr --output Virtual-1 --auto --pos {first} --output Virtual-2 --auto --pos {second}"));
        check_pointer(&guest);
    }
}

#[test]
#[ignore = "long; run scripts/test long"]
fn the_pointer_hits_its_pixel_under_sway() {
    let mut guest = boot("2d");
    start_seat(&mut guest);
    start_sway(&mut guest);
    check_pointer(&guest);
    for (first, second) in [("0 0", "800 0"), ("1024 100", "0 0"), ("50 768", "0 0")] {
        guest.run(&format!(
            "swaymsg --socket /run/user/sway-ipc.* 'output Virtual-1 position {first}; output Virtual-2 position {second}'"
        ));
        check_pointer(&guest);
    }
}

#[test]
#[ignore = "long; run scripts/test long"]
fn labwc_shows_a_gl_client_and_the_pointer_hits_its_pixel() {
    let mut guest = boot("software");
    start_seat(&mut guest);
    guest.spawn("labwc", "labwc --verbose");
    guest.wait_for("grep 'GL renderer: virgl' /tmp/labwc.log && test -S /run/user/wayland-0");
    check_pointer(&guest);
    // A window opens on the head that has the pointer.
    stdout(guest.backend.run(&["move", "10", "10"]));
    check_moving_client(&mut guest);
}

fn start_seat(guest: &mut Guest) {
    guest.start_udev();
    guest.spawn("seatd", "seatd");
    guest.wait_for("test -S /run/seatd.sock");
}

fn start_sway(guest: &mut Guest) {
    guest.spawn("sway", "WLR_RENDERER=pixman sway --config /dev/null");
    guest.wait_for(
        "timeout 5 swaymsg --socket /run/user/sway-ipc.* --type get_outputs | grep -q current_mode",
    );
}

/// Resizes a weston whose backend has `--replug`.
pub fn check_weston_follows(guest: &Guest) {
    check_resize(guest, |screen| {
        ensure(screen.at(screen.width - 9, 9) == PANEL, || "the panel has not followed".into())
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn weston_and_sway_follow_a_monitor_that_is_replugged() {
    let options = "--desktop --renderer 2d --replug";
    let mut guest = OwnVm { options, qemu: "", new_qemu: true, image: &DESKTOP_IMAGE }.boot();
    start_weston(&mut guest, "us");
    check_weston_follows(&guest);
    guest.run("kill $(pidof weston)");
    guest.wait_for("! pidof weston");
    start_sway(&mut guest);
    stdout(guest.backend.run(&["resize", "--wait", "1104x600"]));
    guest.wait_for(
        "swaymsg --socket /run/user/sway-ipc.* --type get_workspaces | grep -q 'width.: 1104'",
    );
}
