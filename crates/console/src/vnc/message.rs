//! What viewers send. Parsing does no I/O, and checks each size before waiting for that much.

use std::io::{self, Read};

use log::warn;
use virtgpud_rfb::from_viewer::*;
use virtgpud_screen::{Rect, Size};

use super::malformed;
use super::pixel::PixelFormat;
use super::sound::SoundFormat;
use crate::limits::{MAX_CLIPBOARD_BYTES, MAX_CLIPBOARD_TEXT_BYTES, MAX_ENCODINGS};

pub const CLIPBOARD_TEXT: u32 = 1;
pub const CLIPBOARD_CAPS: u32 = 1 << 24;
pub const CLIPBOARD_REQUEST: u32 = 1 << 25;
pub const CLIPBOARD_NOTIFY: u32 = 1 << 27;
pub const CLIPBOARD_PROVIDE: u32 = 1 << 28;
const MAX_FENCE_BYTES: usize = 64;

#[derive(Debug)]
pub enum Message {
    SetPixelFormat(PixelFormat),
    SetEncodings(Vec<i32>),
    RequestUpdate {
        incremental: bool,
        area: Rect,
    },
    /// `None` turns continuous updates off.
    Continuous(Option<Rect>),
    Fence {
        flags: u32,
        payload: Vec<u8>,
    },
    SetDesktopSize(Size),
    /// The scancode is 0 where the viewer sent none.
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
    Clipboard(String),
    /// The viewer has text, which it sends if asked.
    ClipboardOffer,
    /// The viewer asks for the guest's text.
    ClipboardRequest,
    /// How long a text it takes without having asked.
    UnaskedClipboardBytes(usize),
    SetSoundFormat(SoundFormat),
    EnableSound(bool),
    /// Something about the clipboard that needs no action.
    Nothing,
}

enum Fault {
    Incomplete,
    Malformed(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Malformed(error)
    }
}

impl Message {
    /// Takes one message off the front of `bytes`, if it has all arrived.
    pub fn parse(bytes: &mut &[u8]) -> io::Result<Option<Self>> {
        let mut reader = Reader(bytes);
        match reader.message() {
            Ok(message) => {
                *bytes = reader.0;
                Ok(Some(message))
            }
            Err(Fault::Incomplete) => Ok(None),
            Err(Fault::Malformed(error)) => Err(error),
        }
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn message(&mut self) -> Result<Message, Fault> {
        Ok(match self.u8()? {
            SET_PIXEL_FORMAT => {
                Message::SetPixelFormat(PixelFormat::parse(&self.skip(3)?.array()?)?)
            }
            SET_ENCODINGS => {
                let count =
                    within(self.skip(1)?.u16()?.into(), MAX_ENCODINGS, "list of encodings")?;
                Message::SetEncodings(
                    self.take(count * 4)?
                        .as_chunks()
                        .0
                        .iter()
                        .copied()
                        .map(i32::from_be_bytes)
                        .collect(),
                )
            }
            UPDATE_REQUEST => {
                Message::RequestUpdate { incremental: self.u8()? != 0, area: self.rect()? }
            }
            KEY_EVENT => {
                Message::Key { down: self.u8()? != 0, keysym: self.skip(2)?.u32()?, scancode: 0 }
            }
            POINTER_EVENT => {
                Message::Pointer { buttons: self.u8()?, x: self.u16()?, y: self.u16()? }
            }
            CUT_TEXT => {
                let length = self.skip(3)?.u32()?.cast_signed();
                let data = self.take(within(
                    length.unsigned_abs() as usize,
                    MAX_CLIPBOARD_BYTES,
                    "clipboard",
                )?)?;
                if length < 0 {
                    extended_clipboard(data)?
                } else {
                    Message::Clipboard(decode_text(data))
                }
            }
            CONTINUOUS_UPDATES => {
                let (is_enabled, area) = (self.u8()? != 0, self.rect()?);
                Message::Continuous(is_enabled.then_some(area))
            }
            FENCE => {
                let flags = self.skip(3)?.u32()?;
                let length = within(self.u8()?.into(), MAX_FENCE_BYTES, "fence")?;
                Message::Fence { flags, payload: self.take(length)?.to_vec() }
            }
            SET_DESKTOP_SIZE => {
                let size = Size::new(self.skip(1)?.u16()?.into(), self.u16()?.into());
                // A head is one screen, however the viewer's own are laid out.
                let screens = usize::from(self.u8()?);
                self.skip(1 + screens * 16)?;
                Message::SetDesktopSize(size)
            }
            QEMU => match self.u8()? {
                QEMU_KEY_EVENT => Message::Key {
                    down: self.u16()? != 0,
                    keysym: self.u32()?,
                    scancode: self.u32()?,
                },
                QEMU_AUDIO => match self.u16()? {
                    operation @ (0 | 1) => Message::EnableSound(operation == 0),
                    2 => Message::SetSoundFormat(SoundFormat::new(
                        self.u8()?,
                        self.u8()?,
                        self.u32()?,
                    )?),
                    kind => {
                        return Err(
                            malformed(format!("it sent the unknown audio message {kind}")).into()
                        );
                    }
                },
                kind => {
                    return Err(
                        malformed(format!("it sent the unknown QEMU message {kind}")).into()
                    );
                }
            },
            kind => {
                return Err(malformed(format!("it sent the unknown message type {kind}")).into());
            }
        })
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], Fault> {
        self.0.split_off(..length).ok_or(Fault::Incomplete)
    }

    fn skip(&mut self, length: usize) -> Result<&mut Self, Fault> {
        self.take(length)?;
        Ok(self)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        self.take(N)?.try_into().map_err(|_| Fault::Incomplete)
    }

    fn u8(&mut self) -> Result<u8, Fault> {
        self.array().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Result<u16, Fault> {
        self.array().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32, Fault> {
        self.array().map(u32::from_be_bytes)
    }

    fn rect(&mut self) -> Result<Rect, Fault> {
        Ok(Rect::new(
            self.u16()?.into(),
            self.u16()?.into(),
            self.u16()?.into(),
            self.u16()?.into(),
        ))
    }
}

fn within(size: usize, limit: usize, what: &str) -> io::Result<usize> {
    if size > limit {
        Err(malformed(format!("its {what} has a size of {size}, and the limit is {limit}")))
    } else {
        Ok(size)
    }
}

/// The protocol says Latin-1, but many viewers send UTF-8, which Latin-1 text hardly ever is.
fn decode_text(bytes: &[u8]) -> String {
    str::from_utf8(bytes)
        .map_or_else(|_| bytes.iter().copied().map(char::from).collect(), str::to_owned)
}

fn extended_clipboard(data: &[u8]) -> io::Result<Message> {
    let (flags, packed) =
        data.split_first_chunk().ok_or_else(|| malformed("its clipboard message has no flags"))?;
    match u32::from_be_bytes(*flags)
        & (CLIPBOARD_CAPS
            | CLIPBOARD_REQUEST
            | CLIPBOARD_NOTIFY
            | CLIPBOARD_PROVIDE
            | CLIPBOARD_TEXT)
    {
        flags if flags & CLIPBOARD_CAPS != 0 => {
            let size = packed.first_chunk().filter(|_| flags & CLIPBOARD_TEXT != 0);
            Ok(Message::UnaskedClipboardBytes(
                size.map_or(0, |&size| u32::from_be_bytes(size) as usize),
            ))
        }
        flags if flags == CLIPBOARD_REQUEST | CLIPBOARD_TEXT => Ok(Message::ClipboardRequest),
        flags if flags == CLIPBOARD_NOTIFY | CLIPBOARD_TEXT => Ok(Message::ClipboardOffer),
        // The viewer's clipboard no longer holds text.
        CLIPBOARD_NOTIFY => Ok(Message::Clipboard(String::new())),
        flags if flags == CLIPBOARD_PROVIDE | CLIPBOARD_TEXT => {
            let corrupt = |_| malformed("its clipboard data is corrupt");
            let (mut unpacked, mut length) = (flate2::read::ZlibDecoder::new(packed), [0; 4]);
            unpacked.read_exact(&mut length).map_err(corrupt)?;
            let length = u32::from_be_bytes(length) as usize;
            if length > MAX_CLIPBOARD_TEXT_BYTES {
                warn!("a viewer's clipboard is too long; use `virtgpud clipboard set`");
                return Ok(Message::Clipboard(String::new()));
            }
            let mut text = vec![0; length];
            unpacked.read_exact(&mut text).map_err(corrupt)?;
            Ok(Message::Clipboard(
                String::from_utf8_lossy(text.strip_suffix(&[0]).unwrap_or(&text)).into_owned(),
            ))
        }
        _ => Ok(Message::Nothing),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn parsing_consumes_whole_messages_or_nothing(
            kind in prop::sample::select(vec![0u8, 2, 3, 4, 5, 6, 150, 248, 251, 255]),
            rest in prop::collection::vec(prop_oneof![Just(0u8), Just(1), Just(32), Just(255), any::<u8>()], 0..80),
        ) {
            let all = [vec![kind], rest].concat();
            let mut left = &all[..];
            if let Ok(Some(_)) = Message::parse(&mut left) {
                let mut shorter = &all[..all.len() - left.len() - 1];
                let length = shorter.len();
                prop_assert!(matches!(Message::parse(&mut shorter), Ok(None)));
                prop_assert_eq!(shorter.len(), length);
            } else {
                prop_assert_eq!(left.len(), all.len());
            }
        }
    }
}
