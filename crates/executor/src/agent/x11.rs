//! The few requests and events of the X Window System's protocol that a clipboard needs.
//!
//! This crate can depend on no other, so they are written out here. Offsets are those of the protocol's appendix B.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use crate::sys;

pub type Atom = u32;
pub type Window = u32;

pub const NONE: u32 = 0;
/// The type of a property that lists atoms.
pub const ATOM: Atom = 4;
const CURRENT_TIME: u32 = 0;
const SOCKET: &str = "/tmp/.X11-unix/X0";
/// The most data that is sent in one request. Their limit is 256 KiB.
const PIECE_BYTES: usize = 128 << 10;

// Requests.
const CREATE_WINDOW: u8 = 1;
const INTERN_ATOM: u8 = 16;
const CHANGE_PROPERTY: u8 = 18;
const GET_PROPERTY: u8 = 20;
const SET_SELECTION_OWNER: u8 = 22;
const GET_SELECTION_OWNER: u8 = 23;
const CONVERT_SELECTION: u8 = 24;
const SEND_EVENT: u8 = 25;
const QUERY_EXTENSION: u8 = 98;
const XFIXES_QUERY_VERSION: u8 = 0;
const XFIXES_SELECT_SELECTION_INPUT: u8 = 2;

// The first byte of what the server sends.
const ERROR: u8 = 0;
const REPLY: u8 = 1;
const PROPERTY_NOTIFY: u8 = 28;
const SELECTION_REQUEST: u8 = 30;
const SELECTION_NOTIFY: u8 = 31;

pub enum Event {
    /// The selection has another owner, or none.
    OwnerChanged,
    Request(Request),
    /// An owner has answered our request for `target`. It has refused if `property` is [`NONE`].
    Answer {
        target: Atom,
        property: Atom,
    },
    /// A property of our window has a new value.
    PropertyWritten,
}

/// A program's request for the selection that we own.
pub struct Request {
    time: u32,
    requestor: Window,
    pub target: Atom,
    property: Atom,
}

/// A connection to the X server, with a window that nobody sees, which follows one selection.
pub struct Connection {
    socket: UnixStream,
    /// The number of the last request.
    sequence: u16,
    /// The events that have come and have not been taken.
    pub events: VecDeque<Event>,
    pub window: Window,
    selection: Atom,
    /// The type of XFIXES' event about a selection's owner.
    owner_event: u8,
}

/// The word at `offset`.
pub fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes([bytes[offset], bytes[offset + 1], bytes[offset + 2], bytes[offset + 3]])
}

pub fn bytes_of(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl Connection {
    pub fn open(selection: &str) -> io::Result<Self> {
        let mut socket = UnixStream::connect(SOCKET)?;
        let (window, root) = set_up(&mut socket)?;
        let events = VecDeque::new();
        let mut x11 = Self { socket, sequence: 0, events, window, selection: NONE, owner_event: 0 };
        x11.selection = x11.atom(selection)?;

        const ONE_BY_ONE: u32 = 1 << 16 | 1;
        const INPUT_ONLY: u32 = 2 << 16;
        const HAS_EVENT_MASK: u32 = 1 << 11;
        const PROPERTY_CHANGES: u32 = 1 << 22;
        let words = [window, root, 0, ONE_BY_ONE, INPUT_ONLY, 0, HAS_EVENT_MASK, PROPERTY_CHANGES];
        x11.send([CREATE_WINDOW, 0], &words, &[])?;

        const EVERY_CHANGE_OF_OWNER: u32 = 0b111;
        let extension = x11.ask_by_name(QUERY_EXTENSION, "XFIXES")?;
        let xfixes = extension[9];
        x11.owner_event = extension[10];
        x11.ask([xfixes, XFIXES_QUERY_VERSION], &[1, 0], &[])?;
        let words = [window, x11.selection, EVERY_CHANGE_OF_OWNER];
        x11.send([xfixes, XFIXES_SELECT_SELECTION_INPUT], &words, &[])?;
        Ok(x11)
    }

    pub fn atom(&mut self, name: &str) -> io::Result<Atom> {
        Ok(word(&self.ask_by_name(INTERN_ATOM, name)?, 8))
    }

    /// Once this has returned, every earlier event is among the [`Self::events`].
    pub fn owner(&mut self) -> io::Result<Window> {
        Ok(word(&self.ask([GET_SELECTION_OWNER, 0], &[self.selection], &[])?, 8))
    }

    pub fn set_owner(&mut self, owner: Window) -> io::Result<()> {
        self.send([SET_SELECTION_OWNER, 0], &[owner, self.selection, CURRENT_TIME], &[])
    }

    /// Asks the owner to write the selection, as `target`, into the property of that name on our window.
    pub fn convert(&mut self, target: Atom) -> io::Result<()> {
        let words = [self.window, self.selection, target, target, CURRENT_TIME];
        self.send([CONVERT_SELECTION, 0], &words, &[])
    }

    /// Reads and deletes a property of our window. Returns its type, and up to a word more than `limit` bytes of it.
    pub fn take_property(&mut self, property: Atom, limit: usize) -> io::Result<(Atom, Vec<u8>)> {
        const DELETE: u8 = 1;
        let words = [self.window, property, NONE, 0, (limit / 4 + 1) as u32];
        let mut reply = self.ask([GET_PROPERTY, DELETE], &words, &[])?;
        let mut value = reply.split_off(32);
        let bytes_per_item = usize::from(reply[1] / 8);
        value.truncate(word(&reply, 16) as usize * bytes_per_item);
        Ok((word(&reply, 8), value))
    }

    /// Gives a requestor a value and its type, or refuses with `None`.
    pub fn answer(&mut self, request: &Request, value: Option<(Atom, &[u8])>) -> io::Result<()> {
        let Request { time, requestor, target, property } = *request;
        if let Some((value_type, data)) = value {
            const REPLACE: u8 = 0;
            const APPEND: u8 = 2;
            let bytes_per_item = if value_type == ATOM { 4 } else { 1 };
            let pieces = data.chunks(PIECE_BYTES).map(|piece| (APPEND, piece));
            for (mode, piece) in [(REPLACE, &[][..])].into_iter().chain(pieces) {
                let items = piece.len() as u32 / bytes_per_item;
                let words = [requestor, property, value_type, bytes_per_item * 8, items];
                self.send([CHANGE_PROPERTY, mode], &words, piece)?;
            }
        }
        let property = if value.is_some() { property } else { NONE };
        let event =
            [SELECTION_NOTIFY.into(), time, requestor, self.selection, target, property, 0, 0];
        self.send([SEND_EVENT, 0], &[requestor, 0], &bytes_of(&event))
    }

    /// Waits for the server to send something, and says whether it has done so before the deadline.
    pub fn wait(&mut self, deadline: Instant) -> io::Result<bool> {
        let time_left = deadline.saturating_duration_since(Instant::now());
        let has_come = sys::readable(&[self.as_fd()], Some(time_left))[0];
        if has_come {
            self.read()?;
        }
        Ok(has_come)
    }

    fn ask_by_name(&mut self, opcode: u8, name: &str) -> io::Result<Vec<u8>> {
        self.ask([opcode, 0], &[name.len() as u32], name.as_bytes())
    }

    /// Sends a request, and returns its reply.
    fn ask(&mut self, opcodes: [u8; 2], words: &[u32], data: &[u8]) -> io::Result<Vec<u8>> {
        self.send(opcodes, words, data)?;
        loop {
            let packet = self.read()?;
            match packet[0] {
                REPLY => return Ok(packet),
                ERROR if packet[2..4] == self.sequence.to_le_bytes() => {
                    return Err(io::Error::other(format!("X11 error {}", packet[1])));
                }
                // Other errors are about a requestor that has gone.
                _ => {}
            }
        }
    }

    fn send(&mut self, opcodes: [u8; 2], words: &[u32], data: &[u8]) -> io::Result<()> {
        let length = 1 + words.len() + data.len().div_ceil(4);
        let mut request =
            [&opcodes, &(length as u16).to_le_bytes()[..], &bytes_of(words), data].concat();
        request.resize(length * 4, 0);
        self.sequence = self.sequence.wrapping_add(1);
        self.socket.write_all(&request)
    }

    /// Reads an error, a reply or an event. An event that concerns us is also queued.
    fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut packet = vec![0; 32];
        self.socket.read_exact(&mut packet)?;
        if packet[0] == REPLY {
            packet.resize(32 + word(&packet, 4) as usize * 4, 0);
            self.socket.read_exact(&mut packet[32..])?;
        }
        self.events.extend(self.event_in(&packet));
        Ok(packet)
    }

    fn event_in(&self, packet: &[u8]) -> Option<Event> {
        const IS_FROM_A_CLIENT: u8 = 0x80;
        const NEW_VALUE: u8 = 0;
        let at = |offset| word(packet, offset);
        match packet[0] & !IS_FROM_A_CLIENT {
            ERROR | REPLY => None,
            PROPERTY_NOTIFY => (packet[16] == NEW_VALUE).then_some(Event::PropertyWritten),
            SELECTION_NOTIFY => Some(Event::Answer { target: at(16), property: at(20) }),
            SELECTION_REQUEST => {
                let target = at(20);
                // The oldest programs name no property.
                let property = if at(24) == NONE { target } else { at(24) };
                Some(Event::Request(Request { time: at(4), requestor: at(12), target, property }))
            }
            other => (other == self.owner_event).then_some(Event::OwnerChanged),
        }
    }
}

/// Opens the protocol, without authorisation. Returns an id for a new window, and the root window.
fn set_up(socket: &mut UnixStream) -> io::Result<(Window, Window)> {
    const SUCCESS: u8 = 1;
    socket.write_all(&[b'l', 0, 11, 0, 0, 0, 0, 0, 0, 0, 0, 0])?;
    let mut header = [0; 8];
    socket.read_exact(&mut header)?;
    let mut setup = vec![0; usize::from(u16::from_le_bytes([header[6], header[7]])) * 4];
    socket.read_exact(&mut setup)?;
    if header[0] != SUCCESS {
        return Err(io::Error::other(String::from_utf8_lossy(&setup)));
    }
    let vendor_bytes = usize::from(u16::from_le_bytes([setup[16], setup[17]]));
    let pixmap_formats = usize::from(setup[21]);
    let first_screen = 32 + vendor_bytes.next_multiple_of(4) + 8 * pixmap_formats;
    Ok((word(&setup, 4), word(&setup, first_screen)))
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
