//! The rows of `docs/vmms.md` that a desktop needs, on each device that has no whole desktop tested on it.
//!
//! These guests have a bare Xorg. Without KVM, cloud-hypervisor's is nested in an emulated one, and slow.

use std::time::Duration;

use rustix::process::Signal;

use super::{
    Clipboard, PLAIN_XORG, check_files, check_resize, check_tone, log_in_at_console, start_systemd,
};
use crate::desktops::start_weston;
use crate::harness::cloud_hypervisor::{Route, boot_desktop};
use crate::harness::nested::with_kvm;
use crate::harness::own_vm::OwnVm;
use crate::harness::{DESKTOP_IMAGE, Guest, libvirt};
use crate::heads::check_weston_follows;
use crate::support::{signal, stdout};

/// The backend's options for a device that can tell the guest of new monitors.
const OPTIONS: &str = "--renderer 2d --vnc 127.0.0.1:0 --heads 2 --replug";
/// The names of the guest's input devices that a press of the power button can arrive on.
const ACPI_BUTTON: &str = "Power Button";
const KEYBOARD: &str = "virtgpud keyboard";

/// Hands the guest to systemd, and returns whether Xorg starts for a user who logs in at the console.
fn starts_xorg_for_a_user(guest: &mut Guest) -> bool {
    guest
        .run("busybox killall -q Xorg weston seatd systemd-udevd spice-vdagentd; rm -r /home/user");
    guest.be_patient(Duration::from_secs(600));
    start_systemd(
        guest,
        &log_in_at_console("startx /usr/bin/touch /home/user/started -- -extension GLX"),
    );
    let has_started = "test -e /home/user/started";
    guest.run(&format!(
        "until {has_started} || grep -qs 'terminated with error' /tmp/session.log; do sleep 1; done"
    ));
    guest.try_run(has_started).is_ok()
}

/// Checks resizing, the clipboard and files under Xorg, also after the console has been replaced.
fn check_agent(guest: &mut Guest) {
    guest.run("modprobe uinput; mkdir -p /home/user/Inbox /run/spice-vdagentd");
    guest.run(PLAIN_XORG);
    guest.spawn("xorg", "Xorg :0 -noreset -wr -extension GLX vt1");
    let port = guest.agent_port();
    guest.spawn("daemon", &format!("spice-vdagentd -x -X -s {port}"));
    guest.wait_for("DISPLAY=:0 xrandr && test -S /run/spice-vdagentd/spice-vdagent-sock");
    guest.spawn("agent", &format!("DISPLAY=:0 spice-vdagent -x -s {port} -f /home/user/Inbox"));
    guest.backend.wait_for_status("/agent", "connected");
    check_resize(guest, |_| Ok(()));

    let xclip = |way| format!("env DISPLAY=:0 xclip -selection clipboard {way} -target");
    let (copy, paste) = (xclip("-in"), xclip("-out"));
    let clipboard = Clipboard { copy: &copy, paste: &paste, text_type: "UTF8_STRING" };
    clipboard.check(guest);
    check_files(guest);
    signal(guest.backend.child("console"), Signal::KILL);
    guest.backend.wait_for_status("/agent", "connected");
    stdout(guest.backend.run_with_input(&["clipboard", "set"], b"again"));
    clipboard.wait_for(guest, clipboard.text_type, b"again");
}

/// Checks that the power button arrives as the key KEY_POWER of the input device with this `name`.
fn check_power_button(guest: &mut Guest, name: &str) {
    guest.run("modprobe button");
    let node = guest.input_node_named(name);
    guest.run(&format!("exec 4<{node}; head -c 24 <&4 | od -An -td2 -j16 -N6 >/tmp/key &"));
    stdout(guest.backend.run(&["power", "button"]));
    assert_eq!(guest.wait_for("xargs </tmp/key | grep ."), "1 116 1");
}

/// Checks that weston follows a new size, and a monitor that comes and goes.
fn check_monitors(guest: &mut Guest) {
    guest.run("kill $(pidof Xorg)");
    guest.wait_for("! pidof Xorg");
    guest.backend.wait_for_status("/agent", "absent");
    start_weston(guest, "us");
    check_weston_follows(guest);
    stdout(guest.backend.run(&["plug", "--head", "1", "--wait", "--timeout", "2m", "640x480"]));
    guest.backend.wait_for_screen(&["--head", "1"], |screen| screen.has_size(640, 480));
    stdout(guest.backend.run(&["unplug", "--head", "1", "--wait", "--timeout", "2m"]));
}

/// Checks all that every device has. `power_device` is the one that gets the power button.
fn check(guest: &mut Guest, power_device: &str) {
    check_agent(guest);
    guest.run("modprobe virtio_snd");
    check_tone(guest, "");
    check_power_button(guest, power_device);
}

#[test]
#[ignore = "long; run scripts/test long"]
fn on_qemus_generic_device() {
    let options = &format!("--desktop --gpu-device generic {OPTIONS}");
    let mut guest = OwnVm { options, qemu: "", new_qemu: true, image: &DESKTOP_IMAGE }.boot();
    check(&mut guest, ACPI_BUTTON);
    check_monitors(&mut guest);
    assert!(!starts_xorg_for_a_user(&mut guest));
}

#[test]
#[ignore = "long; run scripts/test long"]
fn under_libvirt() {
    let (_virsh, mut guest) = libvirt::boot(&DESKTOP_IMAGE);
    check(&mut guest, ACPI_BUTTON);
    assert!(starts_xorg_for_a_user(&mut guest));
    assert_eq!(guest.backend.status()["vmm"]["window"], false);
}

#[test]
#[ignore = "long; run scripts/test long"]
fn under_libvirt_over_vfio_user() {
    let (_virsh, mut guest) = libvirt::boot_over_vfio_user(&DESKTOP_IMAGE, OPTIONS);
    check(&mut guest, ACPI_BUTTON);
    check_monitors(&mut guest);
    assert!(starts_xorg_for_a_user(&mut guest));
}

mod cloud_hypervisor {
    use super::*;

    fn check_route(route: Route, has_xorg_for_users: bool) {
        // A nested guest cannot build the image.
        let image = &*DESKTOP_IMAGE;
        with_kvm(|| {
            let mut guest = boot_desktop(route, image, OPTIONS);
            check(&mut guest, KEYBOARD);
            check_monitors(&mut guest);
            assert_eq!(starts_xorg_for_a_user(&mut guest), has_xorg_for_users);
        });
    }

    #[test]
    #[ignore = "needs cloud-hypervisor, from CLOUD_HYPERVISOR or the PATH"]
    fn over_vfio_user() {
        check_route(Route::VfioUser, true);
    }

    #[test]
    #[ignore = "needs cloud-hypervisor, from CLOUD_HYPERVISOR or the PATH"]
    fn over_vhost_user() {
        check_route(Route::VhostUser, false);
    }
}
