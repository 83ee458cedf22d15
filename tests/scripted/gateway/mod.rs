//! The gateway, with real backends, browsers, VNC servers, a reverse proxy and an OpenID provider.

mod access;
mod backends;
mod commands;
mod downloads;
mod host;
mod links;
mod logins;
mod openid;
mod page;
mod pods;
mod records;
mod vnc;
mod workstations;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use serde_json::Value;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Error, HandshakeError, WebSocket};

use crate::input::{Device, INPUT};
use crate::support::{Backend, DEADLINE, Gateway, Picture, make_certificate};
use crate::vmm::{Flavour, Vm};

/// For tests that open WebSockets by themselves.
const PLAIN: &str = "plain-http = true\n";

/// For tests that need a machine, but never open it.
const IDLE_MACHINE: &str = "[machine.vm]\nvnc = 'unix:nowhere'\n";

/// A VM in the gateway's list, which shows `picture`.
fn start_vm(
    gateway: &Gateway,
    name: &str,
    picture: &Picture,
    options: &str,
) -> (Backend, Vm, [Device; 3]) {
    let backend = gateway.backend(name, &format!("--renderer 2d {INPUT} {options}"));
    let mut vm = Vm::connect(&backend, Flavour::Qemu);
    vm.show(0, 1, picture);
    let devices = Device::all(&backend);
    (backend, vm, devices)
}

/// Opens a WebSocket at a gateway with [`PLAIN`], with a user's cookie.
#[track_caller]
fn open(gateway: &Gateway, user: &str, path: &str) -> WebSocket<TcpStream> {
    try_open(gateway, user, path).unwrap()
}

/// The error is the answer's status.
fn try_open(gateway: &Gateway, user: &str, path: &str) -> Result<WebSocket<TcpStream>, u16> {
    let jar = std::fs::read_to_string(gateway.path(format!("{user}.cookies"))).unwrap_or_default();
    let token =
        jar.lines().find_map(|line| line.split_once("virtgpud-login\t")).map_or("", |it| it.1);
    let mut request =
        format!("ws://{}/{path}", gateway.web_address()).into_client_request().unwrap();
    request.headers_mut().insert("cookie", format!("virtgpud-login={token}").parse().unwrap());
    let stream = TcpStream::connect(gateway.web_address()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    match tungstenite::client(request, stream) {
        Err(HandshakeError::Failure(Error::Http(answer))) => Err(answer.status().as_u16()),
        outcome => Ok(outcome.unwrap().0),
    }
}

/// Reads, and so answers pings, until the other end closes.
#[track_caller]
fn expect_end(mut socket: WebSocket<TcpStream>) {
    let began = std::time::Instant::now();
    while socket.read().is_ok() && began.elapsed() < DEADLINE {}
    assert!(began.elapsed() < DEADLINE, "it is still open");
}

/// Gives each connection to `serve`, on a thread of its own. Returns the address.
fn mock(serve: impl Fn(TcpStream) -> std::io::Result<()> + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    address
}

/// A web server that answers with the JSON that `answer` makes of a request's first line and its body.
fn mock_api(answer: impl Fn(&str, &str) -> Value + Clone + Send + 'static) -> String {
    mock(move |mut stream| {
        let mut reader = BufReader::new(stream.try_clone()?);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let body = std::io::read_to_string(reader.take(length.unwrap_or(0)))?;
        let content = answer(&head[0], &body).to_string();
        let length = content.len();
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n{content}"
        )
    })
}
