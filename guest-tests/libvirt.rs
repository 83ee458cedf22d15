//! The domain, the descriptor and the config file that we ship, under a real libvirt.

use crate::harness::libvirt::{boot, virsh};
use crate::remote::check_viewer_and_keyboard;
use crate::scene::{self, frame_number, from_frame};
use crate::support::wait_until;

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn libvirt_starts_the_backend_with_3d_vnc_and_input() {
    let mut guest = boot();
    assert_eq!(guest.backend.status()["name"], "desktop");
    scene::start(&mut guest);
    virsh(&guest, "suspend desktop");
    wait_until("it is paused", || guest.backend.status()["vmm"]["running"] == false);
    let frame = frame_number(&guest.backend.screenshot()).unwrap();
    virsh(&guest, "resume desktop");
    guest.wait_for_screen(from_frame(frame + 3));

    check_viewer_and_keyboard(&mut guest.reboot(), "under libvirt");
}
