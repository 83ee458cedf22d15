//! The numbers by which a viewer says what it understands.
//!
//! An encoding is a way to send pixels. A pseudo-encoding stands for an extension or a preference.

pub const RAW: i32 = 0;
pub const COPY_RECT: i32 = 1;
pub const ZLIB: i32 = 6;
pub const TIGHT: i32 = 7;
pub const ZRLE: i32 = 16;
pub const H264: i32 = 50;

/// The lowest of ten consecutive levels of JPEG quality.
pub const QUALITY_0: i32 = -32;
/// The lowest of ten consecutive levels of compression.
pub const COMPRESSION_0: i32 = -256;
pub const DESKTOP_SIZE: i32 = -223;
pub const LAST_RECT: i32 = -224;
pub const CURSOR: i32 = -239;
/// QEMU Pointer Motion Change: the server chooses between absolute and relative motion.
pub const POINTER_MODE: i32 = -257;
/// QEMU Extended Key Event: a key comes with its scancode.
pub const SCANCODES: i32 = -258;
/// QEMU Audio.
pub const SOUND: i32 = -259;
/// QEMU LED State: the lights of the lock keys.
pub const LEDS: i32 = -261;
pub const EXTENDED_DESKTOP_SIZE: i32 = -308;
pub const FENCE: i32 = -312;
pub const CONTINUOUS_UPDATES: i32 = -313;
pub const ALPHA_CURSOR: i32 = -314;
pub const EXTENDED_CLIPBOARD: i32 = 0xc0a1_e5ce_u32.cast_signed();
/// Our own extension: the viewer has captured its pointer, and sends relative motion from here on.
pub const RELATIVE_POINTER: i32 = i32::from_be_bytes(*b"VGPR");
/// Our own extension: each update says which of the head's frames it shows.
pub const FRAME_SERIAL: i32 = i32::from_be_bytes(*b"VGFS");
/// Our own extension: an update's H.264 is drawn only in some of the screen's cells of 64x64 pixels.
pub const VIDEO_MASK: i32 = i32::from_be_bytes(*b"VGVM");
