//! Other VNC servers: TigerVNC's, and scripted ones that are old or hostile.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use x11rb::connection::Connection;
use x11rb::protocol::Event;
use x11rb::protocol::xproto::{
    ChangeWindowAttributesAux, ConnectionExt, CreateGCAux, EventMask, ImageFormat, KeyButMask,
};
use x11rb::rust_connection::RustConnection;

use super::{make_certificate, mock};
use crate::rfb::shorts;
use crate::support::{
    Browser, DEADLINE, Gateway, Picture, Process, artifact, ensure, eventually, free_port, stdout,
};

const SECRET: &str = "s3same42";
const SIZE: (u32, u32) = (480, 300);

struct Workstation {
    server: Process,
    x11: RustConnection,
    root: u32,
    address: String,
}

impl Workstation {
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
        let (x11, _) = x11rb::connect(Some(&format!(":{display}"))).unwrap();
        let root = x11.setup().roots[0].root;
        let events = ChangeWindowAttributesAux::new()
            .event_mask(EventMask::KEY_PRESS | EventMask::BUTTON_PRESS);
        x11.change_window_attributes(root, &events).unwrap().check().unwrap();
        Self { server, x11, root, address: format!("127.0.0.1:{port}") }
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

impl Drop for Workstation {
    /// Killed outright, it would leave its socket behind.
    fn drop(&mut self) {
        self.server.signal(Signal::TERM);
        let _ = self.server.0.wait();
    }
}

#[track_caller]
fn wait_for_problem(gateway: &Gateway, name: &str, words: &str) {
    eventually(|| {
        let card = gateway.card("alice", name);
        ensure(card["problem"].as_str().is_some_and(|it| it.contains(words)), || card.to_string())
    });
}

#[test]
fn tigervnc_is_seen_and_worked_without_its_password() {
    let folder = tempfile::tempdir().unwrap();
    let (workstation, card) =
        (Workstation::start(folder.path()), Picture::test_card(SIZE.0, SIZE.1));
    workstation.show(&card);
    make_certificate(folder.path(), "other");
    fs::write(folder.path().join("wrong"), "guess").unwrap();
    let machines = [
        ("plain", "password-file = 'password'"),
        ("tls", "password-file = 'password'\nca-file = 'own.pem'"),
        ("impostor", "password-file = 'password'\nca-file = 'other.pem'"),
        ("wrong", "password-file = 'wrong'"),
    ];
    let machines = machines
        .map(|(name, rest)| format!("[machine.{name}]\nvnc = '{}'\n{rest}\n", workstation.address));
    let gateway = Gateway::start_in(folder, &machines.concat());
    gateway.log_in("alice", "--watch * --control tls");
    for name in ["plain", "tls"] {
        Picture::from_png(&gateway.get("alice", &format!("m/{name}/thumbnail")).body)
            .equals(&card)
            .unwrap();
    }
    wait_for_problem(&gateway, "wrong", "refused the password");
    wait_for_problem(&gateway, "impostor", "TLS has failed");

    let mut browser = Browser::start();
    browser.log_in(&format!("{}m/plain/", gateway.url()), "alice");
    browser.wait_for_element("body.connected.view-only");
    let is_shown = |browser: &mut Browser, picture: &Picture| {
        eventually(|| {
            browser.canvas().checked("-seen.png", |seen| {
                seen.has_size(SIZE.0, SIZE.1)
                    .and_then(|()| ensure(seen.psnr(picture) > 35.0, || "it differs".into()))
            })
        });
    };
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

/// All that a server of RFB 3.3 without a password says before its first update.
fn greeting() -> Vec<u8> {
    [&b"RFB 003.003\n\0\0\0\x01"[..], &shorts(&[200, 100]), &[0; 16 + 4]].concat()
}

/// Such a server, which answers requests with `updates` in turn.
fn scripted(updates: Vec<Vec<u8>>) -> String {
    mock(move |mut stream: TcpStream| {
        stream.write_all(&greeting())?;
        let skip = |length| {
            stream.try_clone().and_then(|it| io::copy(&mut it.take(length), &mut io::sink()))
        };
        skip(12 + 1 + 20)?;
        let mut encodings = [0; 4];
        stream.read_exact(&mut encodings)?;
        stream.read_exact(&mut vec![0; 4 * usize::from(encodings[3])])?;
        for update in &updates {
            stream.read_exact(&mut [0; 10])?;
            stream.write_all(update)?;
        }
        io::copy(&mut stream, &mut io::sink()).map(drop)
    })
}

fn update(area: [u32; 4], encoding: i32, data: &[u8]) -> Vec<u8> {
    [&[0, 0, 0, 1][..], &shorts(&area), &encoding.to_be_bytes(), data].concat()
}

#[test]
fn an_old_server_is_shown_and_a_hostile_one_is_given_its_fault() {
    let (first, second) = (Picture::pattern(200, 100, 1), Picture::test_card(700, 500));
    let raw =
        |it: &Picture| update([0, 0, it.width, it.height], 0, bytemuck::cast_slice(&it.pixels));
    let clipboard = b"\x03\0\0\0\0\0\0\x06secret\x02".to_vec();
    let mut bomb = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::best());
    bomb.write_all(&[1; 1 << 20]).unwrap();
    let bomb = bomb.finish().unwrap();
    let faults = [
        ("outside", update([199, 0, 2, 1], 0, &[0; 8]), "draws outside"),
        ("unknown", update([0, 0, 1, 1], 5, &[]), "the encoding 5"),
        ("huge", update([0, 0, 65535, 65535], -223, &[]), "has the size 65535x65535"),
        (
            "bomb",
            update([0, 0, 1, 1], 16, &[&(bomb.len() as u32).to_be_bytes()[..], &bomb].concat()),
            "longer than its rectangle",
        ),
    ];
    let old = scripted(vec![
        [clipboard, raw(&first)].concat(),
        update([0, 0, 700, 500], -223, &[]),
        raw(&second),
    ]);
    let servers = faults
        .iter()
        .map(|(name, update, _)| (*name, scripted(vec![update.clone()])))
        .chain([("old", old)]);
    let gateway = Gateway::start(
        &servers
            .map(|(name, address)| format!("[machine.{name}]\nvnc = '{address}'\n"))
            .collect::<String>(),
    );
    gateway.log_in("alice", "--watch *");
    faults.iter().for_each(|(name, _, words)| wait_for_problem(&gateway, name, words));
    Picture::from_png(&gateway.get("alice", "m/old/thumbnail").body).equals(&first).unwrap();
    let mut browser = Browser::start();
    browser.log_in(&format!("{}m/old/", gateway.url()), "alice");
    browser.wait_for_element("body.connected");
    browser.wait_for(&second);
    browser.assert_no_errors();
}

#[test]
fn a_server_without_thumbnails_is_reached_once_and_keeps_no_key_down() {
    let (heard, connections) = std::sync::mpsc::channel();
    let address = mock(move |mut stream| {
        stream.write_all(&greeting())?;
        heard.send(stream).map_err(io::Error::other)
    });
    let gateway = Gateway::start(&format!("[machine.shy]\nvnc = '{address}'\nthumbnail = false"));
    gateway.log_in("alice", "--control *");
    assert_eq!(gateway.card("alice", "shy")["state"], "unknown");
    let mut browser = Browser::start();
    browser.log_in(&format!("{}m/shy/", gateway.url()), "alice");
    browser.wait_for_element("body.connected");
    browser.run("await page.keyboard.down('Control')");
    let server = connections.try_recv().unwrap();
    server.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut bytes = BufReader::new(server).bytes().map(Result::unwrap);
    let mut expect_control = |down: u8| {
        let mut seen = Vec::new();
        while !seen.ends_with(&[4, down, 0, 0, 0, 0, 0xff, 0xe3]) {
            seen.push(bytes.next().unwrap());
        }
    };
    expect_control(1);
    stdout(gateway.admin("user remove alice"));
    expect_control(0);
    assert!(connections.try_recv().is_err());
}
