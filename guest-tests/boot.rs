//! The screen and the keyboard from power-on, under each firmware and on each of QEMU's devices.

use crate::harness::own_vm::{CHOICE_COLOUR, MENU_COLOUR, OVMF, OwnVm};
use crate::harness::{DESKTOP_IMAGE, Guest};
use crate::support::{Picture, artifact, ensure, stdout};

const PASSPHRASE: &str = "Open, Sesame 1!";

/// Linux's consoles and VGA cards differ a little in their colours.
fn is_mostly(colour: u32) -> impl Fn(&Picture) -> Result<(), String> {
    move |screen| {
        let count = screen.pixels.iter().filter(|&&pixel| pixel & 0xf8f8f8 == colour).count();
        ensure(count > screen.pixels.len() / 3, || format!("it has {count} pixels of {colour:06x}"))
    }
}

fn signal(guest: &Guest) -> String {
    guest.backend.status()["heads"][0]["signal"].as_str().unwrap().into()
}

/// Waits for the boot menu, and returns the top row of its chosen entry.
pub fn wait_for_menu(guest: &Guest, is_wanted: impl Fn(usize) -> bool) -> usize {
    let row = |screen: &Picture| {
        let first = screen.pixels.iter().position(|&pixel| pixel & 0xf8f8f8 == CHOICE_COLOUR);
        first.map(|index| index / screen.width as usize)
    };
    let screen = guest.wait_for_screen(|screen| {
        is_mostly(MENU_COLOUR)(screen)?;
        ensure(row(screen).is_some_and(&is_wanted), || "another entry is chosen".into())
    });
    assert_eq!(signal(guest), "boot-screen");
    row(&screen).unwrap()
}

/// From power-on to a guest that has its drivers.
pub fn pass_menu_and_passphrase(guest: Guest) -> Guest {
    let first = wait_for_menu(&guest, |_| true);
    stdout(guest.backend.run(&["key", "Down"]));
    wait_for_menu(&guest, |row| row > first);
    std::fs::copy(artifact(".png"), artifact("-menu.png")).unwrap();
    stdout(guest.backend.run(&["key", "Return"]));

    let mut guest = guest.booted();
    guest.run(&format!(
        "truncate -s 20M /tmp/disk; printf '{PASSPHRASE}' | cryptsetup luksFormat --type luks1 --pbkdf-force-iterations 1000 /tmp/disk -
         printf '\\033[45m\\033[2J' >/dev/tty1
         (setsid --ctty --wait cryptsetup open --test-passphrase /tmp/disk <>/dev/tty1 >&0 2>&0 && touch /tmp/unlocked) >/dev/null &"
    ));
    guest.wait_for("stty -F /dev/tty1 | grep -qw -- -echo");
    guest.wait_for_screen(|screen| {
        let ink = screen.pixels.iter().filter(|&&pixel| pixel & 0xf8f8f8 == 0xa8a8a8).count();
        is_mostly(0xa800a8)(screen).and(ensure(ink > 400, || "it has no prompt".into()))
    });
    std::fs::copy(artifact(".png"), artifact("-prompt.png")).unwrap();
    assert_eq!(signal(&guest), "boot-screen");
    stdout(guest.backend.run(&["type", &format!("{PASSPHRASE}\n")]));
    guest.wait_for("test -e /tmp/unlocked");
    guest.run("modprobe -a virtio_gpu virtio_input");
    guest
}

/// `console` is where Linux's text console must end up.
fn check(options: &str, firmware: &str, console: &str) {
    let options = format!("--renderer 2d --gpu-device {options}");
    let new_qemu = !options.ends_with("vhost-user-gpu");
    let vm = OwnVm { options: &options, qemu: firmware, new_qemu, image: &DESKTOP_IMAGE };
    let mut guest = pass_menu_and_passphrase(vm.power_on());
    guest.run("printf '\\033[41m\\033[2J' >/dev/tty1");
    guest.wait_for_screen(is_mostly(0xa80000));
    assert_eq!(signal(&guest), console);

    guest.kms("show 0 0 0");
    guest.wait_for_screen(|screen| screen.equals(&Picture::pattern(1280, 800, 0)));
    assert_eq!(signal(&guest), "gpu");

    stdout(guest.backend.run(&["power", "reset"]));
    let first = wait_for_menu(&guest, |_| true);
    stdout(guest.backend.run(&["key", "Down"]));
    wait_for_menu(&guest, |row| row > first);
}

#[test]
fn ovmf_on_vfio_user() {
    check("vfio-user", OVMF, "gpu");
}

#[test]
#[ignore = "long; run scripts/test long"]
fn seabios_on_vfio_user() {
    check("vfio-user", "", "gpu");
}

#[test]
#[ignore = "long; run scripts/test long"]
fn ovmf_on_vhost_user_gpu() {
    check("vhost-user-gpu", OVMF, "gpu");
}

#[test]
#[ignore = "long; run scripts/test long"]
fn seabios_on_vhost_user_gpu() {
    check("vhost-user-gpu", "", "gpu");
}

#[test]
#[ignore = "long; run scripts/test long"]
fn ovmf_on_the_generic_device() {
    check("generic", OVMF, "boot-screen");
}

#[test]
#[ignore = "long; run scripts/test long"]
fn seabios_on_the_generic_device() {
    check("generic", "", "gpu");
}
