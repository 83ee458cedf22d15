//! The gamepad's codes. They are those of Linux's driver for the Xbox controller, which games expect.

/// A, B, X, Y; the left and the right shoulder; Select and Start; the left and the right stick; and Mode.
pub const BUTTONS: [u16; 11] =
    [0x130, 0x131, 0x133, 0x134, 0x136, 0x137, 0x13a, 0x13b, 0x13d, 0x13e, 0x13c];
/// `ABS_X`, `ABS_Y`, `ABS_RX` and `ABS_RY`. Right and down are positive.
pub const STICK_AXES: [u16; 4] = [0x00, 0x01, 0x03, 0x04];
pub const MAX_STICK: i32 = 32767;
/// `ABS_Z` and `ABS_RZ`: the left and the right trigger.
pub const TRIGGER_AXES: [u16; 2] = [0x02, 0x05];
pub const MAX_TRIGGER: i32 = 255;
/// `ABS_HAT0X` and `ABS_HAT0Y`: the directional pad, from -1 to 1.
pub const HAT_AXES: [u16; 2] = [0x10, 0x11];
