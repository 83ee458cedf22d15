//! The clipboard, between the agent and the command line or a viewer.

use std::io::{Read, Write};

use super::{
    Agent, CAP_SELECTION, CAPABILITIES, CLIPBOARD, GRAB, PNG, RELEASE, REQUEST, TEXT, encode,
    run_beside, start,
};
use crate::input::{Device, INPUT};
use crate::rfb::{EXTENDED_CLIPBOARD, Viewer};
use crate::support::{Backend, Browser, Picture, stderr, stdout, wait_until};

/// The actions of RFB's extended clipboard, each for text.
const CAPS: u32 = 1 << 24 | 1;
const ASK: u32 = 1 << 25 | 1;
const NOTIFY: u32 = 1 << 27 | 1;
const PROVIDE: u32 = 1 << 28 | 1;

impl Agent {
    /// Copies something, and hands it over when it is asked for.
    #[track_caller]
    pub fn copy_and_hand_over(&mut self, kind: u32, data: &[u8]) {
        self.send(GRAB, &[kind], &[]);
        self.hand_over(kind, data);
    }

    /// Takes what a page has pasted. `before_answer` runs while the page waits to hear of that.
    #[track_caller]
    pub fn take_from_page(&mut self, kind: u32, before_answer: impl FnOnce()) -> Vec<u8> {
        self.hear_from_page(kind, before_answer);
        self.paste(kind).1
    }

    /// The same on a desktop that fetches nothing until a program pastes.
    #[track_caller]
    pub fn hear_from_page(&mut self, kind: u32, before_answer: impl FnOnce()) {
        assert_eq!([self.expect_words(GRAB), self.expect_words(REQUEST)], [[kind]; 2]);
        before_answer();
        self.send(CLIPBOARD, &[0], &[]);
    }

    /// A program pastes, while a page waits to hear of that.
    #[track_caller]
    pub fn paste_for_page(&mut self) -> String {
        let text = String::from_utf8(self.paste(TEXT).1).unwrap();
        let next = self.receive_any().unwrap();
        assert!(self.refuse_if_empty(&next));
        text
    }

    /// It is told that the host has nothing to paste any more, and then gets nothing.
    #[track_caller]
    pub fn expect_release(&mut self) {
        self.expect(RELEASE);
        assert_eq!(self.paste(TEXT), (0, Vec::new()));
    }

    pub fn copy(&mut self, types: &[u32]) {
        self.send(GRAB, types, &[]);
        assert_eq!(self.paste(TEXT).0, 0);
    }

    #[track_caller]
    fn hand_over(&mut self, kind: u32, data: &[u8]) {
        assert_eq!(self.expect_words(REQUEST), [kind]);
        self.send(CLIPBOARD, &[kind], data);
    }

    #[track_caller]
    fn expect_offer(&mut self, kind: u32, data: &[u8]) {
        assert_eq!(self.expect_words(GRAB), [kind]);
        assert!(self.paste(kind) == (kind, data.to_vec()));
    }
}

/// `unasked` is how much it says that it takes without asking, if it says so.
fn extended_viewer(backend: &Backend, unasked: Option<u32>) -> Viewer {
    let mut viewer = Viewer::connect(backend, &[EXTENDED_CLIPBOARD]);
    assert_eq!(viewer.message(3)[0] & 1, 1);
    unasked.inspect(|bytes| {
        viewer.extended_clipboard(CAPS | NOTIFY | ASK | PROVIDE, &bytes.to_be_bytes())
    });
    viewer.synchronise();
    viewer
}

#[track_caller]
fn provided(viewer: &mut Viewer) -> String {
    let (message, mut text) = (viewer.message(3), Vec::new());
    assert_eq!(message[..4], PROVIDE.to_be_bytes());
    flate2::read::ZlibDecoder::new(&message[4..]).read_to_end(&mut text).unwrap();
    assert_eq!(text[..4], (text.len() as u32 - 4).to_be_bytes());
    String::from_utf8(text.split_off(4)).unwrap()
}

#[test]
fn set_takes_text_as_it_is_really_saved_and_pictures_as_they_are() {
    let (backend, mut agent) = start("");
    let utf_16: Vec<_> = "\u{feff}é\r\n\r\n→".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in ["é\n\n→".as_bytes(), "\u{feff}é\r\n\r\n→".as_bytes(), &utf_16] {
        stdout(backend.run_with_input(&["clipboard", "set"], text));
        agent.expect_offer(TEXT, "é\n\n→".as_bytes());
    }
    assert_eq!(stdout(backend.run(&["clipboard", "get"])), "é\n\n→");
    assert_eq!(agent.paste(PNG).0, 0);

    // A new login gets it too, and Windows gets its own line ends and no selections.
    agent.announce(CAPABILITIES ^ 3 << 8 ^ CAP_SELECTION);
    agent.expect_offer(TEXT, "é\r\n\r\n→".as_bytes());
    let picture = Picture::pattern(900, 700, 1).to_png();
    stdout(backend.run_with_input(&["clipboard", "set"], &picture));
    agent.expect_offer(PNG, &picture);

    for (input, reason) in
        [(b"caf\xe9".to_vec(), "not text"), (vec![b'a'; (32 << 20) + 1], "32 MiB")]
    {
        assert!(stderr(backend.run_with_input(&["clipboard", "set"], &input), 1).contains(reason));
    }
    assert_eq!(agent.paste(PNG).1, picture);
}

#[test]
fn the_nul_that_ends_a_string_in_c_is_no_part_of_the_text() {
    let (backend, mut agent) = start("");
    let mut viewer = Viewer::connect(&backend, &[]);
    viewer.clipboard(b"from a viewer\0");
    agent.expect_offer(TEXT, b"from a viewer");
}

#[test]
fn a_viewers_clipboard_leaves_with_it() {
    let (backend, mut agent) = start("");
    let [mut first, mut second] = [(); 2].map(|()| Viewer::connect(&backend, &[]));
    first.clipboard(b"first");
    agent.expect_offer(TEXT, b"first");
    second.clipboard(b"second");
    agent.expect_offer(TEXT, b"second");
    drop(first);
    wait_until("it has left", || backend.status()["viewers"].as_array().unwrap().len() == 1);
    assert_eq!(agent.paste(TEXT).1, b"second");

    drop(second);
    backend.wait_for_status("/viewers", serde_json::json!([]));
    assert!(stderr(backend.run(&["clipboard", "get"]), 1).contains("holds no text"));
    agent.expect_release();
}

#[test]
fn get_asks_the_guest_once_for_each_copy() {
    let (backend, mut agent) = start("");
    assert!(stderr(backend.run(&["clipboard", "get"]), 1).contains("holds no text or picture"));
    agent.copy(&[5, PNG, TEXT]);
    let text =
        run_beside(&backend, &["clipboard", "get"], || agent.hand_over(TEXT, b"a\r\n\xff\0"));
    assert_eq!([stdout(text), stdout(backend.run(&["clipboard", "get"]))], ["a\n\u{fffd}"; 2]);
    let largest = vec![0x89; 32 << 20];
    let picture = run_beside(&backend, &["clipboard", "get", "--type", "PNG"], || {
        agent.hand_over(PNG, &largest)
    });
    assert!(picture.stdout == largest);

    agent.copy(&[PNG]);
    // Marking text is no copy.
    agent.socket.write_all(&encode(GRAB, &[1, TEXT], &[])).unwrap();
    agent.paste(TEXT);
    assert!(
        stderr(backend.run(&["clipboard", "get", "--type", "text"]), 1).contains("holds no text")
    );
    let refused = run_beside(&backend, &["clipboard", "get"], || agent.hand_over(PNG, b""));
    assert!(stderr(refused, 1).contains("32 MiB"));
    agent.socket.write_all(&encode(RELEASE, &[], &[0])).unwrap();
    agent.paste(TEXT);
    assert!(stderr(backend.run(&["clipboard", "get"]), 1).contains("holds no"));

    agent.copy(&[TEXT]);
    let cut_off = run_beside(&backend, &["clipboard", "get"], move || _ = agent.expect(REQUEST));
    assert!(stderr(cut_off, 1).contains("has left"));
}

#[test]
fn each_kind_of_viewer_gets_the_guest_s_text() {
    let (backend, mut agent) = start("");
    let mut asking = extended_viewer(&backend, Some(0));
    agent.copy(&[TEXT]);
    assert_eq!(asking.message(3), NOTIFY.to_be_bytes());
    asking.extended_clipboard(ASK, &[]);
    agent.hand_over(TEXT, "é→\n".as_bytes());
    assert_eq!(provided(&mut asking), "é→\r\n\0");

    let (mut silent, mut plain) = (extended_viewer(&backend, None), Viewer::connect(&backend, &[]));
    plain.synchronise();
    agent.send(GRAB, &[TEXT], &[]);
    agent.hand_over(TEXT, "ü→\n".as_bytes());
    assert_eq!((provided(&mut silent), plain.message(3)), ("ü→\r\n\0".into(), b"\xfc?\n".to_vec()));
}

#[test]
fn a_viewer_s_text_goes_to_the_guest_alone_and_is_typed_only_without_an_agent() {
    let (backend, mut agent) = start(&format!("{INPUT} --paste immediate"));
    let mut keyboard = Device::connect(&backend, "keyboard");
    let (mut viewer, mut other) =
        (Viewer::connect(&backend, &[]), extended_viewer(&backend, Some(0)));
    viewer.clipboard(b"caf\xe9\r\n");
    agent.expect_offer(TEXT, "café\n".as_bytes());
    other.extended_clipboard(ASK, &[]);
    assert_eq!(provided(&mut other), "\0");

    // What comes back from a viewer leaves the guest its own copy.
    agent.send(GRAB, &[TEXT, PNG], &[]);
    agent.hand_over(TEXT, b"echo");
    let echo = viewer.message(3);
    viewer.clipboard(&echo);
    viewer.synchronise();
    assert_eq!(agent.paste(TEXT).0, 0);

    drop(agent);
    backend.wait_for_status("/agent", "absent");
    viewer.clipboard(b"b");
    keyboard.expect_keys("+48 -48");
}

#[test]
fn the_policy_and_view_only_close_their_directions() {
    for (options, inward, outward) in [
        ("--clipboard To-Guest", true, false),
        ("--clipboard from-guest", false, true),
        ("--clipboard off", false, false),
        ("--view-only", false, false),
    ] {
        let (backend, mut agent) = start(options);
        let mut viewer = extended_viewer(&backend, Some(0));
        viewer.clipboard(b"inward");
        viewer.synchronise();
        if inward {
            agent.expect_offer(TEXT, b"inward");
        }
        assert_eq!(agent.paste(TEXT).0 == TEXT, inward, "{options}");

        agent.copy(&[TEXT]);
        viewer.extended_clipboard(ASK, &[]);
        if outward {
            agent.hand_over(TEXT, b"outward");
            assert_eq!(viewer.message(3), NOTIFY.to_be_bytes());
            assert_eq!(provided(&mut viewer), "outward\0");
        }
        // A request to the agent would come before this answer.
        viewer.synchronise();
        agent.paste(TEXT);
        viewer.synchronise();
        assert!(viewer.messages.is_empty(), "{options}");

        for (action, is_allowed) in
            [("get", outward), ("set", inward)].into_iter().filter(|_| options != "--view-only")
        {
            let output = backend.run_with_input(&["clipboard", action], b"a");
            assert_eq!(
                String::from_utf8_lossy(&output.stderr).contains("--clipboard does not"),
                !is_allowed
            );
            assert_eq!(output.status.success(), is_allowed);
        }
    }
}

#[test]
fn no_vnc_copies_both_ways() {
    let mut browser = Browser::start();
    let (backend, mut agent) =
        start(&format!("--web-origin {}", browser.run("return tools.origin").as_str().unwrap()));
    let url = backend.url().replace("http", "ws").replace("/?", "/websockify?");
    browser.run(&format!(
        "await tools.noVnc('{url}', []);
         await page.waitForFunction(() => Object.keys(rfb._clipboardServerCapabilitiesActions).length);
         await page.evaluate(() => {{
           rfb.addEventListener('clipboard', (event) => (window.copied = event.detail.text));
           rfb.clipboardPasteFrom('客人\\n✓');
         }})"
    ));
    agent.expect_offer(TEXT, "客人\n✓".as_bytes());
    agent.copy_and_hand_over(TEXT, "主人\n✗".as_bytes());
    assert_eq!(
        browser.run("return (await page.waitForFunction(() => window.copied)).jsonValue()"),
        "主人\n✗"
    );
}
