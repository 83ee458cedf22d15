//! Scripted VNC servers: old ones, hostile ones, and those with a habit that a real one has.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use flate2::write::ZlibEncoder;

use super::mock;
use crate::rfb::shorts;
use crate::support::{Browser, DEADLINE, Gateway, Picture, stdout};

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

fn raw(picture: &Picture, area: [u32; 4]) -> Vec<u8> {
    update(area, 0, bytemuck::cast_slice(&picture.crop(area).pixels))
}

/// A gateway with one machine, `desk`, which `alice` controls.
fn gateway_for(address: &str, more: &str) -> Gateway {
    let gateway = Gateway::start(&format!("[machine.desk]\nvnc = '{address}'\n{more}"));
    gateway.log_in("alice", "--may-control *");
    gateway
}

fn open_desk(gateway: &Gateway) -> Browser {
    let mut browser = Browser::start();
    browser.log_in(&format!("{}m/desk/", gateway.url()), "alice");
    browser
}

#[test]
fn an_old_server_is_shown_and_a_hostile_one_is_given_its_fault() {
    let (first, second) = (Picture::pattern(200, 100, 1), Picture::test_card(700, 500));
    let raw = |it: &Picture| raw(it, [0, 0, it.width, it.height]);
    let clipboard = b"\x03\0\0\0\0\0\0\x06secret\x02".to_vec();
    let mut bomb = ZlibEncoder::new(Vec::new(), flate2::Compression::best());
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
            .map(|(name, address)| {
                format!("[machine.{name}]\nvnc = '{address}'\nthumbnail = true\n")
            })
            .collect::<String>(),
    );
    gateway.log_in("alice", "--may-watch *");
    faults.iter().for_each(|(name, _, words)| gateway.wait_for_problem("alice", name, words));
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
    let gateway = Gateway::start(&format!("[machine.shy]\nvnc = '{address}'"));
    gateway.log_in("alice", "--may-control *");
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

#[test]
fn a_screen_that_comes_in_parts_makes_a_whole_thumbnail() {
    let picture = Picture::test_card(200, 100);
    let [top, bottom] = [0, 50].map(|y| raw(&picture, [0, y, 200, 50]));
    let address = scripted(vec![vec![0; 4], top.clone(), top.clone(), bottom]);
    let gateway = gateway_for(&address, "thumbnail = true");
    Picture::from_png(&gateway.get("alice", "m/desk/thumbnail").body).equals(&picture).unwrap();

    let gateway = gateway_for(&scripted(vec![top]), "thumbnail = true");
    let half = Picture::from_png(&gateway.get("alice", "m/desk/thumbnail").body);
    half.crop([0, 0, 200, 50]).equals(&picture.crop([0, 0, 200, 50])).unwrap();
}

/// A whole picture in Tight, with the gradient filter.
fn gradient(picture: &Picture) -> Vec<u8> {
    let mut differences = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    for (x, y) in (0..picture.height).flat_map(|y| (0..picture.width).map(move |x| (x, y))) {
        for shift in [16, 8, 0] {
            let at = |left: u32, up: u32| match x.checked_sub(left).zip(y.checked_sub(up)) {
                Some((x, y)) => (picture.at(x, y) >> shift & 255) as i32,
                None => 0,
            };
            let prediction = (at(1, 0) + at(0, 1) - at(1, 1)).clamp(0, 255);
            differences.write_all(&[(at(0, 0) - prediction) as u8]).unwrap();
        }
    }
    differences.flush().unwrap();
    let packed = differences.get_ref();
    let length =
        [packed.len() as u8 | 128, (packed.len() >> 7) as u8 | 128, (packed.len() >> 14) as u8];
    update([0, 0, picture.width, picture.height], 7, &[&[0x40, 2][..], &length, packed].concat())
}

#[test]
fn qemu_s_gradient_filter_and_wayvnc_s_cursor_reach_the_page() {
    let picture = Picture::noise(200, 100, 1);
    // Nine pixels across, of which the mask shows the first and the last.
    let cursor = [bytemuck::cast_slice(&[0xff0000u32; 9 * 2]), &[0x80, 0x80, 0, 0][..]].concat();
    let address = scripted(vec![gradient(&picture), update([3, 1, 9, 2], -239, &cursor)]);
    let gateway = gateway_for(&address, "");
    let mut browser = open_desk(&gateway);
    browser.wait_for_element("body.connected");
    browser.wait_for(&picture);
    let shape = browser.cursor("3 1");
    assert_eq!((shape.count(0xff0000), shape.bounds_of(0xff0000)), (2, Some([0, 0, 9, 1])));
}

/// A server that says `words` to everyone, and counts them.
fn counting(words: &'static [u8]) -> (String, Arc<AtomicUsize>) {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let address = mock(move |mut stream| {
        counter.fetch_add(1, Relaxed);
        stream.write_all(words)?;
        io::copy(&mut stream, &mut io::sink()).map(drop)
    });
    (address, count)
}

#[test]
fn a_user_who_has_said_no_is_asked_again_only_on_request() {
    let (address, count) =
        counting(b"RFB 003.008\n\x01\x01\0\0\0\x01\0\0\0\x16rejected by local user");
    let gateway = gateway_for(&address, "thumbnail = false");
    let mut browser = open_desk(&gateway);
    browser.wait_for_text("it has refused the connection: rejected by local user");
    browser.save_page("declined");
    gateway.wait_for_problem("alice", "desk", "rejected by local user");
    browser.evaluate("['online', 'focus'].forEach((name) => dispatchEvent(new Event(name)))");
    browser.click("#retry");
    browser.wait_for_element("#retry");
    assert_eq!(count.load(Relaxed), 2);
}

#[test]
fn a_server_whose_password_is_missing_is_not_tried_again_and_again() {
    let (address, count) = counting(b"RFB 003.008\n\x01\x02");
    let gateway = gateway_for(&address, "thumbnail = true");
    gateway.wait_for_problem("alice", "desk", "give it a password-file");
    let mut browser = open_desk(&gateway);
    for _ in 0..5 {
        browser.wait_for_text("give it a password-file");
        browser.run("await page.reload()");
    }
    assert_eq!(count.load(Relaxed), 1);
}

#[test]
fn another_host_is_reached_unencrypted_only_if_its_entry_says_so() {
    let (address, count) = counting(b"no VNC server");
    // Linux takes this address for its own, but the gateway does not.
    let address = address.replace("127.0.0.1", "0.0.0.0");
    let gateway = gateway_for(&address, "thumbnail = true");
    gateway.wait_for_problem("alice", "desk", "would not be encrypted");
    open_desk(&gateway).wait_for_text("would not be encrypted");
    assert!(count.load(Relaxed) == 0 && gateway.log().contains("the machine desk is not used"));
    gateway.reload(&format!(
        "[machine.desk]\nvnc = '{address}'\nthumbnail = true\nunencrypted = true"
    ));
    gateway.wait_for_problem("alice", "desk", "it is no VNC server");
}
