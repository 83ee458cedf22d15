//! Recording the virgl streams of real programs, for the tests under AddressSanitizer.

use std::path::PathBuf;

use crate::conformance::{IMAGE, PIGLIT};
use crate::harness::{Guest, HEADLESS, Setup};

/// The files go to the folder that `RECORDINGS` names.
#[test]
#[ignore = "long; run scripts/test sanitizers"]
fn piglit_and_glmark2() {
    const SCENES: &str = "build texture shading bump effect2d pulsar desktop buffer ideas jellyfish terrain \
        shadow refract conditionals function loop";
    let folder =
        PathBuf::from(std::env::var_os("RECORDINGS").expect("scripts/test sanitizers sets this"));
    std::fs::create_dir_all(&folder).unwrap();
    let qemu =
        format!("-virtfs local,path={},mount_tag=recordings,security_model=none", folder.display());
    let backend = "--renderer software --no-vulkan";
    let mut guest =
        Guest::launch(Setup { backend, image: &IMAGE, qemu: &qemu, ..HEADLESS }).booted();
    guest.may_be_refused = true;
    guest.run("mount -t 9p -o trans=virtio recordings /mnt && rm -f /mnt/*.streams");
    let record = |name: &str| {
        format!("LD_PRELOAD=/run/virtgpud/record-streams.so RECORDING=/mnt/{name}.streams")
    };
    for (number, test) in PIGLIT.tests().enumerate() {
        guest.run(&PIGLIT.command(test, &record(&format!("piglit-{number:03}"))));
    }
    for scene in SCENES.split_whitespace() {
        let variables = record(&format!("glmark2-{scene}"));
        guest.run(&format!(
            "{variables} glmark2-es2-drm --off-screen -s 64x64 -b {scene}:nframes=2"
        ));
    }
    assert!(std::fs::read_dir(folder).unwrap().count() > 300);
}
