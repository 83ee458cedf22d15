//! The guest's agent, played by a script that is written from `vd_agent.h`.

mod clipboard;
mod files;
mod port;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use rustix::process::Signal;

use crate::remote::SERVE;
use crate::rfb::{EXTENDED_SIZE, Viewer, shorts};
use crate::support::{Backend, DEADLINE, Picture, signal, stderr, stdout};
use crate::vmm::{Flavour, Vm, bytes_of, words_of};

pub const AGENT: &str = "--agent-socket agent";
const MONITORS_CONFIG: u32 = 2;
const CLIPBOARD: u32 = 4;
const ANNOUNCE: u32 = 6;
const GRAB: u32 = 7;
const REQUEST: u32 = 8;
const RELEASE: u32 = 9;
const XFER_START: u32 = 10;
const XFER_STATUS: u32 = 11;
const XFER_DATA: u32 = 12;
const MAX_CLIPBOARD: u32 = 14;
pub const TEXT: u32 = 1;
pub const PNG: u32 = 2;
/// Those of spice-vdagent on Linux.
const CAPABILITIES: u32 = 0x3_8de7;

const CAP_SELECTION: u32 = 1 << 6;
const ABOUT_CLIPBOARD: [u32; 4] = [CLIPBOARD, GRAB, REQUEST, RELEASE];

pub struct Agent {
    socket: UnixStream,
    /// Its messages about the clipboard begin with a selection, which it adds and strips.
    has_selection: bool,
    ignores_sizes: bool,
}

/// A message in one chunk.
fn encode(kind: u32, words: &[u32], data: &[u8]) -> Vec<u8> {
    let size = (words.len() * 4 + data.len()) as u32;
    [&bytes_of(&[1, 20 + size, 1, kind, 0, 0, size]), &bytes_of(words), data].concat()
}

impl Agent {
    /// A VMM with no agent in its guest.
    fn connect_port(backend: &Backend) -> Self {
        let socket = UnixStream::connect(backend.path("agent")).unwrap();
        let mut agent = Self { socket, has_selection: false, ignores_sizes: false };
        agent.socket.set_read_timeout(Some(DEADLINE)).unwrap();
        assert_eq!(agent.expect_words(ANNOUNCE)[0], 1);
        agent
    }

    pub fn connect(backend: &Backend) -> Self {
        let mut agent = Self::connect_port(backend);
        agent.announce(CAPABILITIES);
        agent
    }

    /// For a page, which asks for a size whenever its window changes.
    pub fn ignoring_sizes(backend: &Backend) -> Self {
        Self { ignores_sizes: true, ..Self::connect(backend) }
    }

    fn announce(&mut self, capabilities: u32) {
        self.send(ANNOUNCE, &[1, capabilities], &[]);
        let answer = self.expect_words(ANNOUNCE);
        assert_eq!([answer[0], answer[1] & CAP_SELECTION], [0, CAP_SELECTION]);
        self.has_selection = capabilities & CAP_SELECTION != 0;
        assert_eq!(self.expect_words(MAX_CLIPBOARD), [32 << 20]);
    }

    fn send(&mut self, kind: u32, words: &[u32], data: &[u8]) {
        let selection: &[u32] =
            if self.has_selection && ABOUT_CLIPBOARD.contains(&kind) { &[0] } else { &[] };
        self.socket.write_all(&encode(kind, &[selection, words].concat(), data)).unwrap();
    }

    /// The next message that a test cares about.
    fn receive(&mut self) -> std::io::Result<(u32, Vec<u8>)> {
        loop {
            let message = self.receive_any()?;
            if !self.refuse_if_empty(&message) {
                return Ok(message);
            }
        }
    }

    /// The console asks for no type at all, to learn that the agent has caught up.
    fn refuse_if_empty(&mut self, (kind, body): &(u32, Vec<u8>)) -> bool {
        let is_empty_request = *kind == REQUEST && body == &[0; 4];
        if is_empty_request {
            self.send(CLIPBOARD, &[0], &[]);
        }
        is_empty_request
    }

    fn receive_any(&mut self) -> std::io::Result<(u32, Vec<u8>)> {
        let mut bytes = Vec::new();
        while bytes.len() < 20 || bytes.len() < 20 + words_of(&bytes[..20])[4] as usize {
            let mut header = [0; 8];
            self.socket.read_exact(&mut header)?;
            let [1, size @ 1..=2048] = words_of(&header)[..] else {
                panic!("a chunk has {header:?}")
            };
            (&self.socket).take(size.into()).read_to_end(&mut bytes)?;
        }
        let mut body = bytes.split_off(20);
        assert_eq!(words_of(&bytes)[4] as usize, body.len());
        let kind = words_of(&bytes)[1];
        if self.has_selection && ABOUT_CLIPBOARD.contains(&kind) {
            assert!(body.drain(..4).eq([0; 4]));
        }
        if self.ignores_sizes && kind == MONITORS_CONFIG {
            self.receive_any()
        } else {
            Ok((kind, body))
        }
    }

    #[track_caller]
    fn expect(&mut self, kind: u32) -> Vec<u8> {
        let message = self.receive().unwrap();
        assert_eq!(message.0, kind);
        message.1
    }

    #[track_caller]
    fn expect_words(&mut self, kind: u32) -> Vec<u32> {
        words_of(&self.expect(kind))
    }

    /// Returns the answer's type and data. The console has then dealt with all that came before.
    #[track_caller]
    fn paste(&mut self, kind: u32) -> (u32, Vec<u8>) {
        self.send(REQUEST, &[kind], &[]);
        let mut answer = self.expect(CLIPBOARD);
        let data = answer.split_off(4);
        (words_of(&answer)[0], data)
    }

    /// The width and height of the first monitor that it is next asked for.
    #[track_caller]
    pub fn expect_size(&mut self) -> (u32, u32) {
        let words = self.expect_words(MONITORS_CONFIG);
        (words[3], words[2])
    }

    /// From a thread, it has a text on its clipboard and takes every file.
    pub fn agree_to_all(mut self) {
        self.send(GRAB, &[TEXT], &[]);
        self.paste(TEXT);
        std::thread::spawn(move || {
            while let Ok((kind, body)) = self.receive() {
                match kind {
                    REQUEST => self.send(CLIPBOARD, &[TEXT], b"text"),
                    XFER_START => self.send(XFER_STATUS, &[words_of(&body)[0], 0], &[]),
                    XFER_DATA => self.send(XFER_STATUS, &[words_of(&body)[0], 3], &[]),
                    _ => {}
                }
            }
        });
    }
}

fn start(options: &str) -> (Backend, Agent) {
    let backend = Backend::start(&format!("{SERVE} {AGENT} {options}"));
    let agent = Agent::connect(&backend);
    (backend, agent)
}

/// Runs a subcommand while `meanwhile` plays the guest's part.
fn run_beside(
    backend: &Backend,
    arguments: &[&str],
    meanwhile: impl FnOnce(),
) -> std::process::Output {
    std::thread::scope(|scope| {
        let command = scope.spawn(|| backend.run(arguments));
        meanwhile();
        command.join().unwrap()
    })
}

#[test]
fn status_and_errors_say_what_is_missing() {
    let bare = Backend::start("--renderer 2d");
    assert_eq!(bare.status()["agent"], "off");
    assert!(stderr(bare.run(&["clipboard", "get"]), 1).contains("--agent-socket"));

    let backend = Backend::start(&format!("--renderer 2d {AGENT}"));
    let mut agent = Agent::connect_port(&backend);
    assert_eq!(backend.status()["agent"], "absent");
    for arguments in [&["clipboard", "get"][..], &["clipboard", "set"], &["send", "log"]] {
        assert!(stderr(backend.run(arguments), 1).contains("install spice-vdagent"));
    }
    agent.announce(CAPABILITIES);
    assert!(stdout(backend.run(&["status"])).contains("agent      connected\n"));
    drop(agent);
    backend.wait_for_status("/agent", "absent");

    let mut agent = Agent::connect(&backend);
    signal(backend.child("console"), Signal::KILL);
    assert!(agent.receive().is_err());
    let _agent = Agent::connect(&backend);
    assert_eq!(backend.status()["agent"], "connected");
}

#[test]
fn an_agent_that_breaks_the_protocol_loses_its_connection_and_no_more() {
    let backend = Backend::start(&format!("--renderer 2d {AGENT}"));
    for (words, reason) in [
        (&[7, 4, 0][..], "does not speak"),
        (&[1, 0], "does not speak"),
        (&[1, u32::MAX], "too long"),
        (&[1, 20, 2, GRAB, 0, 0, 0], "does not fit"),
        (&[1, 24, 1, GRAB, 0, 0, 0, 0], "does not fit"),
        (&[1, 20, 1, CLIPBOARD, 0, 0, 0], "too short"),
        (&[1, 24, 1, XFER_STATUS, 0, 0, 4, 0], "too short"),
        (&[1, 20, 1, CLIPBOARD, 0, 0, u32::MAX, 1, 33 << 20], "too long"),
    ] {
        let (mut agent, earlier) =
            (Agent::connect(&backend), backend.log().matches(reason).count());
        agent.socket.write_all(&bytes_of(words)).unwrap();
        assert!(agent.receive().is_err());
        backend.wait_for_status("/agent", "absent");
        assert_eq!(backend.log().matches(reason).count(), earlier + 1, "{words:?}");
    }
    let mut agent = Agent::connect(&backend);
    [0, 1, 99].into_iter().for_each(|unknown| agent.send(unknown, &[], b"abc"));
    agent.send(XFER_STATUS, &[12345, 3], &[]);
    agent.send(CLIPBOARD, &[TEXT], b"unasked");
    assert_eq!(agent.paste(77), (0, Vec::new()));
    assert_eq!(backend.figure("/processes/console/failures"), 0);
}

#[test]
fn the_agent_resizes_where_the_vmm_cannot() {
    let (backend, mut agent) = start("--resolution 640x480 --resolution 800x600 --head-layout 1,0");
    let mut vm = Vm::connect(&backend, Flavour::Qemu);
    let _window = vm.open_window(&[]);
    vm.show(0, 1, &Picture::solid(640, 480, 1));
    vm.show(1, 2, &Picture::solid(800, 600, 2));
    stdout(run_beside(&backend, &["resize", "--wait", "--head", "1", "1003x700"], || {
        let monitors = [[480, 640, 32, 1000, 0], [700, 1000, 32, 0, 0]];
        assert_eq!(
            agent.expect_words(MONITORS_CONFIG),
            [&[2, 1], monitors.as_flattened()].concat()
        );
        vm.show(1, 3, &Picture::solid(1000, 700, 3));
    }));
    let complaint = stderr(backend.run(&["resize", "--wait", "--timeout", "10ms", "320x200"]), 1);
    assert!(complaint.contains("has not followed in 10ms, and shows 640x480"), "{complaint}");
    let complaint = stderr(backend.run(&["resize", "--timeout", "10ms", "320x208"]), 1);
    assert!(complaint.contains("has not followed"), "{complaint}");
}

#[test]
fn a_viewer_s_size_waits_for_the_next_login() {
    let backend = Backend::start(&format!("{SERVE} {AGENT}"));
    let mut viewer = Viewer::connect(&backend, &[EXTENDED_SIZE]);
    viewer.send(&[&[251, 0], &shorts(&[904, 650]), &[0, 0]]);
    assert_eq!(viewer.notice(EXTENDED_SIZE).0[..2], [1, 4]);
    assert!(stderr(backend.run(&["resize", "800x600"]), 1).contains("not running"));
    assert_eq!(Vm::connect(&backend, Flavour::Qemu).modes()[0], (904, 650));
    assert_eq!(Agent::connect(&backend).expect_words(MONITORS_CONFIG), [1, 1, 650, 904, 32, 0, 0]);
}
