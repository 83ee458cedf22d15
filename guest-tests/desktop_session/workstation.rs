//! What `virtgpud qemu` gives a guest with systemd and udev: shared folders, and the web viewer's input devices.

use std::fs;

use super::start_systemd;
use crate::harness::DESKTOP_IMAGE;
use crate::harness::own_vm::OwnVm;

#[test]
#[ignore = "long; run scripts/test long"]
fn systemd_mounts_the_shares_udev_knows_the_devices_and_both_outlast_a_save() {
    let place = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [work, parts, saved] = ["wörk", "parts", "saved.vm"].map(|name| place.path().join(name));
    [&work, &parts].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
    fs::write(parts.join("bolt"), "M8").unwrap();
    let options = &format!(
        "--desktop --renderer 2d --share {} --share {}:ro",
        work.display(),
        parts.display()
    );
    let vm = OwnVm { options, qemu: "-m 1G", new_qemu: true, image: &DESKTOP_IMAGE };
    let mut guest = vm.boot();
    start_systemd(&mut guest, "");
    guest.wait_for("mountpoint /mnt/wörk && mountpoint /mnt/parts");
    for (name, class) in
        [("pen", "TABLET"), ("touchscreen", "TOUCHSCREEN"), ("gamepad", "JOYSTICK")]
    {
        let device =
            format!("$(dirname $(grep -lx 'virtgpud {name}' /sys/class/input/input*/name))");
        guest.wait_for(&format!("udevadm info {device} | grep ID_INPUT_{class}=1"));
    }

    guest.save_and_end(&saved);
    let mut guest = vm.restore(&saved);
    guest.run("cp /mnt/parts/bolt /mnt/wörk/ && ! touch /mnt/parts/nut");
    assert_eq!(fs::read_to_string(work.join("bolt")).unwrap(), "M8");
    let all = ["keyboard", "tablet", "mouse", "pen", "touchscreen", "gamepad"];
    guest.backend.wait_for_status("/input", serde_json::json!(all));
}
