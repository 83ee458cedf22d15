//! The messages between the launcher and the executor in its guest, on one virtio port.
//!
//! Each is a header of three little-endian words (the command's number, the kind, the length) and a
//! body. `virtgpud exec` speaks the same to the launcher, which gives its command a number.
//!
//! A second port carries nothing but a [`Notice`], at the boot and after each restore.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::Duration;

/// The executor's program in the guest.
pub const EXECUTOR_PATH: &str = "/run/virtgpud/executor";
/// With this argument and a port, that program joins its stdin and stdout to the port on the guest's loopback.
pub const CONNECT: &str = "connect";
/// The line with which a booting guest asks for a [`Notice`] with its settings.
pub const WAITING: &str = "waiting";
/// The line after which the guest takes messages.
pub const READY: &str = "ready";
/// The capability by which the built-in desktops' agent makes itself known. spice-vdagent's own end at bit 17.
pub const CAP_BUILT_IN_AGENT: u32 = 1 << 31;

/// The size of a [`Header`].
pub const HEADER_BYTES: usize = 12;
/// The longest body: twice what Linux allows for a command line and its environment.
const MAX_BODY_BYTES: usize = 4 << 20;
/// The most that a message carries of a stream.
pub const PIECE_BYTES: usize = 32 << 10;
/// How many pieces of a command's input, or of its output, may be on their way unacknowledged. Thanks
/// to this limit, a slow reader holds up only its own command.
pub const WINDOW: usize = 8;
/// How long a command has for its traps, from a signal to SIGKILL.
pub const GRACE: Duration = Duration::from_secs(10);

/// The number by which a header names each variant of [`Message`].
mod kind {
    pub const START: u32 = 1;
    pub const INPUT: u32 = 2;
    pub const OUTPUT_TAKEN: u32 = 3;
    pub const SIGNAL: u32 = 4;
    pub const RESIZE: u32 = 5;
    pub const ABANDON: u32 = 6;
    pub const FINISH: u32 = 7;
    pub const STDOUT: u32 = 8;
    pub const STDERR: u32 = 9;
    pub const INPUT_TAKEN: u32 = 10;
    pub const EXITED: u32 = 11;
    pub const LOG: u32 = 12;
    pub const FINISHED: u32 = 13;
    pub const LOST: u32 = 14;
}

/// A message about one command, or about the whole guest.
#[derive(Debug, PartialEq)]
pub enum Message {
    // To the guest.
    Start(Request),
    /// A piece of the command's stdin. An empty piece is the end.
    Input(Vec<u8>),
    /// Acknowledges a piece of output, and so allows one more.
    OutputTaken,
    /// A signal for the command's process group.
    Signal(u8),
    Resize(TerminalSize),
    /// Nobody waits for the command any more, so it is ended.
    Abandon,
    /// Ends every command with this signal, and writes out what the guest has cached.
    Finish(u8),

    // From the guest.
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// Acknowledges a piece of input, and so allows one more.
    InputTaken,
    /// The command's status, as a shell would report it.
    Exited(u8),
    /// Output that nobody waits for.
    Log(Vec<u8>),
    /// The answer to [`Self::Finish`].
    Finished,

    /// From the launcher: why the command will not report its end.
    Lost(String),
}

/// A terminal's rows and columns.
pub type TerminalSize = [u16; 2];

/// A command to run.
#[derive(Debug, Default, PartialEq)]
pub struct Request {
    /// The program, and then its arguments. There is at least the program.
    pub arguments: Vec<OsString>,
    /// Variables as `NAME=VALUE`, on top of the guest's own.
    pub environment: Vec<OsString>,
    /// The working folder, as a path in the guest. A relative path starts at the guest's working folder.
    pub folder: OsString,
    /// The size of the terminal to run on, or `None` for pipes.
    pub terminal: Option<TerminalSize>,
    /// Whether to answer at once with the process id as stdout. The command's own output goes to the log.
    pub is_background: bool,
    /// Whether to run as root, even in a guest that has an ordinary user.
    pub is_root: bool,
}

/// What a guest learns from its launcher, when it is [`WAITING`] and when it has been restored.
///
/// After a restore, the first port may be in the middle of a message, in either direction. So the executor drops what
/// has come on it, and answers there with the `seed` and the highest number that a command has had. The launcher sends
/// nothing before that answer, and skips all that precedes it.
pub struct Notice {
    /// Random bytes, so that no two copies of a guest make the same secrets.
    pub seed: [u8; 32],
    /// The time since 1970.
    pub now: Duration,
    /// A shell script for the init of a guest that waits.
    pub settings: Vec<u8>,
}

impl Notice {
    pub fn encode(&self) -> Vec<u8> {
        let numbers = [self.now.as_micros() as u64, self.settings.len() as u64];
        [&self.seed[..], numbers.map(u64::to_le_bytes).as_flattened(), &self.settings].concat()
    }

    pub fn read(mut port: impl io::Read) -> io::Result<Self> {
        let (mut seed, mut numbers) = ([0; 32], [[0; 8]; 2]);
        port.read_exact(&mut seed)?;
        port.read_exact(numbers.as_flattened_mut())?;
        let [microseconds, length] = numbers.map(u64::from_le_bytes);
        let mut settings = vec![0; length as usize];
        port.read_exact(&mut settings)?;
        Ok(Self { seed, now: Duration::from_micros(microseconds), settings })
    }
}

/// The start of a message.
pub struct Header {
    /// The number of the command that the message is about.
    pub command: u32,
    kind: u32,
    /// The bytes in the body.
    pub length: usize,
}

fn garbled() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a message is garbled")
}

impl Header {
    /// Parses a header. It refuses a length that would be unsafe to allocate.
    pub fn parse(bytes: [u8; HEADER_BYTES]) -> io::Result<Self> {
        let [command, kind, length] =
            [0, 1, 2].map(|at| u32::from_le_bytes(bytes.as_chunks().0[at]));
        let length = length as usize;
        if length > MAX_BODY_BYTES {
            return Err(garbled());
        }
        Ok(Self { command, kind, length })
    }

    /// Parses the body that has followed this header.
    pub fn message(&self, body: Vec<u8>) -> io::Result<Message> {
        let is_piece = body.len() <= PIECE_BYTES;
        Ok(match (self.kind, &body[..]) {
            (kind::START, _) => Message::Start(Request::parse(&body).ok_or_else(garbled)?),
            (kind::INPUT, _) if is_piece => Message::Input(body),
            (kind::OUTPUT_TAKEN, []) => Message::OutputTaken,
            (kind::SIGNAL, &[signal]) => Message::Signal(signal),
            (kind::RESIZE, _) => Message::Resize(parse_size(&body).ok_or_else(garbled)?),
            (kind::ABANDON, []) => Message::Abandon,
            (kind::FINISH, &[signal]) => Message::Finish(signal),
            (kind::STDOUT, _) if is_piece => Message::Stdout(body),
            (kind::STDERR, _) if is_piece => Message::Stderr(body),
            (kind::INPUT_TAKEN, []) => Message::InputTaken,
            (kind::EXITED, &[status]) => Message::Exited(status),
            (kind::LOG, _) if is_piece => Message::Log(body),
            (kind::FINISHED, []) => Message::Finished,
            (kind::LOST, _) => Message::Lost(String::from_utf8_lossy(&body).into_owned()),
            _ => return Err(garbled()),
        })
    }
}

impl Message {
    /// The header and the body of this message, as one about the command with this number.
    pub fn encode(self, command: u32) -> Vec<u8> {
        let (kind, body) = match self {
            Self::Start(request) => (kind::START, request.encode()),
            Self::Input(piece) => (kind::INPUT, piece),
            Self::OutputTaken => (kind::OUTPUT_TAKEN, Vec::new()),
            Self::Signal(signal) => (kind::SIGNAL, vec![signal]),
            Self::Resize(size) => (kind::RESIZE, encode_size(size)),
            Self::Abandon => (kind::ABANDON, Vec::new()),
            Self::Finish(signal) => (kind::FINISH, vec![signal]),
            Self::Stdout(piece) => (kind::STDOUT, piece),
            Self::Stderr(piece) => (kind::STDERR, piece),
            Self::InputTaken => (kind::INPUT_TAKEN, Vec::new()),
            Self::Exited(status) => (kind::EXITED, vec![status]),
            Self::Log(piece) => (kind::LOG, piece),
            Self::Finished => (kind::FINISHED, Vec::new()),
            Self::Lost(reason) => (kind::LOST, reason.into_bytes()),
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
