//! Works out how virglrenderer is linked, and tells the program's own build script.

use std::env::var_os;
use std::path::Path;

/// Venus's render server, as `scripts/setup` builds it. With it inside, the program needs no other file.
const RENDER_SERVER: &str = "/usr/local/lib/virtgpud/lib/render-server.o";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if var_os("CARGO_FEATURE_VIRGL").is_none() {
        return;
    }
    let mut arguments = vec![
        // The renderer's `virgl/export.rs` says why.
        "-Wl,--wrap=virgl_renderer_resource_get_info_ext",
        // The renderer's `egl.rs` looks these up, even where libepoxy is static.
        "-Wl,--export-dynamic-symbol=epoxy_eglGetProcAddress",
        "-Wl,--export-dynamic-symbol=epoxy_eglMakeCurrent",
    ];
    if Path::new(RENDER_SERVER).exists() && var_os("HOST") == var_os("TARGET") {
        println!("cargo::rerun-if-changed={RENDER_SERVER}");
        println!("cargo::rustc-cfg=has_render_server");
        arguments.extend([RENDER_SERVER, "-lvulkan", "-lc"]);
    }
    println!("cargo::metadata=link_arguments={}", arguments.join(" "));
}
