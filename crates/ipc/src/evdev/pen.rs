//! The pen's codes, beside [`AXIS_X`](super::AXIS_X) and [`AXIS_Y`](super::AXIS_Y).

pub const ABS_PRESSURE: u16 = 0x18;
pub const MAX_PRESSURE: i32 = 8191;
/// `ABS_TILT_X` and `ABS_TILT_Y`, in degrees.
pub const TILT_AXES: [u16; 2] = [0x1a, 0x1b];
pub const MAX_TILT: i32 = 90;

/// This is down while the pen's tip is near the tablet.
pub const BTN_TOOL_PEN: u16 = 0x140;
/// The same for its eraser.
pub const BTN_TOOL_RUBBER: u16 = 0x141;
/// `BTN_STYLUS` and `BTN_STYLUS2`, on the pen's side.
pub const BARREL_BUTTONS: [u16; 2] = [0x14b, 0x14c];
pub const KEYS: [u16; 5] =
    [super::BTN_TOUCH, BARREL_BUTTONS[0], BARREL_BUTTONS[1], BTN_TOOL_PEN, BTN_TOOL_RUBBER];
