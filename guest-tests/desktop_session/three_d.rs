//! An ordinary user's XFCE with Vulkan and OpenGL 4.5, for which nobody has given an option.

use std::time::Duration;

use super::xfce::{AS_USER, log_in};
use crate::harness::cloud_hypervisor::{Route, boot_desktop};
use crate::harness::nested::with_kvm;
use crate::harness::own_vm::OwnVm;
use crate::harness::{Guest, VULKAN_DESKTOP_IMAGE};
use crate::support::ensure;
use crate::vulkan::{VENUS, is_vkcube};

fn check(mut guest: Guest) {
    guest.be_patient(Duration::from_secs(900));
    log_in(&mut guest, true);
    let opengl = guest.run(&format!("{AS_USER} glxinfo -B"));
    for line in
        ["renderer string: virgl", "core profile version string: 4.5", "Video memory: 2048MB"]
    {
        assert!(opengl.contains(line), "{opengl}");
    }

    guest.spawn("cube", &format!("{AS_USER} stdbuf -oL vkcube"));
    let device = guest.run("until grep 'Selected GPU' /tmp/cube.log; do sleep 1; done");
    assert!(device.contains(VENUS), "{device}");
    let first = guest.wait_for_screen(is_vkcube);
    guest.wait_for_screen(|it| is_vkcube(it).and(ensure(*it != first, || "it is still".into())));
}

#[test]
#[ignore = "long; run scripts/test long"]
fn xfce_shows_vkcube_and_has_opengl_4_5() {
    let vm = OwnVm { options: "--desktop", qemu: "", new_qemu: true, image: &VULKAN_DESKTOP_IMAGE };
    check(vm.boot());
}

mod cloud_hypervisor {
    use super::*;

    #[test]
    #[ignore = "needs cloud-hypervisor, from CLOUD_HYPERVISOR or the PATH"]
    fn xfce_shows_vkcube_and_has_opengl_4_5() {
        // A nested guest cannot build the image.
        let image = &*VULKAN_DESKTOP_IMAGE;
        with_kvm(|| check(boot_desktop(Route::VfioUser, image, "")));
    }
}
