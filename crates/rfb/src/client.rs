//! The messages that a viewer sends after the handshake.

use virtgpud_screen::{Rect, Size};

use crate::clipboard::{self, flag};
use crate::reader::{self, Reader, Stop};
use crate::writer::Writer;
use crate::{ParseError, PixelFormat, SoundFormat, fence};

/// The message types, which are a message's first byte.
pub mod kind {
    pub const SET_PIXEL_FORMAT: u8 = 0;
    pub const SET_ENCODINGS: u8 = 2;
    pub const UPDATE_REQUEST: u8 = 3;
    pub const KEY_EVENT: u8 = 4;
    pub const POINTER_EVENT: u8 = 5;
    pub const CUT_TEXT: u8 = 6;
    pub const CONTINUOUS_UPDATES: u8 = 150;
    pub const FENCE: u8 = crate::fence::MESSAGE_TYPE;
    pub const SET_DESKTOP_SIZE: u8 = 251;
    pub const QEMU: u8 = 255;

    // The second byte of a QEMU message.
    pub const QEMU_KEY_EVENT: u8 = 0;
    pub const QEMU_AUDIO: u8 = 1;
}

// The operations of a QEMU audio message.
const ENABLE_AUDIO: u16 = 0;
const DISABLE_AUDIO: u16 = 1;
const SET_AUDIO_FORMAT: u16 = 2;

/// The longest list of encodings. Real viewers list about thirty.
const MAX_ENCODINGS: usize = 1024;
/// The size of one screen in the layout of a SetDesktopSize message.
const SCREEN_BYTES: usize = 16;

/// How much clipboard a parser takes. Every other message is at most a few kilobytes.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The longest body of a cut-text message, which may be compressed. A longer one is an error.
    pub cut_text_bytes: usize,
    /// The longest text that is inflated. A longer one becomes [`Message::ClipboardTooLong`].
    pub inflated_bytes: usize,
}

/// One message of a viewer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    SetPixelFormat(PixelFormat),
    /// The viewer's [encodings](crate::encoding), with its favourite first.
    SetEncodings(Vec<i32>),
    /// Asks for one update of `area`: for what has changed if `incremental`, or else for all of it.
    RequestUpdate {
        incremental: bool,
        area: Rect,
    },
    /// Turns continuous updates on for an area, or with `None` off.
    Continuous(Option<Rect>),
    Fence {
        flags: u32,
        payload: Vec<u8>,
    },
    /// Asks for a framebuffer of this size. The layout of the viewer's screens is not kept, since
    /// a head is always one screen.
    SetDesktopSize(Size),
    /// A key has moved. The scancode is 0 unless it has come in QEMU's extended key event.
    Key {
        down: bool,
        keysym: u32,
        scancode: u32,
    },
    Pointer {
        buttons: u8,
        x: u16,
        y: u16,
    },
    /// The text on the viewer's clipboard, which is empty if that no longer holds text.
    Clipboard(String),
    /// The viewer has sent a text that is longer than [`Limits::inflated_bytes`].
    ClipboardTooLong,
    /// The viewer has text, which it sends if asked.
    ClipboardOffer,
    /// The viewer asks for the server's text.
    ClipboardRequest,
    /// The longest text that the viewer takes without having asked for it.
    UnaskedClipboardBytes(usize),
    /// A clipboard message that needs no action, such as one about a format other than text.
    ClipboardIgnored,
    SetSoundFormat(SoundFormat),
    EnableSound(bool),
}

impl Message {
    /// Takes one message off the front of `bytes`, or returns `None` and takes nothing if it has
    /// not all arrived.
    ///
    /// A length over its limit is an error as soon as the length itself has arrived. So a caller
    /// that buffers until this succeeds never holds more than the limits allow.
    pub fn parse(bytes: &mut &[u8], limits: Limits) -> Result<Option<Self>, ParseError> {
        reader::parse(bytes, |reader| read_message(reader, limits))
    }

    /// Encodes the message. The two that stand for dropped clipboard data encode as nothing.
    pub fn encode(&self) -> Vec<u8> {
        let qemu = |subtype| Writer::message(kind::QEMU).u8(subtype);
        let writer = match *self {
            Self::SetPixelFormat(format) => {
                Writer::message(kind::SET_PIXEL_FORMAT).padding(3).bytes(&format.to_bytes())
            }
            Self::SetEncodings(ref encodings) => {
                let header =
                    Writer::message(kind::SET_ENCODINGS).padding(1).u16(encodings.len() as u16);
                encodings.iter().copied().fold(header, Writer::i32)
            }
            Self::RequestUpdate { incremental, area } => {
                Writer::message(kind::UPDATE_REQUEST).u8(incremental.into()).rect(area)
            }
            Self::Continuous(area) => Writer::message(kind::CONTINUOUS_UPDATES)
                .u8(area.is_some().into())
                .rect(area.unwrap_or_default()),
            Self::Fence { flags, ref payload } => return fence::encode(flags, payload),
            Self::SetDesktopSize(size) => {
                let header = Writer::message(kind::SET_DESKTOP_SIZE).padding(1).size(size);
                header.u8(1).padding(1).only_screen(size)
            }
            Self::Key { down, keysym, scancode: 0 } => {
                Writer::message(kind::KEY_EVENT).u8(down.into()).padding(2).u32(keysym)
            }
            Self::Key { down, keysym, scancode } => {
                qemu(kind::QEMU_KEY_EVENT).u16(down.into()).u32(keysym).u32(scancode)
            }
            Self::Pointer { buttons, x, y } => {
                Writer::message(kind::POINTER_EVENT).u8(buttons).u16(x).u16(y)
            }
            Self::Clipboard(ref text) => return clipboard::encode_plain(kind::CUT_TEXT, text),
            Self::ClipboardOffer => {
                return clipboard::encode_extended(kind::CUT_TEXT, flag::NOTIFY, &[]);
            }
            Self::ClipboardRequest => {
                return clipboard::encode_extended(kind::CUT_TEXT, flag::REQUEST, &[]);
            }
            Self::UnaskedClipboardBytes(bytes) => {
                return clipboard::encode_caps(
                    kind::CUT_TEXT,
                    bytes.try_into().unwrap_or(u32::MAX),
                );
            }
            Self::ClipboardTooLong | Self::ClipboardIgnored => return Vec::new(),
            Self::SetSoundFormat(format) => {
                format.write(qemu(kind::QEMU_AUDIO).u16(SET_AUDIO_FORMAT))
            }
            Self::EnableSound(true) => qemu(kind::QEMU_AUDIO).u16(ENABLE_AUDIO),
            Self::EnableSound(false) => qemu(kind::QEMU_AUDIO).u16(DISABLE_AUDIO),
        };
        writer.finish()
    }
}

fn read_message(reader: &mut Reader, limits: Limits) -> Result<Message, Stop> {
    Ok(match reader.u8()? {
        kind::SET_PIXEL_FORMAT => {
            reader.skip(3)?;
            Message::SetPixelFormat(PixelFormat::parse(&reader.array()?)?)
        }
        kind::SET_ENCODINGS => {
            reader.skip(1)?;
            let count = reader.u16()?.into();
            check_size("list of encodings", count, MAX_ENCODINGS)?;
            let (encodings, _) = reader.take(count * size_of::<i32>())?.as_chunks();
            Message::SetEncodings(encodings.iter().copied().map(i32::from_be_bytes).collect())
        }
        kind::UPDATE_REQUEST => {
            Message::RequestUpdate { incremental: reader.u8()? != 0, area: reader.rect()? }
        }
        kind::KEY_EVENT => {
            let down = reader.u8()? != 0;
            reader.skip(2)?;
            Message::Key { down, keysym: reader.u32()?, scancode: 0 }
        }
        kind::POINTER_EVENT => {
            Message::Pointer { buttons: reader.u8()?, x: reader.u16()?, y: reader.u16()? }
        }
        kind::CUT_TEXT => read_cut_text(reader, limits)?,
        kind::CONTINUOUS_UPDATES => {
            let is_enabled = reader.u8()? != 0;
            let area = reader.rect()?;
            Message::Continuous(is_enabled.then_some(area))
        }
        kind::FENCE => {
            reader.skip(3)?;
            let flags = reader.u32()?;
            let length = reader.u8()?.into();
            check_size("fence", length, fence::MAX_PAYLOAD_BYTES)?;
            Message::Fence { flags, payload: reader.take(length)?.to_vec() }
        }
        kind::SET_DESKTOP_SIZE => {
            reader.skip(1)?;
            let size = reader.size()?;
            let screens = usize::from(reader.u8()?);
            reader.skip(1 + screens * SCREEN_BYTES)?;
            Message::SetDesktopSize(size)
        }
        kind::QEMU => read_qemu_message(reader)?,
        unknown => return Err(ParseError::UnknownMessage(unknown).into()),
    })
}

fn read_qemu_message(reader: &mut Reader) -> Result<Message, Stop> {
    Ok(match reader.u8()? {
        kind::QEMU_KEY_EVENT => Message::Key {
            down: reader.u16()? != 0,
            keysym: reader.u32()?,
            scancode: reader.u32()?,
        },
        kind::QEMU_AUDIO => match reader.u16()? {
            ENABLE_AUDIO => Message::EnableSound(true),
            DISABLE_AUDIO => Message::EnableSound(false),
            SET_AUDIO_FORMAT => {
                let sample_format = reader.u8()?;
                let channels = reader.u8()?;
                let rate = reader.u32()?;
                Message::SetSoundFormat(SoundFormat::new(sample_format, channels, rate)?)
            }
            unknown => return Err(ParseError::UnknownAudioMessage(unknown).into()),
        },
        unknown => return Err(ParseError::UnknownQemuMessage(unknown).into()),
    })
}

fn read_cut_text(reader: &mut Reader, limits: Limits) -> Result<Message, Stop> {
    reader.skip(3)?;
    let signed_length = reader.i32()?;
    let length = signed_length.unsigned_abs() as usize;
    check_size("clipboard", length, limits.cut_text_bytes)?;
    let body = reader.take(length)?;
    if signed_length < 0 {
        Ok(parse_extended_clipboard(body, limits)?)
    } else {
        Ok(Message::Clipboard(clipboard::decode_plain(body)))
    }
}

fn parse_extended_clipboard(body: &[u8], limits: Limits) -> Result<Message, ParseError> {
    let (flags, data) = body.split_first_chunk().ok_or(ParseError::NoClipboardFlags)?;
    let flags = u32::from_be_bytes(*flags);
    let has_text = flags & flag::TEXT != 0;
    if flags & flag::CAPS != 0 {
        // A size follows for each format, and text is the first format.
        let size = match data.first_chunk() {
            Some(&size) if has_text => u32::from_be_bytes(size),
            _ => 0,
        };
        return Ok(Message::UnaskedClipboardBytes(size as usize));
    }
    let action = flags & (flag::REQUEST | flag::NOTIFY | flag::PROVIDE);
    Ok(match (action, has_text) {
        (flag::REQUEST, true) => Message::ClipboardRequest,
        (flag::NOTIFY, true) => Message::ClipboardOffer,
        (flag::NOTIFY, false) => Message::Clipboard(String::new()),
        (flag::PROVIDE, true) => match clipboard::inflate(data, limits.inflated_bytes)? {
            Some(text) => Message::Clipboard(text),
            None => Message::ClipboardTooLong,
        },
        _ => Message::ClipboardIgnored,
    })
}

fn check_size(field: &'static str, size: usize, limit: usize) -> Result<(), ParseError> {
    if size > limit { Err(ParseError::TooLong { field, size, limit }) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LIMITS: Limits = Limits { cut_text_bytes: 100, inflated_bytes: 200 };

    fn parse(mut bytes: &[u8]) -> Result<Option<Message>, ParseError> {
        Message::parse(&mut bytes, LIMITS)
    }

    fn provide(data: &[u8]) -> Vec<u8> {
        clipboard::encode_extended(kind::CUT_TEXT, flag::PROVIDE, data)
    }

    #[test]
    fn each_message_is_parsed_as_it_was_encoded() {
        let area = Rect::new(1, 2, 300, 400);
        for message in [
            Message::SetPixelFormat(PixelFormat::NATIVE),
            Message::SetEncodings(vec![7, -312]),
            Message::RequestUpdate { incremental: true, area },
            Message::Continuous(Some(area)),
            Message::Continuous(None),
            Message::Fence { flags: 3, payload: vec![9; 64] },
            Message::SetDesktopSize(area.size()),
            Message::Key { down: true, keysym: 0xff0d, scancode: 0 },
            Message::Key { down: false, keysym: 0xff0d, scancode: 0x1c },
            Message::Pointer { buttons: 5, x: 600, y: 7 },
            Message::Clipboard("café".into()),
            Message::ClipboardOffer,
            Message::ClipboardRequest,
            Message::UnaskedClipboardBytes(1000),
            Message::SetSoundFormat(SoundFormat::default()),
            Message::EnableSound(true),
            Message::EnableSound(false),
        ] {
            let bytes = message.encode();
            let mut rest = &bytes[..];
            assert_eq!(Message::parse(&mut rest, LIMITS), Ok(Some(message)));
            assert!(rest.is_empty());
        }
    }

    #[test]
    fn a_length_over_its_limit_is_refused_before_the_body_arrives() {
        let too_long = |field, size, limit| Err(ParseError::TooLong { field, size, limit });
        assert_eq!(parse(&[2, 0, 4, 0]), Ok(None));
        assert_eq!(parse(&[2, 0, 4, 1]), too_long("list of encodings", 1025, 1024));
        assert_eq!(parse(&[6, 0, 0, 0, 0, 0, 0, 100]), Ok(None));
        assert_eq!(parse(&[6, 0, 0, 0, 0, 0, 0, 101]), too_long("clipboard", 101, 100));
        assert_eq!(parse(&[6, 0, 0, 0, 128, 0, 0, 0]), too_long("clipboard", 1 << 31, 100));
        assert_eq!(parse(&[248, 0, 0, 0, 0, 0, 0, 0, 65]), too_long("fence", 65, 64));
    }

    #[test]
    fn a_compressed_text_is_inflated_only_up_to_its_limit() {
        // The limit counts the NUL that ends the text.
        let longest = "a".repeat(LIMITS.inflated_bytes - 1);
        let too_long = provide(&clipboard::deflate(&format!("{longest}a")));
        assert_eq!(parse(&too_long), Ok(Some(Message::ClipboardTooLong)));
        let fitting = provide(&clipboard::deflate(&longest));
        assert_eq!(parse(&fitting), Ok(Some(Message::Clipboard(longest))));
        assert_eq!(parse(&provide(&[9, 9])), Err(ParseError::CorruptClipboard));
    }

    proptest! {
        #[test]
        fn parsing_consumes_whole_messages_or_nothing(
            kind in prop::sample::select(vec![0u8, 2, 3, 4, 5, 6, 150, 248, 251, 255]),
            body in prop::collection::vec(prop_oneof![Just(0u8), Just(1), Just(32), Just(255), any::<u8>()], 0..80),
        ) {
            let all = [vec![kind], body].concat();
            let mut rest = &all[..];
            if let Ok(Some(_)) = Message::parse(&mut rest, LIMITS) {
                let mut shorter = &all[..all.len() - rest.len() - 1];
                let length = shorter.len();
                prop_assert_eq!(Message::parse(&mut shorter, LIMITS), Ok(None));
                prop_assert_eq!(shorter.len(), length);
            } else {
                prop_assert_eq!(rest.len(), all.len());
            }
        }
    }
}
