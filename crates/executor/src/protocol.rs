//! The messages between the launcher and the executor in its guest, on one virtio port.
//!
//! Each is a header of three little-endian words (the command's number, the kind, the length) and a
//! body. `virtgpud exec` speaks the same to the launcher, which gives its command a number.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::Duration;

pub const HEADER_BYTES: usize = 12;
/// Twice what Linux allows for a command line and its environment.
const MAX_BODY_BYTES: usize = 4 << 20;
/// The most that a message carries of a stream.
pub const PIECE_BYTES: usize = 32 << 10;
/// Pieces of a command's input, or of its output, that may be on their way. So a reader that is slow
/// holds up only its own command.
pub const WINDOW: usize = 8;
/// How long a command has for its traps, from a signal to SIGKILL.
pub const GRACE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub enum Message {
    // To the guest.
    Start(Request),
    /// An empty piece is the end.
    Input(Vec<u8>),
    OutputTaken,
    /// For the command's process group.
    Signal(u8),
    Resize(TerminalSize),
    /// Nobody waits for the command any more, so it is ended.
    Abandon,
    /// Ends every command with this signal, and writes out what the guest has cached.
    Finish(u8),

    // From the guest.
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    InputTaken,
    /// As a shell gives it.
    Exited(u8),
    /// Output that nobody waits for.
    Log(Vec<u8>),
    Finished,

    /// From the launcher: why the command will not report its end.
    Lost(String),
}

/// Rows and columns.
pub type TerminalSize = [u16; 2];

#[derive(Debug, Default, PartialEq)]
pub struct Request {
    pub arguments: Vec<OsString>,
    /// `NAME=VALUE`, on top of the guest's own.
    pub environment: Vec<OsString>,
    /// A path in the guest. A relative one starts at the guest's working folder.
    pub folder: OsString,
    pub terminal: Option<TerminalSize>,
    /// The answer is its process id, and its output goes to the log.
    pub is_background: bool,
    pub is_root: bool,
}

pub struct Header {
    pub command: u32,
    kind: u32,
    pub length: usize,
}

fn garbled() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a message is garbled")
}

impl Header {
    pub fn parse(bytes: [u8; HEADER_BYTES]) -> io::Result<Self> {
        let [command, kind, length] =
            [0, 1, 2].map(|at| u32::from_le_bytes(bytes.as_chunks().0[at]));
        let length = length as usize;
        (length <= MAX_BODY_BYTES).then_some(Self { command, kind, length }).ok_or_else(garbled)
    }

    pub fn message(&self, body: Vec<u8>) -> io::Result<Message> {
        let is_piece = body.len() <= PIECE_BYTES;
        Ok(match (self.kind, &body[..]) {
            (1, _) => Message::Start(Request::parse(&body).ok_or_else(garbled)?),
            (2, _) if is_piece => Message::Input(body),
            (3, []) => Message::OutputTaken,
            (4, &[signal]) => Message::Signal(signal),
            (5, _) => Message::Resize(parse_size(&body).ok_or_else(garbled)?),
            (6, []) => Message::Abandon,
            (7, &[signal]) => Message::Finish(signal),
            (8, _) if is_piece => Message::Stdout(body),
            (9, _) if is_piece => Message::Stderr(body),
            (10, []) => Message::InputTaken,
            (11, &[status]) => Message::Exited(status),
            (12, _) if is_piece => Message::Log(body),
            (13, []) => Message::Finished,
            (14, _) => Message::Lost(String::from_utf8_lossy(&body).into_owned()),
            _ => return Err(garbled()),
        })
    }
}

impl Message {
    pub fn encode(self, command: u32) -> Vec<u8> {
        let (kind, body) = match self {
            Self::Start(request) => (1, request.encode()),
            Self::Input(piece) => (2, piece),
            Self::OutputTaken => (3, Vec::new()),
            Self::Signal(signal) => (4, vec![signal]),
            Self::Resize(size) => (5, encode_size(size)),
            Self::Abandon => (6, Vec::new()),
            Self::Finish(signal) => (7, vec![signal]),
            Self::Stdout(piece) => (8, piece),
            Self::Stderr(piece) => (9, piece),
            Self::InputTaken => (10, Vec::new()),
            Self::Exited(status) => (11, vec![status]),
            Self::Log(piece) => (12, piece),
            Self::Finished => (13, Vec::new()),
            Self::Lost(reason) => (14, reason.into_bytes()),
        };
        [[command, kind, body.len() as u32].map(u32::to_le_bytes).as_flattened(), &body].concat()
    }
}

fn encode_size([rows, columns]: TerminalSize) -> Vec<u8> {
    format!("{rows} {columns}").into_bytes()
}

fn parse_size(bytes: &[u8]) -> Option<TerminalSize> {
    let (rows, columns) = str::from_utf8(bytes).ok()?.split_once(' ')?;
    Some([rows.parse().ok()?, columns.parse().ok()?])
}

/// A request is a list of fields with NULs between them. A field's first letter says what it is.
impl Request {
    fn encode(&self) -> Vec<u8> {
        let field = |letter: u8, value: &[u8]| [&[letter], value].concat();
        let mut fields = vec![field(b'f', self.folder.as_bytes())];
        fields.extend(self.arguments.iter().map(|word| field(b'a', word.as_bytes())));
        fields.extend(self.environment.iter().map(|pair| field(b'e', pair.as_bytes())));
        fields.extend(self.terminal.map(|size| field(b't', &encode_size(size))));
        fields.extend(self.is_background.then(|| field(b'b', &[])));
        fields.extend(self.is_root.then(|| field(b'r', &[])));
        fields.join(&0)
    }

    fn parse(body: &[u8]) -> Option<Self> {
        let mut request = Self::default();
        for field in body.split(|&byte| byte == 0) {
            let (letter, value) = field.split_first()?;
            let text = OsString::from_vec(value.to_vec());
            match letter {
                b'f' => request.folder = text,
                b'a' => request.arguments.push(text),
                b'e' => request.environment.push(text),
                b't' => request.terminal = Some(parse_size(value)?),
                b'b' => request.is_background = true,
                b'r' => request.is_root = true,
                _ => return None,
            }
        }
        (!request.arguments.is_empty()).then_some(request)
    }
}
