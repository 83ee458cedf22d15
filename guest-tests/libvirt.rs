//! The domains, the descriptor and the config file that we ship, under a real libvirt.

use crate::display::check_resize;
use crate::harness::libvirt::{boot, boot_over_vfio_user};
use crate::harness::{IMAGE, VULKAN_IMAGE};
use crate::new_qemu::show_vulkan_scene;
use crate::remote::check_viewer_and_keyboard;
use crate::scene::{self, frame_number, from_frame};
use crate::support::wait_until;
use crate::wiring::{check_agent_port, check_boot_screen, check_no_sleep, check_sound_card};

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn libvirt_starts_the_backend_with_3d_and_all_that_a_desktop_needs() {
    let (mut virsh, mut guest) = boot(&IMAGE);
    assert_eq!(guest.backend.status()["name"], "desktop");
    scene::start(&mut guest);
    virsh.send("suspend desktop");
    wait_until("it is paused", || guest.backend.status()["vmm"]["running"] == false);
    let frame = frame_number(&guest.backend.screenshot()).unwrap();
    virsh.send("resume desktop");
    guest.wait_for_screen(from_frame(frame + 3));

    check_agent_port(&mut guest);
    check_sound_card(&mut guest);
    check_no_sleep(&mut guest);
    check_boot_screen(&guest);
    check_viewer_and_keyboard(&mut guest.booted(), "under libvirt");
}

#[test]
#[ignore = "long; run scripts/test long"]
fn over_vfio_user_a_domain_has_vulkan_opengl_4_5_and_resizing_too() {
    let (mut virsh, mut guest) = boot_over_vfio_user(&VULKAN_IMAGE, "--vnc 127.0.0.1:0");
    virsh.send("suspend desktop; resume desktop");
    show_vulkan_scene(&mut guest);
    assert!(guest.run("DISPLAY=:0 glxinfo -B").contains("core profile version string: 4.5"));
    check_agent_port(&mut guest);
    check_sound_card(&mut guest);
    check_no_sleep(&mut guest);
    check_boot_screen(&guest);
    let mut guest = guest.booted();
    check_viewer_and_keyboard(&mut guest, "under libvirt");
    check_resize(&mut guest);
}
