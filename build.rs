//! Routes one call from rutabaga_gfx to virglrenderer through `src/renderer/virgl/export.rs`, which says why.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_FEATURE_VIRGL").is_some() {
        println!("cargo::rustc-link-arg=-Wl,--wrap=virgl_renderer_resource_get_info_ext");
    }
}
