//! Gives the linker the arguments that `virgl-sys` needs. Cargo does not pass on those of a library.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let arguments = std::env::var("DEP_VIRTGPUD_VIRGL_LINK_ARGUMENTS").unwrap_or_default();
    for argument in arguments.split_whitespace() {
        println!("cargo::rustc-link-arg={argument}");
    }
}
