//! Real VNC servers: TigerVNC's, x11vnc, wayvnc and QEMU's.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use x11rb::connection::Connection;
use x11rb::protocol::Event;
use x11rb::protocol::xproto::{
    ChangeWindowAttributesAux, ConnectionExt, CreateGCAux, EventMask, ImageFormat, KeyButMask,
};
use x11rb::rust_connection::RustConnection;

use super::make_certificate;
use crate::support::{
    Browser, Gateway, Picture, Process, Xvfb, artifact, ensure, eventually, free_port, wait_until,
};

const SECRET: &str = "s3same42";
const SIZE: (u32, u32) = (480, 300);

struct Xtigervnc {
    server: Process,
    desk: Desk,
    address: String,
}

impl Xtigervnc {
    fn start(folder: &Path) -> Self {
        make_certificate(folder, "own");
        fs::write(folder.join("password"), format!("\u{feff}{SECRET}\r\n")).unwrap();
        let mut obscure = Command::new("sh");
        obscure.args(["-c", &format!("echo {SECRET} | tigervncpasswd -f >obscured")]);
        assert!(obscure.current_dir(folder).status().unwrap().success());
        let port = free_port();
        let options = format!(
            "-displayfd 1 -noreset -nolisten tcp -localhost -rfbport {port} -geometry {}x{} -depth 24 -nocursor \
             -SecurityTypes X509Vnc,VncAuth -PasswordFile obscured -X509Cert own.pem -X509Key own.key",
            SIZE.0, SIZE.1
        );
        let mut command = Command::new("Xtigervnc");
        command.args(options.split_whitespace()).current_dir(folder).stdout(Stdio::piped());
        let mut server =
            Process::start(command.stderr(File::create(artifact("-xvnc.log")).unwrap()));
        let display =
            BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self {
            server,
            desk: Desk::connect(&format!(":{display}")),
            address: format!("127.0.0.1:{port}"),
        }
    }
}

/// The root window of an X server.
struct Desk {
    x11: RustConnection,
    root: u32,
}

impl Desk {
    fn connect(display: &str) -> Self {
        let (x11, _) = x11rb::connect(Some(display)).unwrap();
        let root = x11.setup().roots[0].root;
        let events = ChangeWindowAttributesAux::new()
            .event_mask(EventMask::KEY_PRESS | EventMask::BUTTON_PRESS);
        x11.change_window_attributes(root, &events).unwrap().check().unwrap();
        Self { x11, root }
    }

    fn show(&self, picture: &Picture) {
        let (context, pixels) =
            (self.x11.generate_id().unwrap(), bytemuck::cast_slice(&picture.pixels));
        self.x11.create_gc(context, self.root, &CreateGCAux::new()).unwrap();
        let (width, height) = (picture.width as u16, picture.height as u16);
        self.x11
            .put_image(
                ImageFormat::Z_PIXMAP,
                self.root,
                context,
                width,
                height,
                0,
                0,
                0,
                24,
                pixels,
            )
            .unwrap()
            .check()
            .unwrap();
    }

    /// The next character that a program there would get, or the place of the next click.
    fn next_input(&self) -> String {
        eventually(|| match self.x11.poll_for_event().unwrap() {
            Some(Event::ButtonPress(click)) => Ok(format!("{},{}", click.root_x, click.root_y)),
            Some(Event::KeyPress(key)) => {
                let keysyms =
                    self.x11.get_keyboard_mapping(key.detail, 1).unwrap().reply().unwrap().keysyms;
                match keysyms[usize::from(key.state.contains(KeyButMask::SHIFT))] {
                    0xff0d => Ok("Enter".into()),
                    keysym => u8::try_from(keysym)
                        .map(|it| char::from(it).into())
                        .map_err(|_| "a modifier".into()),
                }
            }
            _ => Err("nothing has come".into()),
        })
    }
}

impl Drop for Xtigervnc {
    /// Killed outright, it would leave its socket behind.
    fn drop(&mut self) {
        self.server.signal(Signal::TERM);
        let _ = self.server.0.wait();
    }
}

/// These servers send JPEG.
#[track_caller]
fn is_shown(browser: &mut Browser, picture: &Picture) {
    eventually(|| {
        browser.canvas().checked("-seen.png", |seen| {
            seen.has_size(picture.width, picture.height)?;
            ensure(seen.psnr(picture) > 30.0, || "it differs".into())
        })
    });
}

#[test]
fn tigervnc_is_seen_and_worked_without_its_password() {
    let folder = tempfile::tempdir().unwrap();
    let server = Xtigervnc::start(folder.path());
    let workstation = &server.desk;
    let card = Picture::test_card(SIZE.0, SIZE.1);
    workstation.show(&card);
    make_certificate(folder.path(), "other");
    fs::write(folder.path().join("wrong"), "guess").unwrap();
    let machines = [
        ("plain", "password-file = 'password'"),
        ("tls", "password-file = 'password'\nca-file = 'own.pem'"),
        ("impostor", "password-file = 'password'\nca-file = 'other.pem'"),
        ("wrong", "password-file = 'wrong'"),
    ];
    let machines = machines.map(|(name, rest)| {
        format!("[machine.{name}]\nvnc = '{}'\nthumbnail = true\n{rest}\n", server.address)
    });
    let gateway = Gateway::start_in(folder, &machines.concat());
    gateway.log_in("alice", "--may-watch * --may-control tls");
    for name in ["plain", "tls"] {
        Picture::from_png(&gateway.get("alice", &format!("m/{name}/thumbnail")).body)
            .equals(&card)
            .unwrap();
    }
    gateway.wait_for_problem("alice", "wrong", "refused the password");
    gateway.wait_for_problem("alice", "impostor", "TLS has failed");

    let mut browser = Browser::start();
    browser.log_in(&format!("{}m/plain/", gateway.url()), "alice");
    browser.wait_for_element("body.connected.view-only");
    is_shown(&mut browser, &card);
    browser.evaluate(
        "import('./session.js').then(({ session }) => session.send({ kind: 'text', text: 'w' }))",
    );
    let waves = Picture::waves(SIZE.0, SIZE.1, 1);
    workstation.show(&waves);
    is_shown(&mut browser, &waves);

    browser = browser.visit(&format!("{}m/tls/", gateway.url()));
    browser.press("a Shift+KeyB Enter");
    browser.run("await page.mouse.click(...await tools.at(123, 45))");
    browser.paste_by_typing("é!");
    assert_eq!([(); 6].map(|()| workstation.next_input()), ["a", "B", "Enter", "123,45", "é", "!"]);
    browser.wait_for_text("Typed 2 of 2");
    workstation.show(&card);
    is_shown(&mut browser, &card);
    browser.save_page("workstation");
    browser.assert_no_errors();
    assert!(!(gateway.get("alice", "api/machines").text() + &gateway.log()).contains(SECRET));
}

/// Goes from the list to the console of `desk`.
fn open_desk(gateway: &Gateway) -> Browser {
    let mut browser = Browser::start();
    browser.log_in(&gateway.url(), "alice");
    browser.click("[title=desk]>a");
    browser.wait_for_element("body.connected");
    browser
}

#[test]
fn x11vnc_which_exits_after_one_viewer_is_kept_for_the_console() {
    let screen = Xvfb::start(SIZE.0, SIZE.1);
    let desk = Desk::connect(&screen.display);
    let card = Picture::test_card(SIZE.0, SIZE.1);
    desk.show(&card);
    let port = free_port();
    let mut x11vnc = screen.command("x11vnc");
    x11vnc.args(["-norc", "-localhost", "-rfbport", &port.to_string(), "-passwd", SECRET]);
    x11vnc.stdout(Stdio::piped()).stderr(File::create(artifact("-x11vnc.log")).unwrap());
    let mut server = Process::start(&mut x11vnc);
    let mut lines = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    lines.find(|line| line.starts_with("PORT=")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("password"), SECRET).unwrap();
    let config = format!("[machine.desk]\nvnc = '127.0.0.1:{port}'\npassword-file = 'password'");
    let gateway = Gateway::start_in(folder, &config);
    gateway.log_in("alice", "--may-control *");
    gateway.get("alice", "m/desk/thumbnail");

    let mut browser = open_desk(&gateway);
    is_shown(&mut browser, &card);
    browser.paste_by_typing("a_B:");
    assert_eq!([(); 4].map(|()| desk.next_input()), ["a", "_", "B", ":"]);
    browser.run("await page.mouse.click(...await tools.at(123, 45))");
    assert_eq!(desk.next_input(), "123,45");
    browser.save_page("x11vnc");
    browser.assert_no_errors();
    drop(browser);
    assert!(server.wait().success());
}

#[test]
fn wayvnc_is_seen_and_typed_at() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let card = Picture::test_card(SIZE.0, SIZE.1);
    let port = free_port();
    fs::write(path("card.png"), card.to_png()).unwrap();
    fs::write(path("wayvnc.conf"), format!("address=127.0.0.1\nport={port}\n")).unwrap();
    let keys = ["a", "underscore", "colon"];
    let config = format!(
        "xwayland disable\noutput * resolution {}x{} bg {:?} stretch\nexec wayvnc --config=wayvnc.conf\n{}",
        SIZE.0,
        SIZE.1,
        path("card.png"),
        keys.map(|key| format!("bindsym {key} exec touch {key}\n")).concat(),
    );
    fs::write(path("sway.conf"), config).unwrap();
    // sway does not run as root.
    let mut sway = Command::new("unshare");
    sway.args(["--map-user=1000", "--map-group=1000", "sway", "--config=sway.conf"]);
    sway.env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY").env("XDG_RUNTIME_DIR", folder.path());
    sway.env("WLR_BACKENDS", "headless").env("WLR_RENDERER", "pixman").current_dir(&folder);
    let _sway = Process::start(sway.stderr(File::create(artifact("-sway.log")).unwrap()));
    wait_until("wayvnc listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let gateway =
        Gateway::start(&format!("[machine.desk]\nvnc = '127.0.0.1:{port}'\nthumbnail = true"));
    gateway.log_in("alice", "--may-control *");
    eventually(|| {
        let answer = gateway.get("alice", "m/desk/thumbnail");
        ensure(answer.status == 200, || gateway.card("alice", "desk").to_string())?;
        ensure(Picture::from_png(&answer.body).psnr(&card) > 30.0, || "it differs".into())
    });

    let mut browser = open_desk(&gateway);
    is_shown(&mut browser, &card);
    browser.paste_by_typing("a_:");
    wait_until("each key has arrived", || keys.iter().all(|key| path(key).exists()));
    browser.save_page("wayvnc");
    browser.assert_no_errors();
}

/// Has the BIOS paint the screen blue, and then copies each character that is typed to QEMU's debug port.
const ECHO: &[u8] =
    b"\xb8\x00\x06\xb7\x10\x31\xc9\xba\x4f\x18\xcd\x10\x30\xe4\xcd\x16\xe6\xe9\xeb\xf8";

#[test]
fn at_qemu_s_server_shift_is_not_lost() {
    let gateway = Gateway::start("[machine.desk]\nvnc = 'unix:qemu.sock'\nthumbnail = true");
    let disk = [ECHO, &[0; 510][ECHO.len()..], &[0x55, 0xaa], &[0; 1 << 20]].concat();
    fs::write(gateway.path("disk"), disk).unwrap();
    let options = "-nodefaults -vga std -drive file=disk,format=raw -debugcon file:typed -vnc unix:qemu.sock,lossy=on";
    let mut qemu = Command::new("qemu-system-x86_64");
    let _qemu = Process::start(qemu.args(options.split(' ')).current_dir(gateway.path("")));
    gateway.log_in("alice", "--may-control *");
    let is_blue = |screen: &Picture| {
        ensure(screen.count(0x0000a8) * 10 > screen.pixels.len() * 9, || "it is not blue".into())
    };
    eventually(|| {
        let answer = gateway.get("alice", "m/desk/thumbnail");
        ensure(answer.status == 200, || answer.text())?;
        is_blue(&Picture::from_png(&answer.body))
    });

    let mut browser = open_desk(&gateway);
    eventually(|| browser.canvas().checked("-seen.png", is_blue));
    let expect = |text: &str| {
        eventually(|| {
            let typed = fs::read_to_string(gateway.path("typed")).unwrap();
            ensure(typed.len() >= text.len(), || typed.clone()).map(|()| assert_eq!(typed, text))
        })
    };
    let text = r#"a_b:c Q~!@#$%^&*()+{}|"<>?-;"#;
    browser.paste_by_typing(text);
    expect(text);
    // A key goes by its place, whatever the browser's layout calls it, and a held one repeats.
    browser.run(
        "await tools.command('Input.dispatchKeyEvent', { type: 'keyDown', key: 'ö', code: 'Semicolon' });
         await tools.command('Input.dispatchKeyEvent', { type: 'keyUp', key: 'ö', code: 'Semicolon' });
         await page.keyboard.down('x'); await page.keyboard.down('x'); await page.keyboard.up('x')",
    );
    browser.press("Shift+KeyB");
    expect(&format!("{text};xxB"));
    browser.click("#paste");
    browser.run("await page.fill('#text', 'é')");
    browser.wait_for_text("has no key for some of this");
    browser.save_page("qemu");
    browser.assert_no_errors();
}
