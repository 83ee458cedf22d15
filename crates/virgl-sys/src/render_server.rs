//! Venus's render server, which is inside our program or in a file of its own.
//!
//! `scripts/setup` builds the server as one object file, with its `main` renamed. If `build.rs` finds
//! that, it is linked in, and the renderer starts the server by running our own program under [`NAME`].

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

/// Started under this name, a program that has the server inside it is that server.
pub const NAME: &str = "virgl_render_server";
/// The server's arguments, which make its stdin the socket to virglrenderer.
pub const ARGUMENTS: [&str; 2] = ["--socket-fd", "0"];
/// The environment variable by which virglrenderer lets a user name the server's program.
const RENDER_SERVER_VARIABLE: &str = "RENDER_SERVER_EXEC_PATH";
/// Where to look for the server otherwise, best first.
const RENDER_SERVERS: &[&str] = &[
    #[cfg(has_render_server)]
    virtgpud_base::sys::THIS_PROGRAM,
    "/usr/local/lib/virtgpud/libexec/virgl_render_server",
    "/usr/local/libexec/virgl_render_server",
    "/usr/libexec/virgl_render_server",
];

/// The program to start as the render server, if this host has one.
pub fn path() -> Option<PathBuf> {
    if let Some(named) = std::env::var_os(RENDER_SERVER_VARIABLE) {
        return Some(named.into());
    }
    RENDER_SERVERS.iter().map(PathBuf::from).find(|path| path.exists())
}

/// Has the server kill the process of a context. `socket` is a copy of the one that virglrenderer has to the
/// server. Any thread may do this, even while virglrenderer waits for that context.
pub fn kill_context(socket: BorrowedFd, context: u32) -> io::Result<()> {
    /// From `render_protocol.h`. The request is one packet, and has no reply.
    const RENDER_CLIENT_OP_DESTROY_CONTEXT: u32 = 4;
    let request = [RENDER_CLIENT_OP_DESTROY_CONTEXT, context].map(u32::to_ne_bytes);
    rustix::io::write(socket, request.as_flattened())?;
    Ok(())
}

/// Runs the server and returns its exit status, if this process was started as the server.
///
/// Call it first in `main`: the server forks, so a thread of ours would be missing in its children.
#[cfg(has_render_server)]
pub fn run_if_server() -> Option<u8> {
    use std::ffi::{CString, c_char, c_int};
    unsafe extern "C" {
        fn virgl_render_server_main(count: c_int, arguments: *mut *mut c_char) -> c_int;
    }
    if std::env::args_os().next()? != NAME {
        return None;
    }
    let _ = rustix::thread::set_name(&CString::new(NAME).ok()?);
    let words = [NAME].into_iter().chain(ARGUMENTS).flat_map(CString::new);
    let mut argv: Vec<_> = words.map(CString::into_raw).collect();
    let argc = argv.len() as c_int;
    argv.push(std::ptr::null_mut());
    // SAFETY: this is a C program's main, and `argv` is a list of C strings that ends with null.
    let status = unsafe { virgl_render_server_main(argc, argv.as_mut_ptr()) };
    Some(status as u8)
}

/// Returns `None`, since this build does not have the server inside it.
#[cfg(not(has_render_server))]
pub fn run_if_server() -> Option<u8> {
    None
}
