//! Joining stdin and stdout to a TCP port of the guest, for `--publish`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::thread;

use crate::protocol::PIECE_BYTES;

/// Returns when the server has closed the connection.
pub fn run(port: u16) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .or_else(|_| TcpStream::connect((Ipv6Addr::LOCALHOST, port)))?;
    server.set_nodelay(true)?;
    let to_server = server.try_clone()?;
    thread::spawn(move || {
        let _ = pass(io::stdin(), &to_server);
        to_server.shutdown(Shutdown::Write)
    });
    // Rust's own stdout would hold back what follows the last newline.
    pass(&server, File::from(io::stdout().as_fd().try_clone_to_owned()?))
}

/// `io::copy` would splice, and so hold a pipe's lock while it waits for the socket.
fn pass(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut piece = vec![0; PIECE_BYTES];
    while let length @ 1.. = from.read(&mut piece)? {
        to.write_all(&piece[..length])?;
    }
    Ok(())
}
