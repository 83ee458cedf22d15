//! Finds virglrenderer, says what it has found, and tells the program's own build script.
//!
//! virglrenderer is either the system's shared library, or the patched, static build that
//! `scripts/setup` installs. Cargo runs this script again when that build appears or changes.

use std::env::var_os;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Where `scripts/setup` installs the libraries of the patched build.
const PATCHED_FOLDER: &str = "/usr/local/lib/virtgpud/lib";
/// Venus's render server, in that folder. With this inside it, the program needs no other file.
const RENDER_SERVER: &str = "render-server.o";
/// The library's header, from that folder. A build from before the patch for slices lacks the function.
const HEADER: &str = "../include/virgl/virglrenderer.h";
const IMPORT_SLICE: &str = "virgl_renderer_context_import_slice";

/// What the linker must do for the modules `export` and `epoxy`, which say why.
const LINK_ARGUMENTS: &[&str] = &[
    "-Wl,--wrap=virgl_renderer_resource_get_info_ext",
    "-Wl,--export-dynamic-symbol=epoxy_eglGetProcAddress",
    "-Wl,--export-dynamic-symbol=epoxy_eglMakeCurrent",
    "-Wl,--export-dynamic-symbol=epoxy_eglCreateContext",
    "-Wl,--export-dynamic-symbol=epoxy_eglDestroyContext",
    "-Wl,--export-dynamic-symbol=epoxy_glGenTextures",
    "-Wl,--export-dynamic-symbol=epoxy_glGenBuffersARB",
    "-Wl,--export-dynamic-symbol=epoxy_glBufferData",
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(has_slices)");
    if var_os("CARGO_FEATURE_VIRGL").is_none() {
        return Ok(());
    }
    let folder = Path::new(PATCHED_FOLDER);
    watch(folder)?;

    let library = match pkg_config::Config::new().cargo_metadata(false).probe("virglrenderer") {
        Ok(library) => library,
        Err(cause) => {
            eprintln!("{cause}");
            println!(
                "cargo::error=found no virglrenderer; run scripts/setup, or see docs/building.md"
            );
            return Ok(());
        }
    };
    let is_patched = library.link_paths.iter().any(|path| path == folder);
    if is_patched {
        link_statically(folder, &library.libs);
        if fs::read_to_string(folder.join(HEADER))?.contains(IMPORT_SLICE) {
            println!("cargo::rustc-cfg=has_slices");
        }
    }

    let mut arguments = LINK_ARGUMENTS.join(" ");
    let server = folder.join(RENDER_SERVER);
    let has_server = server.exists() && var_os("HOST") == var_os("TARGET");
    if has_server {
        println!("cargo::rustc-cfg=has_render_server");
        println!("cargo::metadata=has_render_server=true");
        arguments += &format!(" {} -lvulkan -lc", server.display());
    }
    println!("cargo::metadata=link_arguments={arguments}");
    report(&library.version, is_patched, has_server);
    Ok(())
}

/// Puts the archives of the patched build into this crate.
///
/// rutabaga_gfx links virglrenderer too, but looks for it only once, which may have been before
/// `scripts/setup` ran. A crate's own code comes before any shared library in the link, so ours wins.
fn link_statically(folder: &Path, libraries: &[String]) {
    println!("cargo::rustc-link-search=native={}", folder.display());
    for name in libraries {
        let kind = if folder.join(format!("lib{name}.a")).exists() { "static" } else { "dylib" };
        println!("cargo::rustc-link-lib={kind}={name}");
    }
}

/// Makes Cargo run this script again when `folder` appears, changes or goes.
///
/// Cargo takes a watched path that is missing for one that has changed, and would rebuild at every run.
/// So a missing folder is watched through another, which holds a link to it. Cargo skips that link
/// while it dangles, and follows it afterwards.
fn watch(folder: &Path) -> io::Result<()> {
    if folder.exists() {
        println!("cargo::rerun-if-changed={}", folder.display());
        return Ok(());
    }
    let watched = PathBuf::from(var_os("OUT_DIR").expect("Cargo sets OUT_DIR")).join("watched");
    let link = watched.join("link");
    fs::create_dir_all(&watched)?;
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    std::os::unix::fs::symlink(folder, link)?;
    // Making the link must not count as a change.
    File::open(&watched)?.set_modified(SystemTime::UNIX_EPOCH)?;
    println!("cargo::rerun-if-changed={}", watched.display());
    Ok(())
}

/// Says what is linked: as a warning if the program will need more than a driver on its host, and
/// otherwise only to `cargo build -vv`.
fn report(version: &str, is_patched: bool, has_server: bool) {
    let origin = if is_patched { "that scripts/setup has built" } else { "of the system" };
    let server = if has_server {
        "Venus's render server is built in"
    } else {
        "Vulkan will need virgl_render_server 1.2 or later; see docs/building.md"
    };
    let prefix = if is_patched && has_server { "" } else { "cargo::warning=" };
    println!("{prefix}linking the virglrenderer {version} {origin}. {server}");
}
