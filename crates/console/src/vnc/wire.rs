//! What we send, apart from pixels.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use virtgpud_ipc::evdev::Leds;
use virtgpud_rfb::clipboard_flag::{
    CAPS as CLIPBOARD_CAPS, NOTIFY as CLIPBOARD_NOTIFY, PROVIDE as CLIPBOARD_PROVIDE,
    REQUEST as CLIPBOARD_REQUEST, TEXT as CLIPBOARD_TEXT,
};
use virtgpud_rfb::encoding::{
    ALPHA_CURSOR, COPY_RECT, CURSOR, EXTENDED_DESKTOP_SIZE, LEDS, POINTER_MODE, RAW,
};
use virtgpud_rfb::{PixelFormat, rect_header};
use virtgpud_screen::{CURSOR_SIZE, CursorShape, Rect, Size};

/// BlockBefore and BlockAfter, which hold by themselves because we act on messages in order.
pub const FENCE_BLOCKING: u32 = 0b11;
pub const END_OF_CONTINUOUS_UPDATES: [u8; 1] = [150];
pub const SOUND_BEGIN: [u8; 4] = [255, 1, 0, 1];
pub const SOUND_END: [u8; 4] = [255, 1, 0, 0];

/// Why a viewer is told the size of the screen.
#[derive(Clone, Copy)]
pub enum SizeNews {
    Current,
    /// It has changed at the request of another viewer, or of a script.
    ByAnother,
    Prohibited,
    Invalid,
    /// The guest has been asked, and may follow.
    Forwarded,
}

fn words(values: impl IntoIterator<Item = u32>) -> impl Iterator<Item = u8> {
    values.into_iter().flat_map(|value| (value as u16).to_be_bytes())
}

pub fn server_init(size: Size, name: &str) -> Vec<u8> {
    let name = (name.len() as u32).to_be_bytes().into_iter().chain(name.bytes());
    words([size.width, size.height]).chain(PixelFormat::NATIVE.to_bytes()).chain(name).collect()
}

pub fn update_header(rects: usize) -> Vec<u8> {
    words([0, rects as u32]).collect()
}

pub fn copy_rect(to: Rect, from_y: u32) -> Vec<u8> {
    rect_header(to, COPY_RECT).into_iter().chain(words([to.x, from_y])).collect()
}

pub fn colour_map(format: PixelFormat) -> Vec<u8> {
    [1, 0]
        .into_iter()
        .chain(words([0, 256]))
        .chain(format.colour_map().flat_map(u16::to_be_bytes))
        .collect()
}

/// We take text, and only when we ask for it.
pub fn clipboard_caps() -> Vec<u8> {
    let actions = CLIPBOARD_CAPS | CLIPBOARD_REQUEST | CLIPBOARD_NOTIFY | CLIPBOARD_PROVIDE;
    extended_clipboard(actions, &[0; 4])
}

pub fn clipboard_request() -> Vec<u8> {
    extended_clipboard(CLIPBOARD_REQUEST, &[])
}

pub fn clipboard_notice() -> Vec<u8> {
    extended_clipboard(CLIPBOARD_NOTIFY, &[])
}

pub fn clipboard_text(text: &str) -> Vec<u8> {
    let text = text.replace('\n', "\r\n") + "\0";
    let mut packer = ZlibEncoder::new(Vec::new(), Compression::fast());
    let plain = [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    let packed = packer.write_all(&plain).and_then(|()| packer.finish());
    extended_clipboard(CLIPBOARD_PROVIDE, &packed.expect("writing to memory does not fail"))
}

fn extended_clipboard(action: u32, data: &[u8]) -> Vec<u8> {
    let header = [3 << 24, (4 + data.len() as u32).wrapping_neg(), action | CLIPBOARD_TEXT];
    [header.map(u32::to_be_bytes).as_flattened(), data].concat()
}

/// For a viewer without the extended clipboard.
pub fn latin_1_text(text: &str) -> Vec<u8> {
    let text: Vec<_> =
        text.chars().map(|character| u8::try_from(character).unwrap_or(b'?')).collect();
    [&[3, 0, 0, 0], &(text.len() as u32).to_be_bytes(), &text[..]].concat()
}

pub fn sound(data: &[u8]) -> Vec<u8> {
    [&[255, 1, 0, 2], &(data.len() as u32).to_be_bytes(), data].concat()
}

pub fn extended_desktop_size(size: Size, news: SizeNews) -> Vec<u8> {
    let (reason, status) = match news {
        SizeNews::Current => (0, 0),
        SizeNews::ByAnother => (2, 0),
        SizeNews::Prohibited => (1, 1),
        SizeNews::Invalid => (1, 3),
        SizeNews::Forwarded => (1, 4),
    };
    let mut rect =
        rect_header(Rect::new(reason, status, size.width, size.height), EXTENDED_DESKTOP_SIZE);
    // One screen, with id 1 and no flags.
    rect.extend([1, 0, 0, 0].into_iter().chain(words([0, 1, 0, 0, size.width, size.height, 0, 0])));
    rect
}

pub fn leds(leds: Leds) -> Vec<u8> {
    let state = u8::from(leds.scroll) | u8::from(leds.num) << 1 | u8::from(leds.caps) << 2;
    [rect_header(Rect::default(), LEDS), vec![state]].concat()
}

pub fn pointer_mode(is_relative: bool, size: Size) -> Vec<u8> {
    rect_header(Rect { x: (!is_relative).into(), ..size.rect() }, POINTER_MODE)
}

/// `None` hides the cursor, as one clear pixel: libvncclient ignores a cursor without any.
pub fn cursor(shape: Option<&CursorShape>, with_alpha: bool, format: PixelFormat) -> Vec<u8> {
    let area = shape.map_or(Rect::new(0, 0, 1, 1), |shape| Rect {
        x: shape.hot_x,
        y: shape.hot_y,
        ..CURSOR_SIZE.rect()
    });
    let pixels = shape.map_or(&[0][..], |shape| &shape.pixels);
    if with_alpha {
        let mut rect = rect_header(area, ALPHA_CURSOR);
        rect.extend(RAW.to_be_bytes());
        rect.extend(pixels.iter().flat_map(|pixel| pixel.rotate_left(8).to_be_bytes()));
        return rect;
    }
    let mut rect = rect_header(area, CURSOR);
    let mut colours: Vec<u32> = pixels.iter().copied().map(unpremultiply).collect();
    format.translate(&mut colours);
    format.packing().put(&colours, &mut rect);
    rect.extend(
        pixels
            .chunks(8)
            .map(|eight| eight.iter().fold(0, |mask, pixel| mask << 1 | (pixel >> 31) as u8)),
    );
    rect
}

fn unpremultiply(pixel: u32) -> u32 {
    let alpha = (pixel >> 24).max(1);
    [16, 8, 0].iter().map(|shift| ((pixel >> shift & 255) * 255 / alpha).min(255) << shift).sum()
}
