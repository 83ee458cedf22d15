//! The boot screen, the agent's port, the sound card and the lack of sleep of a VM that `virtgpud qemu` has not set up.

use crate::harness::{Guest, HEADLESS, Setup};
use crate::support::{ensure, stdout};

/// The guest greets as an agent does, and then closes the port.
pub fn check_agent_port(guest: &mut Guest) {
    let port = guest.agent_port();
    let words = [1, 28, 1, 6, 0, 0, 8, 0, 0].map(|word| format!(r"\{word:o}\0\0\0")).concat();
    guest.run(&format!(
        "(printf '{words}'; exec sleep 1000) <>{port} >&0 2>&0 & echo $! >/tmp/agent"
    ));
    guest.backend.wait_for_status("/agent", "connected");
    guest.run("kill $(cat /tmp/agent)");
    guest.backend.wait_for_status("/agent", "absent");
}

pub fn check_sound_card(guest: &mut Guest) {
    guest.run("modprobe virtio_snd");
    guest.wait_for("grep 'playback 1' /proc/asound/pcm");
}

/// This guest has no systemd, so the test looks at what that would read.
pub fn check_no_sleep(guest: &mut Guest) {
    assert!(!guest.run("cat /sys/power/mem_sleep").contains("deep"));
    guest.run("modprobe qemu_fw_cfg");
    let credentials = "/sys/firmware/qemu_fw_cfg/by_name/opt/io.systemd.credentials";
    let line = guest.run(&format!("cat {credentials}/tmpfiles.extra/raw"));
    assert!(line.contains(r"[Sleep]\nAllowSuspend=no\n"), "{line}");
}

/// Resets the machine, and waits for the firmware's or the kernel's text mode.
pub fn check_boot_screen(guest: &Guest) {
    stdout(guest.backend.run(&["power", "reset"]));
    guest.wait_for_screen(|screen| {
        screen.has_size(720, 400)?;
        ensure(screen.count(0xa8a8a8) > 500, || "it has no text".into())
    });
}

#[test]
fn the_shipped_files_give_them_to_qemu() {
    let backend = "--config desktop.toml --renderer 2d --vnc 127.0.0.1:0 --web 127.0.0.1:0";
    let mut guest = Guest::launch(Setup { backend, config: "desktop.cfg", ..HEADLESS }).booted();
    check_agent_port(&mut guest);
    check_sound_card(&mut guest);
    check_no_sleep(&mut guest);
    check_boot_screen(&guest);
}
