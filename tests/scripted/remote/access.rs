//! Passwords, TLS, tokens, and the rules for other hosts.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use des::Des;
use des::cipher::{BlockCipherEncrypt, KeyInit};
use tempfile::TempDir;

use super::{SERVE, serve};
use crate::input::{Device, INPUT};
use crate::rfb::Viewer;
use crate::support::{
    Backend, Browser, DEADLINE, Picture, SOURCE, TigerVnc, figure, stall, stderr, stdout, virtgpud,
    wait_until,
};
use crate::vmm::{Flavour, Vm};

const SECRETS: &str = "--password-file password --tls-cert cert.pem --tls-key key.pem";

fn folder_with_secrets() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("password"), "sesame\r\n").unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
                   -subj /CN=virtgpud -addext subjectAltName=IP:127.0.0.1";
    openssl(&folder, request);
    folder
}

fn openssl(folder: &TempDir, arguments: &str) {
    let mut openssl = Command::new("openssl");
    stdout(openssl.current_dir(folder.path()).args(arguments.split_whitespace()).output().unwrap());
}

/// Sends a request that would also open a WebSocket. Returns the status, and the rest of the answer.
fn get(site: &str, path: &str, host: &str, origin: &str) -> (u32, TcpStream) {
    let origin = if origin.is_empty() { String::new() } else { format!("Origin: {origin}\r\n") };
    let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==";
    let (mut socket, mut line) = (TcpStream::connect(site).unwrap(), [0; 12]);
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    write!(socket, "GET {path} HTTP/1.1\r\nHost: {host}\r\n{origin}{upgrade}\r\n\r\n").unwrap();
    socket.read_exact(&mut line).unwrap();
    (String::from_utf8_lossy(&line[9..]).parse().unwrap(), socket)
}

/// The web viewer's address, and the query with its token.
fn site_and_token(backend: &Backend) -> (String, String) {
    let url = backend.url();
    let (site, token) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    (site.into(), token.into())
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
fn vnc_on_a_port_gets_a_new_password_at_each_start() {
    let picture = Picture::pattern(400, 300, 1);
    let passwords = [(); 2].map(|()| {
        let (backend, mut vm) = Vm::start("--renderer 2d --vnc 127.0.0.1:0 --web 127.0.0.1:0");
        vm.show(0, 1, &picture);
        let offered = Viewer::greet(&backend.vnc_address(0), "003.008").read(2);
        assert_eq!(offered, [1, 2], "a password is the only way in");
        let password = backend.status()["vnc_password"].as_str().unwrap().to_owned();
        assert!(backend.output().ends_with(&format!("\nVNC password: {password}\n")));
        assert!(stdout(backend.run(&["status"])).contains(&password));

        // Another user's guesses keep nobody out.
        assert!((0..20).all(|_| !logs_in(&backend, "guess")));
        TigerVnc::start(&backend, 400, 300, "").wait_for(|seen| seen.equals(&picture));
        backend.process.signal(rustix::process::Signal::HUP);
        let page_status = backend.url().replace("/?", "/status?");
        let told = stdout(Command::new("curl").args(["-sf", &page_status]).output().unwrap());
        assert!(told.contains("heads") && !told.contains(&password), "{told}");
        assert!(logs_in(&backend, &password));
        password
    });
    assert_ne!(passwords[0], passwords[1]);
    assert!(Backend::start("--renderer 2d --vnc unix:vnc").output().is_empty());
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
        ("--tls-cert password --tls-key key.pem", 1, "PEM certificate from password"),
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
    let (site, token) = site_and_token(&backend);
    let site = site.as_str();
    let status = |path: &str, host: &str, origin: &str| get(site, path, host, origin).0;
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
}

#[test]
fn wrong_tokens_lock_nobody_out() {
    let backend =
        Backend::start_in(folder_with_secrets(), &format!("{SERVE} --password-file password"));
    let (site, token) = site_and_token(&backend);
    (0..20).for_each(|_| assert_eq!(get(&site, "/about?token=old", &site, "").0, 401));
    assert_eq!(get(&site, &format!("/about{token}"), &site, "").0, 200);
    assert!(logs_in(&backend, "sesame"));
}

#[test]
fn an_idle_websocket_is_pinged() {
    const PING: [u8; 2] = [0x89, 0];
    let backend = Backend::start(SERVE);
    let (site, token) = site_and_token(&backend);
    let (_, mut socket) = get(&site, &format!("/websockify{token}"), &site, "");
    // The viewer's whole handshake, in one binary frame whose mask is zero.
    socket.write_all(b"\x82\x8e\0\0\0\0RFB 003.008\n\x01\x01").unwrap();
    let mut last = [0; 2];
    while last != PING {
        last[0] = last[1];
        socket.read_exact(&mut last[1..]).unwrap();
    }
}

#[test]
fn pings_from_a_client_that_never_reads_hold_little_memory() {
    let backend = Backend::start(SERVE);
    let (site, token) = site_and_token(&backend);
    let (_, mut socket) = get(&site, &format!("/websockify{token}"), &site, "");
    socket.write_all(b"\x82\x8e\0\0\0\0RFB 003.008\n\x01\x01").unwrap();
    let ping = [&[0x89, 0x80 | 125][..], &[0; 4 + 125]].concat();
    socket.write_all(&ping.repeat(700_000)).unwrap();
    assert!(figure(backend.child("console"), "VmHWM") < 48 << 10);
}

fn logs_in(backend: &Backend, password: &str) -> bool {
    let mut viewer = Viewer::greet(&backend.vnc_address(0), "003.003");
    assert_eq!(viewer.number(4), 2);
    let mut key = [0; 8];
    key.iter_mut().zip(password.bytes()).for_each(|(key, byte)| *key = byte.reverse_bits());
    let mut challenge = viewer.read(16);
    for block in challenge.as_chunks_mut::<8>().0 {
        Des::new(&key.into()).encrypt_block(block.into());
    }
    viewer.send(&[&challenge]);
    viewer.number(4) == 0
}

#[test]
fn secrets_are_read_as_people_save_them() {
    const TOKEN: &str = "0123456789abcdef";
    for (before, after) in [("", " \n"), ("\r\n", "\r\n\r\n"), ("\u{feff} \n\t", "")] {
        let folder = folder_with_secrets();
        for (name, secret) in [("password", "sesame"), ("token", TOKEN)] {
            std::fs::write(folder.path().join(name), format!("{before}{secret}{after}")).unwrap();
        }
        for path in ["cert.pem", "key.pem"].map(|name| folder.path().join(name)) {
            let text = std::fs::read_to_string(&path).unwrap().replace('\n', "\r\n");
            std::fs::write(path, format!("\u{feff}{text}")).unwrap();
        }
        let backend =
            Backend::start_in(folder, &format!("{SERVE} {SECRETS} --web-token-file token"));
        assert!(backend.status()["web"].as_str().unwrap().ends_with(TOKEN));
        assert!(!(backend.output() + &backend.log()).contains(TOKEN), "logs are read by others");
        assert!(logs_in(&backend, "sesame") && !logs_in(&backend, "sesam"), "{before:?} {after:?}");
        assert_eq!(logs_in(&backend, "sesame "), after == " \n", "the space may be meant");
    }
}

#[test]
fn a_certificate_of_version_1_is_given_its_cure() {
    // Newer versions of openssl no longer make one by accident, so this one is kept.
    let (folder, old) =
        (folder_with_secrets(), format!("{SOURCE}/tests/support/x509-version-1.pem"));
    let mut command = virtgpud();
    command.args(["--socket-path", "gpu.sock", "--tls-key", "key.pem", "--tls-cert", &old]);
    let complaint = stderr(command.current_dir(folder.path()).output().unwrap(), 1);
    let cure = ["-addext subjectAltName=DNS:HOST", "-copy_extensions copy"];
    assert!(cure.iter().all(|words| complaint.contains(words)), "{complaint}");
    openssl(&folder, &format!("req -new -key key.pem -subj /CN=vm -out request {}", cure[0]));
    openssl(&folder, &format!("x509 -req -in request -signkey key.pem -out cert.pem {}", cure[1]));
    Backend::start_in(folder, &format!("{SERVE} {SECRETS}"));
}

#[test]
fn silent_connections_are_capped_and_then_closed() {
    let backend = Backend::start(SERVE);
    let (vnc, web) = (backend.vnc_address(0), backend.web_address());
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
fn connections_that_never_read_their_file_shut_nobody_out() {
    let picture = Picture::pattern(100, 80, 0);
    let (backend, _vm) = serve(&picture, "");
    let _stalled = stall(&backend.web_address(), "/rfb.js", 140);
    Viewer::connect(&backend, &[]).wait_for(&picture);
    Browser::open(&backend.url()).wait_for(&picture);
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

#[test]
fn sighup_reads_the_certificate_the_password_and_the_token_again() {
    let folder = folder_with_secrets();
    std::fs::write(folder.path().join("token"), "the-first-token-of-two").unwrap();
    let backend = Backend::start_in(folder, &format!("{SERVE} {SECRETS} --web-token-file token"));
    let (mut vm, picture) = (Vm::connect(&backend, Flavour::Qemu), Picture::pattern(400, 300, 1));
    vm.show(0, 1, &picture);
    let first_url = backend.url() + "?token=the-first-token-of-two";
    let early = TigerVnc::start(&backend, 400, 300, "-SecurityTypes=VncAuth");
    early.wait_for(|seen| seen.equals(&picture));
    let opens = |url: &str| {
        let mut curl = Command::new("curl");
        curl.current_dir(backend.path("")).args(["-sf", "--cacert", "cert.pem", url]);
        curl.output().unwrap().status.success()
    };
    let logs_in = |password: &[u8; 8]| {
        let mut viewer = Viewer::greet(&backend.vnc_address(0), "003.008");
        viewer.read(3);
        viewer.send(&[&[2]]);
        let (mut answer, cipher) =
            (viewer.read(16), Des::new(&password.map(u8::reverse_bits).into()));
        answer.as_chunks_mut::<8>().0.iter_mut().for_each(|it| cipher.encrypt_block(it.into()));
        viewer.send(&[&answer]);
        viewer.number(4) == 0
    };

    // While one file is bad, all of the old values hold.
    std::fs::write(backend.path("password"), "changed").unwrap();
    std::fs::write(backend.path("token"), "short").unwrap();
    backend.process.signal(rustix::process::Signal::HUP);
    wait_until("it has complained", || backend.log().contains("still hold: token must hold"));
    assert!(opens(&first_url) && logs_in(b"sesame\0\0"));

    let renewed = folder_with_secrets();
    for name in ["cert.pem", "key.pem"] {
        std::fs::remove_file(backend.path(name)).unwrap();
        std::os::unix::fs::symlink(renewed.path().join(name), backend.path(name)).unwrap();
    }
    assert!(!opens(&first_url), "the certificate is still the old one");
    std::fs::write(backend.path("token"), "the-second-token-of-two").unwrap();
    backend.process.signal(rustix::process::Signal::HUP);
    let url = first_url.replace("first", "second");
    wait_until("it has the new token", || backend.status()["web"] == url.as_str());
    assert!(opens(&url) && !opens(&first_url));
    assert!(logs_in(b"changed\0") && !logs_in(b"sesame\0\0"));
    vm.update(1, 0, 0, &Picture::pattern(400, 300, 2));
    early.wait_for(|seen| seen.equals(&Picture::pattern(400, 300, 2)));
}
