//! `include_dir!` makes Cargo watch the files that it has found, but not the folder for new ones.

fn main() {
    println!("cargo::rerun-if-changed=src/page");
}
