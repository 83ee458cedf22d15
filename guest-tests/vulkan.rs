//! Vulkan in a window, and OpenGL on top of it.

use std::path::Path;
use std::sync::LazyLock;

use serde_json::json;

use crate::harness::{NEW_QEMU, SHARE, Started, VULKAN_IMAGE};
use crate::support::{Picture, ensure};

pub const VENUS: &str = "Virtio-GPU Venus (llvmpipe";

pub fn start(options: &str) -> Started {
    start_with_variables(options, &[])
}

fn start_with_variables(options: &str, variables: &[(&str, &Path)]) -> Started {
    LazyLock::force(&VULKAN_IMAGE);
    let qemu = NEW_QEMU.display();
    let options = format!("--qemu {qemu} --renderer software --resolution 800x600 {options}");
    Started::with_variables(&options, variables)
}

fn count(screen: &Picture, is_it: impl Fn([u8; 3]) -> bool) -> usize {
    let channels = screen.pixels.iter().map(|pixel| pixel.to_be_bytes());
    channels.filter(|&[_, red, green, blue]| is_it([red, green, blue])).count()
}

/// Runs a program until it has shown two different pictures that pass `check`, and returns its output.
fn watch(guest: &Started, program: &str, check: impl Fn(&Picture) -> Result<(), String>) -> String {
    let pid = guest.exec(&format!("stdbuf -oL {program} >/tmp/log 2>&1 & echo $!"));
    let first = guest.wait_for_screen("", &check);
    guest.wait_for_screen("", |it| check(it).and(ensure(*it != first, || "it is still".into())));
    let log = guest.exec(&format!("kill {}; cat /tmp/log", pid.trim()));
    guest.wait_for_screen("", |it| ensure(it.count(0) == it.pixels.len(), || "it stays".into()));
    log
}

/// A grey cube with a teal and white logo on each face, on a plain background.
pub fn is_vkcube(screen: &Picture) -> Result<(), String> {
    let background = screen.count(0x333333);
    let teal = count(screen, |[red, green, blue]| red < 16 && green > 40 && blue >= green);
    let faces = count(screen, |[red, green, blue]| red > 0x40 && red == green && green == blue);
    ensure(background > 120_000 && teal > 3000 && faces > 10_000, || {
        format!("{background} pixels of background, {teal} of the logo and {faces} of the faces")
    })
}

fn check_vkcube(guest: &Started, options: &str) {
    let log = watch(guest, &format!("vkcube {options}"), is_vkcube);
    assert!(log.contains(VENUS), "{log}");
}

#[test]
#[cfg_attr(not(has_render_server), ignore = "built without the virglrenderer of scripts/setup")]
fn vkcube_and_zink_draw_under_weston() {
    let guest = start("--desktop wayland --gl zink");
    guest.ask("move 0 0");
    check_vkcube(&guest, "--wsi wayland");
    let log = watch(&guest, "glmark2-es2-wayland -b shading:duration=1000", |screen| {
        let blue = count(screen, |[red, _, blue]| blue > 0x60 && red < blue / 2);
        ensure(blue > 10_000, || format!("{blue} pixels of the blue cat"))
    });
    assert!(log.contains(&format!("zink Vulkan 1.3({VENUS}")), "{log}");
}

#[test]
#[cfg_attr(not(has_render_server), ignore = "built without the virglrenderer of scripts/setup")]
fn vkcube_draws_under_xorg_with_vulkan_1_3_on_the_generic_device() {
    let guest = start("--desktop x11 --vulkan --gpu-device generic");
    assert!(guest.exec("glxinfo -B").contains("core profile version string: 4.5"));
    check_vkcube(&guest, "");
    let summary = guest.exec("vulkaninfo --summary | grep -E 'apiVersion|deviceName'");
    assert!(summary.contains("= 1.3.") && summary.lines().count() == 2, "{summary}");
}

#[test]
#[ignore = "long; run scripts/test long"]
fn zink_gives_opengl_4_6_under_xorg() {
    let guest = start("--desktop x11 --gl zink");
    let info = guest.exec("glxinfo -B");
    assert!(info.contains("core profile version string: 4.6") && info.contains(VENUS), "{info}");
    watch(&guest, "glxgears", |screen| {
        let red = count(screen, |[red, green, blue]| red > 0x80 && green < 0x30 && blue < 8);
        ensure(red > 5000, || format!("{red} pixels of the red gear"))
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_driver_that_cannot_import_memory_gets_the_generic_device() {
    let library = SHARE.join("driver-without-import.so");
    let driver = json!({ "api_version": "1.1.0", "library_path": library });
    // The software renderer takes only a driver whose manifest is named like lavapipe's.
    let folder = tempfile::tempdir().unwrap();
    let manifest = folder.path().join("lvp_icd.json");
    std::fs::write(&manifest, json!({ "file_format_version": "1.0.0", "ICD": driver }).to_string())
        .unwrap();
    let variables = [("VK_DRIVER_FILES", &*manifest), ("LD_LIBRARY_PATH", &SHARE)];
    let guest = start_with_variables("--desktop x11 --vulkan", &variables);
    let status = guest.ask("status");
    assert!(status.contains("vhost-user") && !status.contains("vfio-user"), "{status}");
    check_vkcube(&guest, "");
}
