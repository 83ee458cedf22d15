//! `--publish`: ports of this host that lead to ports in a throw-away guest.
//!
//! Each connection is a command in the guest, which connects to the port on the guest's own loopback. So the guest
//! needs no network, and its server need not listen beyond `localhost`.

use std::fs::File;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpStream};
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::sleep;
use virtgpud_base::limits::ACCEPT_RETRY;

use crate::executor_link::ExecutorLink;
use crate::guest_command::{GuestCommand, nowhere};
use crate::limits::MAX_PUBLISHED_CONNECTIONS;
use crate::protocol::{CONNECT, EXECUTOR_PATH, Request};

/// The value of a `--publish`: `[[ADDRESS:]HOST_PORT:]GUEST_PORT`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PublishedPort {
    host: SocketAddr,
    guest: NonZeroU16,
}

impl FromStr for PublishedPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "expected PORT, HOST_PORT:PORT or ADDRESS:HOST_PORT:PORT";
        let (host, guest) = text.rsplit_once(':').unwrap_or((text, text));
        let host = match host.parse::<u16>() {
            Ok(port) => (Ipv4Addr::LOCALHOST, port).into(),
            Err(_) => host.parse::<SocketAddr>().map_err(|_| FORMS)?,
        };
        let guest = guest.parse().map_err(|_| FORMS)?;
        if host.port() == 0 { Err(FORMS) } else { Ok(Self { host, guest }) }
    }
}

/// Listens on each of the `ports`, until the result is dropped.
pub async fn serve(ports: &[PublishedPort], link: &Arc<ExecutorLink>) -> Result<JoinSet<()>> {
    let mut tasks = JoinSet::new();
    for &PublishedPort { host, guest } in ports {
        let listener = TcpListener::bind(host).await;
        let listener = listener.with_context(|| format!("cannot listen on {host}"))?;
        tasks.spawn(accept(listener, guest, link.clone()));
    }
    Ok(tasks)
}

async fn accept(listener: TcpListener, guest_port: NonZeroU16, link: Arc<ExecutorLink>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() == MAX_PUBLISHED_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await.and_then(|(client, _)| client.into_std()) {
            Ok(client) => _ = connections.spawn(forward(Client(client), guest_port, link.clone())),
            Err(_) => sleep(ACCEPT_RETRY).await,
        }
    }
}

/// A connection that is shut down when this is dropped, which also ends the thread that reads it.
struct Client(TcpStream);

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

async fn forward(client: Client, guest_port: NonZeroU16, link: Arc<ExecutorLink>) -> Result<u8> {
    client.0.set_nodelay(true)?;
    let socket = Arc::new(File::from(OwnedFd::from(client.0.try_clone()?)));
    let arguments = [EXECUTOR_PATH, CONNECT, &guest_port.to_string()].map(Into::into).into();
    let request = Request { arguments, ..Request::default() };
    let outputs = [socket.clone(), nowhere()?];
    GuestCommand::start_on(link.open()?, request, Some(socket), outputs).wait().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_on_loopback_unless_an_address_is_given() {
        for (text, host, guest) in [
            ("4444", "127.0.0.1:4444", 4444),
            ("8080:80", "127.0.0.1:8080", 80),
            ("0.0.0.0:8080:80", "0.0.0.0:8080", 80),
            ("[::1]:1:2", "[::1]:1", 2),
        ] {
            let port =
                PublishedPort { host: host.parse().unwrap(), guest: guest.try_into().unwrap() };
            assert_eq!(text.parse(), Ok(port));
        }
        for text in ["", "0", "0:80", "80:0", "70000", "127.0.0.1:80", "host:1:2", "80/udp"] {
            assert!(text.parse::<PublishedPort>().is_err(), "{text}");
        }
    }
}
