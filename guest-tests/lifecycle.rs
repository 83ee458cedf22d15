//! The picture survives pauses, reboots, driver reloads and the step from firmware to Linux.

use crate::display::check_console;
use crate::harness::{Guest, HEADLESS, Setup};
use crate::scene::{self, frame_number, from_frame};
use crate::support::ensure;

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn an_animation_carries_on_after_each_pause() {
    let mut guest = Guest::boot("--renderer software");
    scene::start(&mut guest);
    for _ in 0..20 {
        guest.qmp("stop");
        let frame = frame_number(&guest.backend.screenshot()).unwrap();
        assert_eq!(frame_number(&guest.backend.screenshot()), Ok(frame));
        guest.qmp("cont");
        guest.wait_for_screendump(0, from_frame(frame + 3));
    }
    assert_eq!(guest.backend.figure("/device/resets"), 0);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn the_guest_reboots_in_mid_animation() {
    let mut guest = Guest::boot("--renderer software");
    scene::start(&mut guest);
    let contexts = guest.backend.figure("/device/contexts");
    let mut guest = guest.reboot();
    let console = check_console(&mut guest);
    guest.expect(0, &console);
    scene::start(&mut guest);
    guest.wait_for_screendump(0, from_frame(10));
    assert_eq!(guest.backend.figure("/device/contexts"), contexts);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn the_driver_is_reloaded() {
    let mut guest = Guest::boot("--renderer software");
    for _ in 0..2 {
        guest.run(
            "echo 0 >/sys/class/vtconsole/vtcon1/bind && rmmod virtio_gpu && modprobe virtio_gpu",
        );
        let console = check_console(&mut guest);
        guest.expect(0, &console);
    }
    scene::start(&mut guest);
    assert_eq!(guest.backend.figure("/device/resets"), 2);
}

#[test]
#[ignore = "long; run scripts/test long"]
fn uefi_shows_its_logo_and_then_linux_takes_over() {
    let qemu = "-bios /usr/share/ovmf/OVMF.fd -boot menu=on,splash-time=3000";
    let guest = Guest::launch(Setup { qemu, ..HEADLESS });
    guest.wait_for_screen(|screen| {
        let logo = screen.crop([screen.width / 2 - 100, screen.height / 2 - 50, 200, 100]);
        let lit = logo.pixels.len() - logo.count(0);
        ensure(lit > 1000 && screen.at(screen.width / 4, screen.height / 2) == 0, || {
            format!("{lit} pixels of the logo")
        })
    });
    assert_eq!(
        guest.backend.status()["vmm"]["features"],
        serde_json::json!([]),
        "this is the firmware's driver"
    );
    let mut guest = guest.booted();
    let console = check_console(&mut guest);
    guest.expect(0, &console);
}
