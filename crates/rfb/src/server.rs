//! The messages that a server sends, from ServerInit on.
//!
//! An update can take many megabytes, so neither side handles one whole. A server writes
//! [`Message::UpdateHeader`] and then each rectangle. A client parses a [`Header`], and reads what
//! follows it as a stream.

use virtgpud_screen::{CURSOR_SIZE, CursorShape, Rect, Size};

use crate::clipboard::{self, flag};
use crate::reader::{self, Stop};
use crate::writer::Writer;
use crate::{ParseError, PixelFormat, encoding, fence};

/// The message types, which are a message's first byte.
mod kind {
    pub const FRAMEBUFFER_UPDATE: u8 = 0;
    pub const SET_COLOUR_MAP_ENTRIES: u8 = 1;
    pub const BELL: u8 = 2;
    pub const CUT_TEXT: u8 = 3;
    pub const END_OF_CONTINUOUS_UPDATES: u8 = 150;
    pub const QEMU: u8 = 255;

    /// The second byte of a QEMU message.
    pub const QEMU_AUDIO: u8 = 1;
}

// The operations of a QEMU audio message.
const AUDIO_END: u16 = 0;
const AUDIO_BEGIN: u16 = 1;
const AUDIO_DATA: u16 = 2;

/// One message of a server.
#[derive(Clone, Copy)]
pub enum Message<'a> {
    /// ServerInit, which ends the handshake. It announces [`PixelFormat::NATIVE`].
    Init {
        size: Size,
        name: &'a str,
    },
    /// The start of an update, which this many rectangles follow.
    UpdateHeader {
        rectangles: u16,
    },
    /// The colour map for a viewer whose format has no true colour.
    ColourMap(PixelFormat),
    /// Announces the Extended Clipboard: the server takes text, and only when it has asked for it.
    ClipboardCaps,
    /// Asks for the text that the viewer has offered.
    ClipboardRequest,
    /// The server has text, which it sends if asked.
    ClipboardOffer,
    /// A text for a viewer with the Extended Clipboard.
    Clipboard(&'a str),
    /// A text for a viewer without it. Characters that Latin-1 lacks become question marks.
    Latin1Clipboard(&'a str),
    /// Confirms that continuous updates are off. The first one announces the extension.
    EndOfContinuousUpdates,
    Fence {
        flags: u32,
        payload: &'a [u8],
    },
    SoundBegin,
    /// Samples in the viewer's [`SoundFormat`](crate::SoundFormat).
    Sound(&'a [u8]),
    SoundEnd,
}

impl Message<'_> {
    pub fn encode(self) -> Vec<u8> {
        let audio = |operation| Writer::message(kind::QEMU).u8(kind::QEMU_AUDIO).u16(operation);
        let extended_clipboard =
            |action, data| clipboard::encode_extended(kind::CUT_TEXT, action, data);
        match self {
            Self::Init { size, name } => Writer::default()
                .size(size)
                .bytes(&PixelFormat::NATIVE.to_bytes())
                .bytes_with_length(name.as_bytes())
                .finish(),
            Self::UpdateHeader { rectangles } => {
                Writer::message(kind::FRAMEBUFFER_UPDATE).padding(1).u16(rectangles).finish()
            }
            Self::ColourMap(format) => {
                let first_entry = 0;
                let header = Writer::message(kind::SET_COLOUR_MAP_ENTRIES)
                    .padding(1)
                    .u16(first_entry)
                    .u16(PixelFormat::COLOUR_MAP_ENTRIES);
                format.colour_map().fold(header, Writer::u16).finish()
            }
            Self::ClipboardCaps => clipboard::encode_caps(kind::CUT_TEXT, 0),
            Self::ClipboardRequest => extended_clipboard(flag::REQUEST, &[]),
            Self::ClipboardOffer => extended_clipboard(flag::NOTIFY, &[]),
            Self::Clipboard(text) => extended_clipboard(flag::PROVIDE, &clipboard::deflate(text)),
            Self::Latin1Clipboard(text) => clipboard::encode_plain(kind::CUT_TEXT, text),
            Self::EndOfContinuousUpdates => vec![kind::END_OF_CONTINUOUS_UPDATES],
            Self::Fence { flags, payload } => fence::encode(flags, payload),
            Self::SoundBegin => audio(AUDIO_BEGIN).finish(),
            Self::Sound(samples) => audio(AUDIO_DATA).bytes_with_length(samples).finish(),
            Self::SoundEnd => audio(AUDIO_END).finish(),
        }
    }
}

/// Why a viewer is told the size of the screen, in an ExtendedDesktopSize rectangle.
#[derive(Clone, Copy)]
pub enum SizeNews {
    /// The size is simply stated, or the server has changed it by itself.
    Current,
    /// The size has changed at the request of another viewer, or of a script.
    ByAnother,
    /// This viewer has asked for a size, and may not.
    Prohibited,
    /// This viewer has asked for a size that no mode can have.
    Invalid,
    /// This viewer's request has been passed to the guest, which may or may not resize.
    Forwarded,
}

impl SizeNews {
    /// The reason and the status, which the rectangle holds in place of its position.
    fn codes(self) -> (u32, u32) {
        const BY_SERVER: u32 = 0;
        const BY_THIS_CLIENT: u32 = 1;
        const BY_OTHER_CLIENT: u32 = 2;
        const NO_ERROR: u32 = 0;
        const PROHIBITED: u32 = 1;
        const INVALID_LAYOUT: u32 = 3;
        const FORWARDED: u32 = 4;
        match self {
            Self::Current => (BY_SERVER, NO_ERROR),
            Self::ByAnother => (BY_OTHER_CLIENT, NO_ERROR),
            Self::Prohibited => (BY_THIS_CLIENT, PROHIBITED),
            Self::Invalid => (BY_THIS_CLIENT, INVALID_LAYOUT),
            Self::Forwarded => (BY_THIS_CLIENT, FORWARDED),
        }
    }
}

/// A rectangle of an update that holds none of the screen's pixels. An encoder writes the others
/// itself, each after a [`rect_header`].
#[derive(Clone, Copy)]
pub enum Rectangle<'a> {
    /// Has the viewer copy what it shows at `from_y`, in the same columns, to `to`.
    Scroll {
        to: Rect,
        from_y: u32,
    },
    /// Ends an update that has fewer rectangles than its header said.
    Last,
    DesktopSize(Size),
    ExtendedDesktopSize(Size, SizeNews),
    /// A cursor with a one-bit mask. `None` hides the cursor.
    Cursor(Option<&'a CursorShape>, PixelFormat),
    /// A cursor with alpha. `None` hides the cursor.
    AlphaCursor(Option<&'a CursorShape>),
    /// The lights of the lock keys.
    Leds {
        scroll: bool,
        num: bool,
        caps: bool,
    },
    /// Tells the viewer which kind of pointer motion to send, on a screen of this size.
    PointerMode {
        is_relative: bool,
        size: Size,
    },
    /// The serial number of the frame that the update shows, in eight bytes.
    FrameSerial(u64),
    /// One bit for each cell that a video touches, row by row and from each byte's lowest bit.
    VideoMask(Rect, &'a [bool]),
    /// Tells the viewer that the server has the extension with this pseudo-encoding.
    Acknowledge(i32),
}

impl Rectangle<'_> {
    pub fn encode(self) -> Vec<u8> {
        let header = |rect, encoding| Writer::default().rect(rect).i32(encoding);
        let nowhere = Rect::default();
        match self {
            Self::Scroll { to, from_y } => {
                header(to, encoding::COPY_RECT).u16(to.x as u16).u16(from_y as u16).finish()
            }
            Self::Last => rect_header(nowhere, encoding::LAST_RECT),
            Self::DesktopSize(size) => rect_header(size.rect(), encoding::DESKTOP_SIZE),
            Self::ExtendedDesktopSize(size, news) => {
                let (reason, status) = news.codes();
                let rect = Rect { x: reason, y: status, ..size.rect() };
                let screens = 1;
                let start = header(rect, encoding::EXTENDED_DESKTOP_SIZE).u8(screens).padding(3);
                start.only_screen(size).finish()
            }
            Self::Cursor(shape, format) => {
                let (area, pixels) = cursor_picture(shape);
                masked_cursor(area, pixels, format)
            }
            Self::AlphaCursor(shape) => {
                let (area, pixels) = cursor_picture(shape);
                let rgba = pixels.iter().flat_map(|argb| argb.rotate_left(8).to_be_bytes());
                alpha_cursor(area, &rgba.collect::<Vec<_>>())
            }
            Self::Leds { scroll, num, caps } => {
                let state = u8::from(scroll) | (u8::from(num) << 1) | (u8::from(caps) << 2);
                header(nowhere, encoding::LEDS).u8(state).finish()
            }
            Self::PointerMode { is_relative, size } => {
                let is_absolute = !is_relative;
                rect_header(Rect { x: is_absolute.into(), ..size.rect() }, encoding::POINTER_MODE)
            }
            Self::FrameSerial(serial) => {
                [&rect_header(nowhere, encoding::FRAME_SERIAL)[..], &serial.to_be_bytes()].concat()
            }
            Self::VideoMask(video, cells) => {
                let pack = |cells: &[bool]| {
                    cells.iter().rfold(0, |byte, &cell| byte << 1 | u8::from(cell))
                };
                [rect_header(video, encoding::VIDEO_MASK), cells.chunks(8).map(pack).collect()]
                    .concat()
            }
            Self::Acknowledge(encoding) => rect_header(nowhere, encoding),
        }
    }
}

/// Encodes the header that starts each rectangle of an update.
pub fn rect_header(rect: Rect, encoding: i32) -> Vec<u8> {
    Writer::default().rect(rect).i32(encoding).finish()
}

/// Encodes a cursor from premultiplied RGBA bytes. The position of `area` is the hotspot.
pub fn alpha_cursor(area: Rect, rgba: &[u8]) -> Vec<u8> {
    let header = Writer::default().rect(area).i32(encoding::ALPHA_CURSOR);
    header.i32(encoding::RAW).bytes(rgba).finish()
}

/// The rectangle and the pixels of a cursor.
fn cursor_picture(shape: Option<&CursorShape>) -> (Rect, &[u32]) {
    match shape {
        Some(shape) => {
            (Rect { x: shape.hot_x, y: shape.hot_y, ..CURSOR_SIZE.rect() }, &shape.pixels)
        }
        // One clear pixel, since libvncclient ignores a cursor without any.
        None => (Rect::new(0, 0, 1, 1), &[0]),
    }
}

fn masked_cursor(area: Rect, pixels: &[u32], format: PixelFormat) -> Vec<u8> {
    let mut bytes = rect_header(area, encoding::CURSOR);
    let mut colours: Vec<u32> = pixels.iter().copied().map(unpremultiply).collect();
    format.translate(&mut colours);
    format.packing().put(&colours, &mut bytes);
    // The mask has the top bit of each pixel's alpha.
    for eight in pixels.chunks(8) {
        bytes.push(eight.iter().fold(0, |mask, pixel| (mask << 1) | (pixel >> 31) as u8));
    }
    bytes
}

fn unpremultiply(pixel: u32) -> u32 {
    let alpha = (pixel >> 24).max(1);
    let channel = |shift: u32| (((pixel >> shift) & 255) * 255 / alpha).min(255) << shift;
    channel(16) | channel(8) | channel(0)
}

/// The fixed start of a server's message. These are the only messages that a client gets if it
/// wants true colour and lists no extension that has messages of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// So many rectangles follow, each of which starts with a [`RectHeader`].
    Update {
        rectangles: u16,
    },
    Bell,
    /// So many bytes of text follow.
    CutText {
        length: u32,
    },
}

impl Header {
    /// Takes a header off the front of `bytes`, if it has all arrived. None is longer than 8 bytes.
    pub fn parse(bytes: &mut &[u8]) -> Result<Option<Self>, ParseError> {
        reader::parse(bytes, |reader| match reader.u8()? {
            kind::FRAMEBUFFER_UPDATE => {
                reader.skip(1)?;
                Ok(Self::Update { rectangles: reader.u16()? })
            }
            kind::BELL => Ok(Self::Bell),
            kind::CUT_TEXT => {
                reader.skip(3)?;
                Ok(Self::CutText { length: reader.u32()? })
            }
            unknown => Err(Stop::Malformed(ParseError::UnknownMessage(unknown))),
        })
    }
}

/// The start of a rectangle in an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RectHeader {
    pub area: Rect,
    pub encoding: i32,
}

impl From<[u8; 12]> for RectHeader {
    fn from([sides @ .., a, b, c, d]: [u8; 12]) -> Self {
        let side = |index: usize| u16::from_be_bytes(sides.as_chunks().0[index]).into();
        Self {
            area: Rect::new(side(0), side(1), side(2), side(3)),
            encoding: i32::from_be_bytes([a, b, c, d]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_parsed_as_they_were_encoded() {
        let parse = |mut bytes: &[u8]| Header::parse(&mut bytes);
        let update = Message::UpdateHeader { rectangles: 300 }.encode();
        assert_eq!(parse(&update), Ok(Some(Header::Update { rectangles: 300 })));
        assert_eq!(parse(&update[..3]), Ok(None));
        let text = Message::Latin1Clipboard("é€").encode();
        assert_eq!(parse(&text), Ok(Some(Header::CutText { length: 2 })));
        assert_eq!(text[8..], [0xe9, b'?']);
        assert_eq!(parse(&[9]), Err(ParseError::UnknownMessage(9)));

        let area = Rect::new(1, 2, 300, 400);
        let bytes: [u8; 12] = rect_header(area, encoding::CURSOR).try_into().unwrap();
        assert_eq!(RectHeader::from(bytes), RectHeader { area, encoding: encoding::CURSOR });
    }

    #[test]
    fn a_refused_resize_names_the_present_size_and_its_one_screen() {
        let bytes = Rectangle::ExtendedDesktopSize(Size::new(5, 6), SizeNews::Invalid).encode();
        assert_eq!(bytes[..16], [0, 1, 0, 3, 0, 5, 0, 6, 255, 255, 254, 204, 1, 0, 0, 0]);
        assert_eq!(bytes[16..], [0, 0, 0, 1, 0, 0, 0, 0, 0, 5, 0, 6, 0, 0, 0, 0]);
    }

    #[test]
    fn a_hidden_cursor_is_one_clear_pixel() {
        let bytes = Rectangle::Cursor(None, PixelFormat::NATIVE).encode();
        assert_eq!(bytes, [0, 0, 0, 0, 0, 1, 0, 1, 255, 255, 255, 17, 0, 0, 0, 0, 0]);
    }
}
