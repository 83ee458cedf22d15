//! Builds the executor, the program that runs commands in a guest.
//!
//! It is linked statically, so that it runs in any guest, and starts quickly in an emulated one.

use std::env::var_os;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=../executor/src");
    let variable = |name| var_os(name).expect("cargo sets this for build scripts");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["../executor/src/lib.rs", "--crate-type=bin", "--crate-name=executor"]);
    rustc.args(["--edition=2024", "--target"]).arg(variable("TARGET"));
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Clto"]);
    rustc.args(["-Ctarget-feature=+crt-static", "-Crelocation-model=static"]);
    rustc.args(var_os("RUSTC_LINKER").map(|linker| format!("-Clinker={}", linker.display())));
    rustc.arg("-o").arg(Path::new(&variable("OUT_DIR")).join("executor"));
    assert!(
        rustc.status().is_ok_and(|status| status.success()),
        "the guest's executor did not build; it needs the static C library (Debian: libc6-dev; Fedora: glibc-static)"
    );
}
