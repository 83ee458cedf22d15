//! What authors of programs and of compositors get from `virtgpud start`.

use std::fs;

use serde_json::Value;

use crate::harness::{DESKTOP_IMAGE, DESKTOP_PACKAGES, NEW_QEMU, Started};
use crate::support::{Picture, ensure, eventually, stdout, wait_until};

const BLUE: u32 = 0x2040c0;

fn start(options: &str) -> Started {
    Started::new(&format!("--qemu {} --resolution 800x600 --heads 2 {options}", NEW_QEMU.display()))
}

#[test]
fn sway_sees_a_monitor_come_and_go() {
    std::sync::LazyLock::force(&DESKTOP_IMAGE);
    let guest = start(&format!(
        "--package {DESKTOP_PACKAGES} --renderer 2d --env WLR_RENDERER=pixman -- sway --config /dev/null"
    ));
    let expect = |outputs: &[(&str, u64)]| {
        eventually(|| {
            let mut ask =
                guest.script("", "swaymsg --socket /run/user/sway-ipc.* --type get_outputs");
            let all: Vec<Value> =
                serde_json::from_slice(&ask.output().unwrap().stdout).unwrap_or_default();
            let seen: Vec<_> = (all.iter())
                .filter_map(|it| it["name"].as_str().zip(it["current_mode"]["width"].as_u64()))
                .collect();
            ensure(seen == outputs, || format!("sway has {seen:?}"))
        })
    };
    let alone = [("Virtual-1", 800)];
    expect(&alone);
    for size in ["1024x768", ""] {
        guest.ask(&format!("plug --head 1 --wait {size}"));
        expect(&[alone[0], ("Virtual-2", 1024)]);
        guest.wait_for_screen("--head 1", |screen| screen.has_size(1024, 768));
        guest.ask("unplug --head 1 --wait");
        expect(&alone);
        wait_until("the head has no picture", || {
            !guest.run("screenshot --head 1 -").status.success()
        });
    }
}

fn check_desktop(options: &str) {
    let guest = start(options);
    assert_eq!(guest.exec("id -u; touch ~/own made"), "1000\n");
    guest.exec("dbus-send --session --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.GetId");
    let terminal = r"printf '\033[?25l\033[48;5;196m'; while :; do printf %5000s; sleep 1; done";
    fs::write(guest.place.path("shell"), format!("#!/bin/sh\n{terminal}")).unwrap();
    let (paint, colour) = match options.contains("x11") {
        true => (format!("xsetroot -solid '#{BLUE:06x}'"), BLUE),
        false => ("chmod +x shell; weston-terminal --shell=./shell".into(), 0xd50000),
    };
    stdout(guest.script("--background", &paint).output().unwrap());
    let middle = |screen: &Picture| screen.crop([100, 100, 500, 400]).count(colour);
    let is_plain =
        |screen: &Picture| ensure(middle(screen) == 500 * 400, || "it is not plain".into());
    guest.wait_for_screen("", is_plain);

    guest.ask("move 290 300");
    guest.ask("move 300 300");
    if options.contains("2d") {
        guest.ask("wait --stable 2s");
    } else {
        guest.wait_for_screen("--cursor", |it| {
            ensure(is_plain(it).is_err(), || "no pointer".into())
        });
    }
    is_plain(&guest.wait_for_screen("", |_| Ok(()))).unwrap();

    guest.ask("resize --wait 1000x700");
    guest.wait_for_screen("", |screen| screen.has_size(1000, 700).and(is_plain(screen)));
    guest.ask("plug --head 1 --wait 640x480");
    guest.ask("unplug --head 1 --wait");

    guest.ask("exec --background -- es2gears_x11");
    guest.wait_for_screen("", |screen| {
        let green = screen.pixels.iter().filter(|&&it| it >> 16 < 0x20 && it >> 8 & 0xff > 0x90);
        ensure(green.count() > 500, || "the X11 program shows no green gear".into())
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn weston_has_a_bus_and_xwayland_follows_and_hides_its_pointer() {
    check_desktop("--desktop wayland --user 1000");
    check_desktop("--desktop wayland --user 1000 --renderer 2d");
}

#[test]
#[ignore = "long; run scripts/test long"]
fn xorg_has_a_bus_follows_and_hides_its_pointer() {
    check_desktop("--desktop x11 --user 1000");
}

#[test]
#[ignore = "long; run scripts/test long"]
fn x11_programs_and_games_get_the_whole_screen_under_weston() {
    let qemu = NEW_QEMU.display();
    let guest = Started::new(&format!("--qemu {qemu} --desktop wayland --package neverball"));
    let is_lit = |screen: &Picture, area| {
        let count = screen.crop(area).count_colours();
        ensure(count > 20, || format!("{area:?} has {count} colours"))
    };
    // Neither area lies in a window of the program's own size, in a corner or in the middle.
    guest.ask("exec --background -- neverball");
    guest.wait_for_screen("", |screen| is_lit(screen, [1080, 0, 200, 200]));
    guest.ask("reset");
    guest.ask("exec --background -- glxgears");
    guest.wait_for_screen("", |screen| is_lit(screen, [100, 600, 700, 200]));
}
