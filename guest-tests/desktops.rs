//! Real display servers, each with a GL client.

use rustix::process::Signal;

use crate::harness::Guest;
use crate::scene;
use crate::support::{Picture, ensure, signal, wait_until};

pub const PANEL: u32 = 0xc04000;
pub const BACKGROUND: u32 = 0x204060;
/// Where the X11 clients draw.
pub const WINDOW: [u32; 4] = [130, 70, 500, 400];

/// Starts weston with plain colours, and OpenGL if the guest has it, and waits for its desktop.
pub fn start_weston(guest: &mut Guest, layout: &str) {
    start_weston_with(guest, layout, 0);
}

/// It puts the screen to sleep after `idle_seconds`, unless that is 0.
pub fn start_weston_with(guest: &mut Guest, layout: &str, idle_seconds: u32) {
    let layout = layout.replace('(', "\nkeymap_variant=").replace(')', "");
    let shell = format!(
        "background-color=0xff{BACKGROUND:06x}\npanel-color=0xff{PANEL:06x}\nclock-format=none\nlocking=false"
    );
    guest.run(&format!(
        "printf '[core]\nidle-time={idle_seconds}\n[keyboard]\nkeymap_layout={layout}\n[shell]\n{shell}\nstartup-animation=none\n' >/tmp/weston.ini"
    ));
    guest.start_udev();
    guest.spawn("seatd", "seatd");
    guest.wait_for("test -S /run/seatd.sock");
    let has_gl = guest.backend.status()["vmm"]["features"][0] == "virgl";
    let renderer = if has_gl { "gl" } else { "pixman" };
    guest.spawn("weston", &format!("weston --renderer={renderer} --continue-without-input --socket=wayland-0 --config=/tmp/weston.ini"));
    guest.wait_for_screen(has_weston_desktop);
}

fn has_weston_desktop(screen: &Picture) -> Result<(), String> {
    let corners = [screen.at(screen.width - 9, 9), screen.at(screen.width - 9, screen.height - 9)];
    ensure(corners == [PANEL, BACKGROUND], || {
        format!("the panel and the background are {corners:06x?}")
    })
}

/// weston-simple-egl's triangle has a red, a green and a blue corner.
fn has_triangle(screen: &Picture) -> Result<(), String> {
    let corners = [16, 8, 0].map(|shift| {
        screen
            .pixels
            .iter()
            .filter(|&&pixel| pixel & !(0x3f << shift) & 0xc0c0c0 == 0xc0 << shift)
            .count()
    });
    ensure(corners.iter().all(|&pixels| pixels > 50), || {
        format!("the triangle's corners have {corners:?} pixels")
    })
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn weston_and_its_gl_client_go_on_after_the_renderer_has_crashed() {
    let mut guest = crate::remote::boot("--renderer software");
    start_weston(&mut guest, "us");
    check_moving_client(&mut guest);
    assert!(guest.run("cat /tmp/weston.log").contains("GL renderer: virgl"));
    let programs = guest.run("pidof weston weston-simple-egl");

    for count in 1..=2 {
        signal(guest.backend.child("renderer"), Signal::ABORT);
        wait_until("the GPU has been reset", || {
            guest.backend.figure("/device/gpu_resets") == count
        });
        check_moving(&mut guest, |screen| has_triangle(screen).and(has_weston_desktop(screen)));
    }
    assert_eq!(guest.run("pidof weston weston-simple-egl"), programs);

    // A kill takes the contents, and the client draws its own anew.
    signal(guest.backend.child("renderer"), Signal::KILL);
    wait_until("the GPU has been reset", || guest.backend.figure("/device/gpu_resets") == 3);
    let flushes = guest.backend.figure("/device/flushes");
    wait_until("weston draws on", || guest.backend.figure("/device/flushes") > flushes + 10);
    check_moving(&mut guest, has_triangle);
}

pub fn check_moving_client(guest: &mut Guest) {
    guest.spawn("client", "weston-simple-egl -o");
    check_moving(guest, has_triangle);
}

/// Waits for two different screens that `check` accepts.
fn check_moving(guest: &mut Guest, check: fn(&Picture) -> Result<(), String>) {
    let first = guest.wait_for_screen(check);
    guest.wait_for_screen(|screen| {
        check(screen).and(ensure(*screen != first, || "it stands still".into()))
    });
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn xorg_shows_a_glx_client() {
    check_glx(&mut Guest::boot("--renderer software"));
}

pub fn check_glx(guest: &mut Guest) {
    show_under_xorg(guest, "scene-glx");
    assert!(guest.run("cat /tmp/client.log").contains("GL_RENDERER: virgl"));
}

/// Starts a client that draws the scene, and checks the whole screen.
pub fn show_under_xorg(guest: &mut Guest, client: &str) {
    guest.start_udev();
    guest.spawn("xorg", "Xorg :0 -noreset -wr -verbose 3 vt1");
    guest.wait_for("test -S /tmp/.X11-unix/X0");
    guest.spawn("client", &format!("DISPLAY=:0 {client}"));
    let mut screen = guest.wait_for_screen(|screen| scene::from_frame(10)(&screen.crop(WINDOW)));
    screen.paste(130, 70, &Picture::solid(500, 400, 0xffffff));
    screen.equals(&Picture::solid(1280, 800, 0xffffff)).unwrap();
}
