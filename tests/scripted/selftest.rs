//! `virtgpud selftest`

use std::process::{Command, Output};

use serde_json::Value;

use crate::support::virtgpud;

/// The names of the software renderer's checks that have had `outcome`.
fn checks(output: &Output, outcome: &str) -> String {
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["passed"], output.status.success());
    let software = report["renderers"].as_array().unwrap().last().unwrap();
    let found = software["checks"].as_array().unwrap().iter().filter(|it| it["outcome"] == outcome);
    found.map(|check| check["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
#[cfg_attr(not(has_render_server), ignore = "built without the virglrenderer of scripts/setup")]
fn it_passes_with_only_the_driver_and_the_loaders() {
    let script = r#"set -e
        mount -t tmpfs none /usr/local/lib/virtgpud
        mount -t tmpfs none /usr/share/X11
        for file in $(find /usr/lib/*-gnu /usr/libexec -maxdepth 1 -type f |
            grep -E '/(libepoxy|libGL|libOpenGL|libGLESv2|libvirglrenderer)[.]|virgl_render_server'); do
            mount --bind /dev/null "$file"
        done
        exec unshare --user --map-user=1000 --map-group=1000 "$0" selftest --json"#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "--net", "sh", "-c", script]);
    let output = command.arg(env!("CARGO_BIN_EXE_virtgpud")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(
        checks(&output, "passed"),
        "start 2d opengl fences readback vulkan encoder restart 1080p 4k buffers vfio-vulkan vfio-buffers move"
    );
    assert_eq!(checks(&output, "skipped"), "tiles dma-buf");
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn it_fails_on_a_driver_that_draws_wrongly_or_does_not_start() {
    let run = |name, value| virtgpud().env(name, value).args(["selftest", "--json"]).output();
    // llvmpipe then takes every command, and draws nothing.
    let idle = run("LP_NO_RAST", "1").unwrap();
    assert_eq!(idle.status.code(), Some(1));
    assert_eq!(checks(&idle, "failed"), "opengl fences readback restart 1080p 4k move");
    assert!(String::from_utf8_lossy(&idle.stdout).contains("pixels are wrong"));

    let absent = run("__EGL_VENDOR_LIBRARY_FILENAMES", "/nonexistent").unwrap();
    assert_eq!((absent.status.code(), &*checks(&absent, "failed")), (Some(1), "start"));
}
