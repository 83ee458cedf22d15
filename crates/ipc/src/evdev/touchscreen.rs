//! The touchscreen's codes, which are those of Linux's multi-touch protocol B.

/// How many fingers it tells apart. Each has a slot while it touches.
pub const SLOTS: i32 = 10;
/// Chooses the slot to which the following axes belong.
pub const ABS_MT_SLOT: u16 = 0x2f;
/// `ABS_MT_POSITION_X` and `ABS_MT_POSITION_Y`.
pub const POSITION_AXES: [u16; 2] = [0x35, 0x36];
/// A number that is new for each touch.
pub const ABS_MT_TRACKING_ID: u16 = 0x39;
/// The tracking id of an empty slot.
pub const NO_FINGER: i32 = -1;
