//! `--root-image`: commands in a container image, beside the guest's own desktop.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use virtgpud_container::test_support::{Access, PASSWORD, TarBuilder, TestImage, TestRegistry};

use crate::harness::{NEW_QEMU, Place, Started, tool};
use crate::support::{stderr, stdout};

/// An OCI archive of Debian 12, with Mesa and a few programs. It is made once.
pub static BOOKWORM: LazyLock<PathBuf> = LazyLock::new(|| {
    let archive = tool("tools/bookworm-1.tar");
    if !archive.exists() {
        let mut mmdebstrap = Command::new("mmdebstrap");
        mmdebstrap.args(["--quiet", "--variant=essential"]);
        mmdebstrap.arg("--include=libgl1-mesa-dri,mesa-utils,xterm,xfonts-base");
        let output = mmdebstrap.args(["bookworm", "-"]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut image = TestImage::new([output.stdout]);
        // As in an image that was made for Xvfb.
        image.environment = ["DISPLAY=:99", "LIBGL_ALWAYS_SOFTWARE=1"].map(Into::into).into();
        let draft = archive.with_extension("draft");
        fs::write(&draft, image.oci_archive()).unwrap();
        fs::rename(draft, &archive).unwrap();
    }
    archive
});

/// A layer with nothing but busybox, which is the guest's own static one.
pub fn busybox(place: &Place) -> TarBuilder {
    stdout(place.shell("", "cp /run/busybox .").output().unwrap());
    let program = fs::read(place.path("busybox")).unwrap();
    let layer = TarBuilder::default().program("bin/busybox", program);
    layer.symlink("bin/sh", "busybox")
}

fn run(place: &Place, options: &str, source: impl AsRef<Path>, script: &str) -> Command {
    place.shell(&format!("{options} --root-image {}", source.as_ref().display()), script)
}

/// Removes the images from the cache whose source has these `words`, and returns their number.
fn remove_cached(place: &Place, words: &str) -> usize {
    let list = stdout(place.virtgpud("image list").output().unwrap());
    let ours = list.lines().filter(|line| line.contains(words));
    let names: Vec<_> = ours.filter_map(|line| line.split(' ').next()).collect();
    stdout(place.virtgpud(&format!("image remove {}", names.join(" "))).output().unwrap());
    names.len()
}

#[test]
fn a_busybox_image_from_a_registry_runs_with_its_env_and_its_user() {
    let place = Place::new();
    let accounts = TarBuilder::default()
        .file("etc/passwd", "app:x:1234:1234::/srv:/bin/sh\n")
        .file("etc/group", "staff:x:50:\n")
        .folder("srv");
    let mut image = TestImage::new([busybox(&place).finish(), accounts.finish()]);
    image.environment = ["PATH=/bin", "a.b=it's $HOME", "OWN=image"].map(Into::into).into();
    image.user = "app:staff".into();
    let registry = TestRegistry::start(Access::Bearer);
    let reference = registry.push("app:1", &image);
    fs::write(place.path("auth.json"), registry.login_file(PASSWORD)).unwrap();

    let script = "id -u; id -g; echo $HOME $PATH $OWN; echo made >made; grep -c localhost /etc/hosts; \
        test ! -e /etc/debian_version; cat /proc/$$/environ | tr '\\0' '\\n' | grep ^a.b";
    let mut command = run(&place, "--env OWN=user", &reference, script);
    let output = command.env("REGISTRY_AUTH_FILE", "auth.json").output().unwrap();
    assert_eq!(stdout(output), "1234\n50\n/srv /bin user\n2\na.b=it's $HOME\n");
    assert_eq!(fs::read_to_string(place.path("made")).unwrap(), "made\n");

    let message = stderr(run(&place, "", &reference, "true").output().unwrap(), 125);
    assert!(message.contains("cannot use the image"), "{message}");
    assert_eq!(remove_cached(&place, &reference), 1);
    place.assert_nothing_is_left();
}

#[test]
fn a_folder_is_never_changed_and_a_mesa_without_virgl_is_named() {
    let place = Place::new();
    let layer = busybox(&place).file("usr/lib/x86_64-linux-gnu/dri/swrast_dri.so", "").finish();
    fs::write(place.path("../layer.tar"), layer).unwrap();
    fs::create_dir(place.path("../root")).unwrap();
    let mut tar = Command::new("tar");
    stdout(tar.args(["-xf", "../layer.tar"]).current_dir(place.path("../root")).output().unwrap());

    let script = "echo $GALLIUM_DRIVER >/made; rm /bin/sh; cat /made; ls -d /dev/dri/card0";
    let output = run(&place, "", "../root", script).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.contains("Mesa lacks the driver virgl"), "{message}");
    let is_guarded = if cfg!(feature = "virgl") { "virgl" } else { "" };
    assert_eq!(stdout(output), format!("{is_guarded}\n/dev/dri/card0\n"));
    let names = place.path("../root").read_dir().unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(names.count(), 2);
    assert!(place.path("../root/bin/sh").is_symlink());
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_program_of_another_release_draws_through_virgl_or_not_at_all() {
    for qemu in ["qemu-system-x86_64".as_ref(), NEW_QEMU.as_path()] {
        let (qemu, image) = (qemu.display(), BOOKWORM.display());
        let guest = Started::new(&format!("--qemu {qemu} --desktop wayland --root-image {image}"));
        assert!(guest.exec("cat /etc/debian_version").starts_with("12."));
        assert!(guest.exec("glxinfo -B").contains("renderer string: virgl"));
        guest.exec("glxgears >/dev/null 2>&1 &");
        guest.wait_for_screen("", |picture| {
            let is_red = |pixel: &&u32| **pixel >> 16 > 150 && **pixel & 0xffff < 0x3000;
            crate::support::ensure(picture.pixels.iter().filter(is_red).count() > 5000, || {
                "no red gear".into()
            })
        });
        let without_driver = "rm /usr/lib/*/dri/virtio_gpu_dri.so; glxinfo -B";
        let output = guest.script("", without_driver).output().unwrap();
        assert!(!output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
}
