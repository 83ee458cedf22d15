//! Builds the program that runs commands in a guest, and adjusts how virglrenderer is linked.

use std::env::var_os;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if var_os("CARGO_FEATURE_VIRGL").is_some() {
        // `src/renderer/virgl/export.rs` says why.
        println!("cargo::rustc-link-arg=-Wl,--wrap=virgl_renderer_resource_get_info_ext");
        // `src/renderer/egl.rs` looks these up, even where libepoxy is static.
        for symbol in ["epoxy_eglGetProcAddress", "epoxy_eglMakeCurrent"] {
            println!("cargo::rustc-link-arg=-Wl,--export-dynamic-symbol={symbol}");
        }
        link_render_server();
    }
    // `fuzz/` runs this script too, for the linker's arguments alone.
    if env!("CARGO_PKG_NAME") == "virtgpud" {
        build_executor();
    }
}

/// With the server that `scripts/setup` has built inside it, the program needs no other file.
fn link_render_server() {
    const OBJECT: &str = "/usr/local/lib/virtgpud/lib/render-server.o";
    if Path::new(OBJECT).exists() && var_os("HOST") == var_os("TARGET") {
        println!("cargo::rerun-if-changed={OBJECT}");
        println!("cargo::rustc-cfg=has_render_server");
        for argument in [OBJECT, "-lvulkan", "-lc"] {
            println!("cargo::rustc-link-arg={argument}");
        }
    }
}

/// It is linked statically, so that it runs in any guest, and starts quickly in an emulated one.
fn build_executor() {
    println!("cargo::rerun-if-changed=src/launch/executor");
    let setting = |name| var_os(name).expect("cargo sets this for build scripts");
    let mut rustc = Command::new(setting("RUSTC"));
    rustc
        .args(["src/launch/executor/main.rs", "--edition=2024", "--target"])
        .arg(setting("TARGET"));
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Clto"]);
    rustc.args(["-Ctarget-feature=+crt-static", "-Crelocation-model=static"]);
    rustc.args(var_os("RUSTC_LINKER").map(|linker| format!("-Clinker={}", linker.display())));
    rustc.arg("-o").arg(Path::new(&setting("OUT_DIR")).join("executor"));
    assert!(
        rustc.status().is_ok_and(|status| status.success()),
        "the guest's executor did not build; it needs the static C library (Debian: libc6-dev; Fedora: glibc-static)"
    );
}
