//! What the scripted tests and the guest tests share.

mod audio;
mod backend;
mod browser;
mod gateway;
mod link;
pub mod nginx;
mod picture;
mod process;
mod speakers;
mod tigervnc;
mod video;
mod xvfb;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

pub use audio::Audio;
pub use backend::{Backend, virtgpud, virtgpud_behind, virtgpud_in_namespace, wrap};
pub use browser::{Browser, Engine, MICROPHONE_HERTZ};
pub use gateway::{Gateway, PASSWORD, make_certificate};
pub use link::Link;
pub use picture::Picture;
pub use process::{
    Process, Usage, descendant, descriptors, family, figure, inspectable, signal, stderr, stdout,
};
pub use speakers::Speakers;
pub use tigervnc::TigerVnc;
pub use video::Video;
pub use xvfb::{UTF_8, Xvfb};

pub const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

/// Far beyond what anything takes, even on a loaded machine: it only turns a hang into a failure.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Tries `check` until it succeeds, and panics with its last complaint at the deadline.
#[track_caller]
pub fn eventually<T>(check: impl FnMut() -> Result<T, String>) -> T {
    eventually_within(DEADLINE, check)
}

#[track_caller]
pub fn eventually_within<T>(deadline: Duration, mut check: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match check() {
            Ok(value) => return value,
            Err(complaint) => {
                assert!(start.elapsed() < deadline, "after {deadline:?}: {complaint}")
            }
        }
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), deadline / 600));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(|| ensure(condition(), || format!("still not true: {what}")));
}

pub fn ensure(condition: bool, complaint: impl FnOnce() -> String) -> Result<(), String> {
    if condition { Ok(()) } else { Err(complaint()) }
}

/// A file in `target/tmp` that is named after the running test and outlives it, for people to look at.
pub fn artifact(suffix: &str) -> std::path::PathBuf {
    let test = std::thread::current().name().unwrap_or("test").replace("::", "-");
    std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}{suffix}"))
}

/// Connections that each ask for a file again and again, and read only the start of the first answer.
pub fn stall(address: &str, path: &str, count: usize) -> Vec<TcpStream> {
    let requests = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").repeat(1000);
    let connect = |_| {
        let (mut socket, mut status) = (TcpStream::connect(address).unwrap(), [0; 12]);
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.write_all(requests.as_bytes()).unwrap();
        socket.read_exact(&mut status).expect("the server has no room for one more");
        assert_eq!(&status, b"HTTP/1.1 200");
        socket
    };
    (0..count).map(connect).collect()
}

/// A port of loopback, for a server that cannot choose its own.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
