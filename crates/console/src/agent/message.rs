//! The messages of spice-vdagent, as `vd_agent.h` in spice-protocol defines them.
//!
//! All numbers are little-endian. A message is cut into chunks, each with a header of its own.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};
use virtgpud_control::limits::MAX_AGENT_CLIPBOARD_BYTES;
use virtgpud_control::requests::ClipboardType;
use virtgpud_executor::protocol::CAP_BUILT_IN_AGENT;
use virtgpud_ipc::malformed;
use virtgpud_screen::Rect;

/// `VDP_CLIENT_PORT`, which every chunk names.
const CLIENT_PORT: u32 = 1;
const PROTOCOL: u32 = 1;
/// The size of `VDAgentMessage`: the protocol, the type, 64 opaque bits, and the size of the body.
const HEADER_BYTES: usize = 20;
/// The largest chunk that we send. At a larger one, the guest drops the link without a word. Its
/// own chunks may have any size.
const CHUNK_BYTES: usize = 2048;
const WORD_BYTES: usize = size_of::<u32>();
/// The longest message that we take: a clipboard, after its selection and its type.
const MAX_MESSAGE_BYTES: usize = HEADER_BYTES + 2 * WORD_BYTES + MAX_AGENT_CLIPBOARD_BYTES;

// The types of message. Here and below, the names are those of `vd_agent.h` without `VD_AGENT_`.
const MONITORS_CONFIG: u32 = 2;
const CLIPBOARD: u32 = 4;
const ANNOUNCE_CAPABILITIES: u32 = 6;
const CLIPBOARD_GRAB: u32 = 7;
const CLIPBOARD_REQUEST: u32 = 8;
const CLIPBOARD_RELEASE: u32 = 9;
const FILE_XFER_START: u32 = 10;
const FILE_XFER_STATUS: u32 = 11;
const FILE_XFER_DATA: u32 = 12;
const MAX_CLIPBOARD: u32 = 14;

const CAP_MONITORS_CONFIG: u32 = 1 << 1;
const CAP_REPLY: u32 = 1 << 2;
const CAP_CLIPBOARD_BY_DEMAND: u32 = 1 << 5;
const CAP_CLIPBOARD_SELECTION: u32 = 1 << 6;
const CAP_GUEST_LINEEND_CRLF: u32 = 1 << 9;
const CAP_MAX_CLIPBOARD: u32 = 1 << 10;
const CAP_FILE_XFER_DETAILED_ERRORS: u32 = 1 << 14;
const CAP_CLIPBOARD_NO_RELEASE_ON_REGRAB: u32 = 1 << 16;
/// We have no use for X11's other selections. But without them a release is an empty message, and
/// at the first of those spice-vdagent 0.22 falls silent for good.
const OUR_CAPABILITIES: u32 = CAP_MONITORS_CONFIG
    | CAP_REPLY
    | CAP_CLIPBOARD_BY_DEMAND
    | CAP_CLIPBOARD_SELECTION
    | CAP_FILE_XFER_DETAILED_ERRORS
    | CAP_CLIPBOARD_NO_RELEASE_ON_REGRAB;

const SELECTION_CLIPBOARD: u32 = 0;

const CLIPBOARD_NONE: u32 = 0;
const CLIPBOARD_UTF8_TEXT: u32 = 1;
const CLIPBOARD_IMAGE_PNG: u32 = 2;

// `VD_AGENT_FILE_XFER_STATUS_*`
pub const XFER_CAN_SEND_DATA: u32 = 0;
pub const XFER_CANCELLED: u32 = 1;
pub const XFER_SUCCESS: u32 = 3;
pub const XFER_NOT_ENOUGH_SPACE: u32 = 4;
pub const XFER_SESSION_LOCKED: u32 = 5;
pub const XFER_VDAGENT_NOT_CONNECTED: u32 = 6;
pub const XFER_DISABLED: u32 = 7;

/// What an agent has announced, which decides the form of some messages.
#[derive(Clone, Copy, Default)]
pub struct Capabilities(u32);

/// A message from the agent. A type of clipboard content is `None` if it is not one that we carry.
pub enum Incoming {
    /// The greeting, which starts a session.
    Announce {
        wants_answer: bool,
        capabilities: Capabilities,
    },
    /// The guest has copied something, which it offers in these types.
    Grab(Vec<ClipboardType>),
    /// The guest no longer offers what it had copied.
    Release,
    /// A program in the guest wants the host's clipboard.
    Request(Option<ClipboardType>),
    /// The guest's clipboard, in answer to our request.
    Clipboard(Option<ClipboardType>, Vec<u8>),
    TransferStatus {
        id: u32,
        status: u32,
    },
    /// A message that we have no use for.
    Other,
}

impl Incoming {
    /// Reads the chunks of one message. Returns the message, and its length in bytes.
    pub async fn read(
        stream: &mut (impl AsyncRead + Unpin),
        agent: Capabilities,
    ) -> io::Result<(Self, usize)> {
        let mut bytes = Vec::new();
        loop {
            let port = stream.read_u32_le().await?;
            let chunk = stream.read_u32_le().await?;
            let total = bytes.len() + chunk as usize;
            if port != CLIENT_PORT || chunk == 0 {
                return Err(malformed("it does not speak spice-vdagent's protocol"));
            } else if total > MAX_MESSAGE_BYTES {
                return Err(malformed("a message is too long"));
            }
            (&mut *stream).take(chunk.into()).read_to_end(&mut bytes).await?;
            if bytes.len() < total {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let Some(header) = bytes.first_chunk::<HEADER_BYTES>() else { continue };
            let [protocol, kind, _, _, size]: [u32; 5] = bytemuck::cast(*header);
            if protocol != PROTOCOL || total > HEADER_BYTES + size as usize {
                return Err(malformed("a chunk does not fit its message"));
            } else if total == HEADER_BYTES + size as usize {
                bytes.drain(..HEADER_BYTES);
                let message =
                    Self::parse(kind, bytes, agent).ok_or(malformed("a message is too short"))?;
                return Ok((message, total));
            }
        }
    }

    /// Returns `None` if `body` is too short for a message of that kind.
    fn parse(kind: u32, mut body: Vec<u8>, agent: Capabilities) -> Option<Self> {
        let is_about_clipboard =
            matches!(kind, CLIPBOARD | CLIPBOARD_GRAB | CLIPBOARD_REQUEST | CLIPBOARD_RELEASE);
        if is_about_clipboard && agent.has(CAP_CLIPBOARD_SELECTION) {
            if u32::from(*body.first()?) != SELECTION_CLIPBOARD {
                return Some(Self::Other);
            }
            // The selection takes a word. But at the end of a session, a release has only its first byte.
            body.drain(..body.len().min(WORD_BYTES));
        }
        let word = |index: usize| body.as_chunks().0.get(index).copied().map(u32::from_le_bytes);
        Some(match kind {
            ANNOUNCE_CAPABILITIES => Self::Announce {
                wants_answer: word(0)? != 0,
                capabilities: Capabilities(word(1).unwrap_or(0)),
            },
            CLIPBOARD_GRAB => {
                let has = |wanted| (0..).map_while(word).any(|number| number == to_number(wanted));
                Self::Grab(TYPES.into_iter().filter(|&kind| has(kind)).collect())
            }
            CLIPBOARD_RELEASE => Self::Release,
            CLIPBOARD_REQUEST => Self::Request(from_number(word(0)?)),
            CLIPBOARD => Self::Clipboard(from_number(word(0)?), body.split_off(WORD_BYTES)),
            FILE_XFER_STATUS => Self::TransferStatus { id: word(0)?, status: word(1)? },
            _ => Self::Other,
        })
    }
}

/// The types of clipboard content that we carry, in order of preference.
const TYPES: [ClipboardType; 2] = [ClipboardType::Text, ClipboardType::Png];

fn to_number(kind: ClipboardType) -> u32 {
    match kind {
        ClipboardType::Text => CLIPBOARD_UTF8_TEXT,
        ClipboardType::Png => CLIPBOARD_IMAGE_PNG,
    }
}

fn from_number(number: u32) -> Option<ClipboardType> {
    TYPES.into_iter().find(|&kind| to_number(kind) == number)
}

/// A message whose body is `words` and then `data`, cut into chunks.
fn encode(kind: u32, words: &[u32], data: &[u8]) -> Vec<u8> {
    let header = [PROTOCOL, kind, 0, 0, (size_of_val(words) + data.len()) as u32];
    let message = [bytemuck::cast_slice(&header), bytemuck::cast_slice(words), data].concat();
    let mut bytes = Vec::new();
    for chunk in message.chunks(CHUNK_BYTES) {
        bytes.extend(bytemuck::cast_slice(&[CLIENT_PORT, chunk.len() as u32]));
        bytes.extend(chunk);
    }
    bytes
}

/// Our greeting. An agent that is asked to answer also forgets its earlier client.
pub fn announce(wants_answer: bool) -> Vec<u8> {
    encode(ANNOUNCE_CAPABILITIES, &[wants_answer.into(), OUR_CAPABILITIES], &[])
}

impl Capabilities {
    fn has(self, capability: u32) -> bool {
        self.0 & capability != 0
    }

    /// Whether the agent is that of a built-in desktop, which serves only the clipboard.
    pub fn is_built_in(self) -> bool {
        self.has(CAP_BUILT_IN_AGENT)
    }

    /// Whether the guest's texts end their lines with CR and LF.
    pub fn uses_crlf(self) -> bool {
        self.has(CAP_GUEST_LINEEND_CRLF)
    }

    /// The message that tells the agent how large a clipboard we take, if it understands that.
    pub fn max_clipboard(self) -> Option<Vec<u8>> {
        let limit = [MAX_AGENT_CLIPBOARD_BYTES as u32];
        self.has(CAP_MAX_CLIPBOARD).then(|| encode(MAX_CLIPBOARD, &limit, &[]))
    }

    /// The message that says that the host has content of this type to paste.
    pub fn grab(self, kind: ClipboardType) -> Vec<u8> {
        self.about_clipboard(CLIPBOARD_GRAB, Some(kind), &[])
    }

    /// The message that says that the host has nothing to paste any more.
    pub fn release(self) -> Vec<u8> {
        let selection = self.has(CAP_CLIPBOARD_SELECTION).then_some(SELECTION_CLIPBOARD);
        encode(CLIPBOARD_RELEASE, selection.as_slice(), &[])
    }

    /// The message that asks for the guest's clipboard.
    pub fn request(self, kind: ClipboardType) -> Vec<u8> {
        self.about_clipboard(CLIPBOARD_REQUEST, Some(kind), &[])
    }

    /// A request for no type at all, which an agent refuses when it gets to it.
    pub fn empty_request(self) -> Vec<u8> {
        self.about_clipboard(CLIPBOARD_REQUEST, None, &[])
    }

    /// The answer to the agent's request for the host's clipboard. A `kind` of `None` refuses it.
    pub fn clipboard(self, kind: Option<ClipboardType>, data: &[u8]) -> Vec<u8> {
        self.about_clipboard(CLIPBOARD, kind, data)
    }

    fn about_clipboard(self, message: u32, kind: Option<ClipboardType>, data: &[u8]) -> Vec<u8> {
        let kind = kind.map_or(CLIPBOARD_NONE, to_number);
        if self.has(CAP_CLIPBOARD_SELECTION) {
            encode(message, &[SELECTION_CLIPBOARD, kind], data)
        } else {
            encode(message, &[kind], data)
        }
    }
}

/// The message that lays the monitors out. An empty rectangle turns its monitor off.
pub fn monitors(places: &[Rect]) -> Vec<u8> {
    const USE_POSITIONS: u32 = 1;
    const DEPTH: u32 = 32;
    let each = places.iter().flat_map(|place| [place.height, place.width, DEPTH, place.x, place.y]);
    let words: Vec<_> = [places.len() as u32, USE_POSITIONS].into_iter().chain(each).collect();
    encode(MONITORS_CONFIG, &words, &[])
}

/// The message that offers a file. `name` must have no control characters.
///
/// The name goes into a GLib key file, where only a backslash and a space at the start need an
/// escape. Windows' agent reads no escapes, and refuses a name with a backslash.
pub fn transfer_start(id: u32, name: &str, size: u64) -> Vec<u8> {
    let name = name.replace('\\', r"\\");
    let name = name.strip_prefix(' ').map(|rest| format!(r"\s{rest}")).unwrap_or(name);
    let description = format!("[vdagent-file-xfer]\nname={name}\nsize={size}\n\0");
    encode(FILE_XFER_START, &[id], description.as_bytes())
}

/// The message with the next piece of a file.
pub fn transfer_data(id: u32, data: &[u8]) -> Vec<u8> {
    encode(FILE_XFER_DATA, &[id, data.len() as u32, 0], data)
}

/// The message that ends a transfer early.
pub fn transfer_cancel(id: u32) -> Vec<u8> {
    encode(FILE_XFER_STATUS, &[id, XFER_CANCELLED], &[])
}
