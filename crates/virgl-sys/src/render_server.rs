//! Venus's render server, which is inside our program or in a file of its own.

use std::path::PathBuf;

/// Started under this name, a program that has the server inside it is that server.
pub const NAME: &str = "virgl_render_server";
pub const ARGUMENTS: [&str; 2] = ["--socket-fd", "0"];
/// virglrenderer's own way to name the program.
const RENDER_SERVER_VARIABLE: &str = "RENDER_SERVER_EXEC_PATH";
const RENDER_SERVERS: &[&str] = &[
    #[cfg(has_render_server)]
    virtgpud_base::sys::THIS_PROGRAM,
    "/usr/local/lib/virtgpud/libexec/virgl_render_server",
    "/usr/local/libexec/virgl_render_server",
    "/usr/libexec/virgl_render_server",
];

/// The program to start as the render server, if this host has one.
pub fn path() -> Option<PathBuf> {
    let installed = || RENDER_SERVERS.iter().map(PathBuf::from).find(|path| path.exists());
    std::env::var_os(RENDER_SERVER_VARIABLE).map(PathBuf::from).or_else(installed)
}

/// Returns the server's exit status, if this process was started as the server.
#[cfg(has_render_server)]
#[allow(unsafe_code)]
pub fn run_if_server() -> Option<u8> {
    use std::ffi::{CString, c_char, c_int};
    unsafe extern "C" {
        fn virgl_render_server_main(count: c_int, arguments: *mut *mut c_char) -> c_int;
    }
    std::env::args_os().next().filter(|name| name == NAME)?;
    let _ = rustix::thread::set_name(&CString::new(NAME).ok()?);
    let words = [NAME].into_iter().chain(ARGUMENTS).flat_map(CString::new);
    let mut list: Vec<_> = words.map(CString::into_raw).chain([std::ptr::null_mut()]).collect();
    // SAFETY: it is a C program's main, and gets such a list. No other thread runs, so it may fork.
    Some(unsafe { virgl_render_server_main(list.len() as c_int - 1, list.as_mut_ptr()) } as u8)
}

/// This build does not have the server inside it.
#[cfg(not(has_render_server))]
pub fn run_if_server() -> Option<u8> {
    None
}
