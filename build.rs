//! Applies to the program what the build script of `virgl-sys` has found.
//!
//! Cargo passes on neither the linker's arguments nor the `cfg` flags of a library.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let arguments = env::var("DEP_VIRTGPUD_VIRGL_LINK_ARGUMENTS").unwrap_or_default();
    for argument in arguments.split_whitespace() {
        println!("cargo::rustc-link-arg={argument}");
    }
    // Some tests need the render server that is built in, and are ignored without it.
    if env::var_os("DEP_VIRTGPUD_VIRGL_HAS_RENDER_SERVER").is_some() {
        println!("cargo::rustc-cfg=has_render_server");
    }
}
