//! The numbers of RFB, VNC's protocol, and the few messages that the console and the gateway both
//! write. They are from RFC 6143 and the community's extensions.

use virtgpud_screen::Rect;

pub const VERSION: &[u8; 12] = b"RFB 003.008\n";

/// Security types, and those that VeNCrypt chooses among in turn.
pub mod security {
    pub const NONE: u8 = 1;
    pub const VNC_AUTH: u8 = 2;
    pub const VENCRYPT: u8 = 19;
    pub const X509_NONE: u32 = 260;
    pub const X509_VNC: u32 = 261;
    pub const X509_PLAIN: u32 = 262;
}

/// The first byte of a viewer's message.
pub mod from_viewer {
    pub const SET_PIXEL_FORMAT: u8 = 0;
    pub const SET_ENCODINGS: u8 = 2;
    pub const UPDATE_REQUEST: u8 = 3;
    pub const KEY_EVENT: u8 = 4;
    pub const POINTER_EVENT: u8 = 5;
    pub const CUT_TEXT: u8 = 6;
    pub const CONTINUOUS_UPDATES: u8 = 150;
    /// A server's begins the same.
    pub const FENCE: u8 = 248;
    pub const SET_DESKTOP_SIZE: u8 = 251;
    /// One of the next two follows.
    pub const QEMU: u8 = 255;
    pub const QEMU_KEY_EVENT: u8 = 0;
    pub const QEMU_AUDIO: u8 = 1;
}

/// The numbers by which a viewer says what it understands.
pub mod encoding {
    pub const RAW: i32 = 0;
    pub const COPY_RECT: i32 = 1;
    pub const ZLIB: i32 = 6;
    pub const TIGHT: i32 = 7;
    pub const ZRLE: i32 = 16;
    pub const H264: i32 = 50;
    /// The first of ten levels each.
    pub const QUALITY_0: i32 = -32;
    pub const COMPRESSION_0: i32 = -256;
    pub const DESKTOP_SIZE: i32 = -223;
    pub const LAST_RECT: i32 = -224;
    pub const CURSOR: i32 = -239;
    pub const POINTER_MODE: i32 = -257;
    pub const SCANCODES: i32 = -258;
    pub const SOUND: i32 = -259;
    pub const LEDS: i32 = -261;
    pub const EXTENDED_DESKTOP_SIZE: i32 = -308;
    pub const FENCE: i32 = -312;
    pub const CONTINUOUS_UPDATES: i32 = -313;
    pub const ALPHA_CURSOR: i32 = -314;
    pub const EXTENDED_CLIPBOARD: i32 = 0xc0a1_e5ce_u32.cast_signed();
    /// Our own: the viewer has captured its pointer, and sends relative motion from here on.
    pub const RELATIVE_POINTER: i32 = i32::from_be_bytes(*b"VGPR");
}

/// The flag of a fence that the other side is to echo.
pub const FENCE_REQUEST: u32 = 1 << 31;

pub fn fence(flags: u32, payload: &[u8]) -> Vec<u8> {
    [&[from_viewer::FENCE, 0, 0, 0], &flags.to_be_bytes(), &[payload.len() as u8][..], payload]
        .concat()
}

pub fn rect_header(rect: Rect, encoding: i32) -> Vec<u8> {
    let sides = [rect.x, rect.y, rect.width, rect.height].map(|it| (it as u16).to_be_bytes());
    [sides.as_flattened(), &encoding.to_be_bytes()].concat()
}
