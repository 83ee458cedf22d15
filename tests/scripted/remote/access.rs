//! Passwords, TLS, tokens, and the rules for other hosts.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use tempfile::TempDir;

use super::{SERVE, serve};
use crate::input::{Device, INPUT};
use crate::rfb::Viewer;
use crate::support::{
    Backend, Browser, DEADLINE, Picture, TigerVnc, stderr, stdout, virtgpud, wait_until,
};
use crate::vmm::{Flavour, Vm};

const SECRETS: &str = "--password-file password --tls-cert cert.pem --tls-key key.pem";

fn folder_with_secrets() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("password"), "sesame\r\n").unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
                   -subj /CN=virtgpud -addext subjectAltName=IP:127.0.0.1";
    stdout(
        Command::new("openssl")
            .current_dir(folder.path())
            .args(request.split_whitespace())
            .output()
            .unwrap(),
    );
    folder
}

#[test]
fn tigervnc_and_the_browser_log_in_over_tls() {
    let backend = Backend::start_in(folder_with_secrets(), &format!("{SERVE} {SECRETS}"));
    let (mut vm, picture) = (Vm::connect(&backend, Flavour::Qemu), Picture::pattern(400, 300, 1));
    vm.show(0, 1, &picture);
    for options in ["-SecurityTypes=X509Vnc -X509CA=cert.pem", "-SecurityTypes=VncAuth"] {
        TigerVnc::start(&backend, 400, 300, options).wait_for(|seen| seen.equals(&picture));
    }
    assert!(backend.url().starts_with("https://127.0.0.1:"));
    Browser::open(&backend.url()).wait_for(&picture);
}

#[test]
fn wrong_passwords_are_refused_and_then_locked_out() {
    let backend =
        Backend::start_in(folder_with_secrets(), &format!("{SERVE} --password-file password"));
    let refusal = |security: u8| {
        let mut viewer = Viewer::greet(&backend.vnc_address(0), "003.008");
        assert_eq!(viewer.read(2), [1, 2]);
        viewer.send(&[&[security]]);
        if security == 2 {
            let challenge = viewer.read(16);
            viewer.send(&[&challenge]);
        }
        assert_eq!(viewer.number(4), 1);
        let reason = viewer.text();
        viewer.expect_close();
        reason
    };
    assert!(refusal(1).contains("not offered") && refusal(19).contains("not offered"));
    (0..5).for_each(|_| assert_eq!(refusal(2), "authentication failed"));
    wait_until("it is locked out", || refusal(2).contains("too many failed logins"));
}

#[test]
fn other_hosts_are_not_served_without_protection() {
    let folder = folder_with_secrets();
    for (options, code, words) in [
        ("--vnc 0.0.0.0:0", 2, "--insecure"),
        ("--vnc [::]:0 --password-file password", 2, "--tls-cert"),
        ("--vnc 0.0.0.0:0 --tls-cert cert.pem --tls-key key.pem", 2, "--password-file"),
        ("--web 0.0.0.0:0 --password-file password", 2, "--tls-cert"),
        ("--vnc :1", 2, "did you mean 127.0.0.1:5901"),
        ("--tls-cert cert.pem", 2, "go together"),
        ("--tls-cert cert.pem --tls-key password", 1, "PEM key from password"),
        ("--tls-cert password --tls-key key.pem", 1, "password is not a usable certificate"),
        ("--password-file /dev/null", 1, "is empty"),
        ("--password-file /dev/zero", 1, "too large"),
        ("--web-token-file password", 1, "16 or more"),
    ] {
        let mut command = virtgpud();
        command
            .current_dir(folder.path())
            .args(["--socket-path", "gpu.sock"])
            .args(options.split(' '));
        let complaint = stderr(command.output().unwrap(), code);
        assert!(complaint.contains(words), "{options}: {complaint}");
    }
}

#[test]
fn on_an_open_address_only_tls_is_offered() {
    let backend = Backend::start_in(
        folder_with_secrets(),
        &format!("--renderer 2d --vnc 0.0.0.0:0 {SECRETS}"),
    );
    let address = backend.vnc_address(0).replace("0.0.0.0", "127.0.0.1");
    let mut viewer = Viewer::greet(&address, "003.008");
    assert_eq!(viewer.read(2), [1, 19]);
    viewer.send(&[&[2]]);
    assert_eq!(viewer.number(4), 1);
    let mut old = Viewer::greet(&address, "003.003");
    assert_eq!((old.number(4), old.text().contains("needs TLS")), (0, true));
}

#[test]
fn the_web_needs_its_token_its_host_and_its_origin() {
    let backend = Backend::start(&format!("{SERVE} --web-origin https://Console.example:443/"));
    let url = backend.url();
    let (site, token) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let status = |path: &str, host: &str, origin: &str| {
        let origin =
            if origin.is_empty() { String::new() } else { format!("Origin: {origin}\r\n") };
        let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==";
        let (mut socket, mut line) = (TcpStream::connect(site).unwrap(), [0; 12]);
        write!(socket, "GET {path} HTTP/1.1\r\nHost: {host}\r\n{origin}{upgrade}\r\n\r\n").unwrap();
        socket.read_exact(&mut line).unwrap();
        String::from_utf8_lossy(&line[9..]).parse::<u32>().unwrap()
    };
    let socket = format!("/websockify{token}");
    assert_eq!(["/", "/about", "/websockify"].map(|path| status(path, site, "")), [401; 3]);
    assert_eq!(
        [status(&format!("/{token}"), site, ""), status(&format!("{socket}&head=1"), site, "")],
        [200, 404]
    );
    for (host, origin, expected) in [
        (site, format!("http://{site}"), 101),
        ("localhost:1234", "http://localhost:1234".into(), 101),
        ("console.example", "https://console.example".into(), 101),
        (site, "http://evil.example".into(), 403),
        (site, "http://127.0.0.1:1".into(), 403),
        (site, "null".into(), 403),
        ("evil.example", "http://evil.example".into(), 403),
    ] {
        assert_eq!(status(&socket, host, &origin), expected, "{host} from {origin}");
    }
    (0..5).for_each(|_| assert_eq!(status("/?token=0", site, ""), 401));
    wait_until("it is locked out", || status("/?token=0", site, "") == 429);
}

#[test]
fn silent_connections_are_capped_and_then_closed() {
    let backend = Backend::start(SERVE);
    let (vnc, web) = (backend.vnc_address(0), backend.url().split('/').nth(2).unwrap().to_owned());
    let silent: Vec<_> = [&vnc, &web]
        .iter()
        .cycle()
        .take(140)
        .map(|address| TcpStream::connect(address).unwrap())
        .collect();
    for mut socket in silent {
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
    assert!(
        backend.log().contains("too many are open")
            && backend.log().contains("no RFB version in time")
    );
    Viewer::connect(&backend, &[]);
}

#[test]
fn view_only_viewers_cannot_touch_the_guest() {
    let picture = Picture::pattern(100, 80, 0);
    let (backend, _vm) = serve(&picture, &format!("{INPUT} --view-only --paste immediate"));
    let devices = Device::all(&backend);
    let mut viewer = Viewer::connect(&backend, &[]);
    viewer.scancode(30, true);
    viewer.pointer(5, 5, 1);
    viewer.clipboard(b"text");
    viewer.wait_for(&picture);
    let mut curl = Command::new("curl");
    assert!(
        stdout(
            curl.args(["-s", "-d", "text", &backend.url().replace("/?", "/type?")])
                .output()
                .unwrap()
        )
        .contains("view-only")
    );
    assert!(devices.iter().all(Device::is_quiet));
}
