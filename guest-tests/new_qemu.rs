//! The routes of QEMU 11.1: vfio-user, and the generic vhost-user device.

use serde_json::json;

use crate::desktops::{WINDOW, check_glx, show_under_xorg};
use crate::display::{check_cursor, check_migration_is_refused, check_resize};
use crate::harness::{Guest, Setup, VFIO_USER, VULKAN};
use crate::remote::check_viewer_and_keyboard;
use crate::scene::{self, frame_number, from_frame};
use crate::support::{Picture, artifact, wait_until};

/// Pauses a guest that shows the scene in `area`, several times.
fn check_pauses(guest: &mut Guest, area: [u32; 4]) {
    for _ in 0..5 {
        guest.qmp("stop");
        let frame = frame_number(&guest.backend.screenshot().crop(area)).unwrap();
        guest.qmp("cont");
        guest.wait_for_screen(|screen| from_frame(frame + 5)(&screen.crop(area)));
    }
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn vfio_user_carries_gl_and_xorg_through_pauses_and_a_reboot() {
    let mut guest = Guest::launch(VFIO_USER).booted();
    assert_eq!(
        guest.backend.status()["vmm"]["features"],
        json!(["virgl", "edid", "blob", "context-init"])
    );
    assert_eq!(guest.run("cat /sys/class/drm/card0/device/class"), "0x038000");
    scene::start(&mut guest);
    check_pauses(&mut guest, [0, 0, 1280, 800]);
    let mut guest = guest.reboot();
    check_glx(&mut guest);
}

#[test]
fn guest_blobs_are_shown_and_resized_without_a_transfer() {
    let generic = Setup { config: "vulkan.cfg", ..VFIO_USER };
    for setup in [VFIO_USER, generic] {
        let backend = "--renderer 2d --vnc 127.0.0.1:0 --keyboard-socket keyboard.sock";
        let qemu =
            "-chardev socket,id=keys,path=keyboard.sock -device vhost-user-input-pci,chardev=keys";
        let mut guest = Guest::launch(Setup { backend, qemu, ..setup }).booted();
        check_viewer_and_keyboard(&mut guest, "on a blob");
        check_cursor(&mut guest);
        check_resize(&mut guest);
        assert_eq!(guest.backend.figure("/device/transfer_bytes"), 0);
        assert_eq!(guest.backend.figure("/device/memory_bytes"), 0);
    }
}

#[test]
#[ignore = "long; run scripts/test long"]
fn frames_go_from_an_nvme_disk_straight_into_the_scanned_out_pages() {
    let frames = [0, 1, 2].map(|seed| Picture::pattern(1280, 800, seed));
    let disk = artifact(".disk");
    let pixels: Vec<u32> = frames.iter().flat_map(|frame| frame.pixels.clone()).collect();
    std::fs::write(&disk, bytemuck::cast_slice(&pixels)).unwrap();
    let qemu = format!(
        "-drive id=frames,if=none,format=raw,file={} -device nvme,drive=frames,serial=frames",
        disk.display()
    );
    let setup = Setup { backend: "--renderer 2d", qemu: &qemu, image: VULKAN.image, ..VFIO_USER };
    let mut guest = Guest::launch(setup).booted();
    guest.wait_for("modprobe nvme; test -c /dev/udmabuf || modprobe udmabuf; test -b /dev/nvme0n1");
    guest.spawn("direct", "direct /dev/nvme0n1");
    for index in [2, 0, 1] {
        guest.run(&format!("echo {index} >/tmp/direct.in"));
        guest.expect(0, &frames[index]);
    }
    assert_eq!(guest.backend.figure("/device/transfer_bytes"), 0);
}

const VENUS: &str = "VK_LOADER_DRIVERS_SELECT='*virtio*'";

pub fn show_vulkan_scene(guest: &mut Guest) {
    show_under_xorg(guest, &format!("{VENUS} scene-vulkan"));
    assert!(guest.run("cat /tmp/client.log").contains("device: Virtio-GPU Venus (llvmpipe"));
}

fn check_vulkan_across_pauses(guest: &mut Guest) {
    show_vulkan_scene(guest);
    check_pauses(guest, WINDOW);
}

#[test]
#[ignore = "long; run scripts/test long"]
fn vulkan_draws_over_vfio_user_across_pauses_and_a_reset() {
    let mut guest =
        Guest::launch(Setup { backend: "", config: VFIO_USER.config, ..VULKAN }).booted();
    check_vulkan_across_pauses(&mut guest);
    let mut guest = guest.reboot();
    assert!(guest.backend.figure("/device/memory_bytes") < 8 << 20);
    show_vulkan_scene(&mut guest);
}

#[test]
#[ignore = "long; run scripts/test long"]
fn vulkan_draws_on_the_generic_device_across_pauses_and_a_reboot() {
    let mut guest = Guest::launch(VULKAN).booted();
    let idle_resources = guest.backend.figure("/device/resources");
    check_vulkan_across_pauses(&mut guest);
    check_migration_is_refused(&mut guest);
    // QEMU 11.1.4 crashes at a reset while a blob is mapped, so the programs end as at a shutdown.
    guest.run("busybox killall scene-vulkan Xorg");
    wait_until("their blobs are gone", || {
        guest.backend.figure("/device/resources") <= idle_resources
    });
    let mut guest = guest.reboot();
    guest.run(&format!("{VENUS} vulkaninfo --summary | grep DRIVER_ID_MESA_VENUS"));
    scene::start(&mut guest);
}
