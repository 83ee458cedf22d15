//! What each kind of input device says of itself in its config space.

use virtgpud_ipc::evdev::{
    AXIS_X, AXIS_Y, BTN_TOUCH, BUTTONS, KEY_LAST, Kind, TABLET_MAX, WHEEL, WHEEL_SIDEWAYS, gamepad,
    pen, touchscreen,
};

use super::{EV_ABS, EV_KEY, EV_LED, EV_REL, EV_REP, LED_CAPSL, LED_NUML, LED_SCROLLL};

// What the config space's `select` can ask for.
const VIRTIO_INPUT_CFG_ID_NAME: u8 = 0x01;
const VIRTIO_INPUT_CFG_ID_DEVIDS: u8 = 0x03;
const VIRTIO_INPUT_CFG_PROP_BITS: u8 = 0x10;
const VIRTIO_INPUT_CFG_EV_BITS: u8 = 0x11;
const VIRTIO_INPUT_CFG_ABS_INFO: u8 = 0x12;

const BUS_VIRTUAL: u16 = 0x06;
const VENDOR_RED_HAT: u16 = 0x1af4;
/// The device moves a pointer. Desktops spread such a pen over all monitors, as they do our tablet.
const INPUT_PROP_POINTER: u16 = 0;
/// The device lies on a screen.
const INPUT_PROP_DIRECT: u16 = 1;

/// libinput refuses a pen whose tablet has no size. With this, ours is 33 cm wide.
const PEN_STEPS_PER_MILLIMETRE: i32 = 100;
const DEGREES_PER_RADIAN: i32 = 57;

/// An axis with absolute values.
struct Axis {
    code: u16,
    min: i32,
    max: i32,
    /// Steps for each millimetre or radian, or 0 if that is unknown.
    resolution: i32,
}

/// What a device of this `kind` answers to a query of its config space. Empty means "not supported".
pub fn describe(kind: Kind, select: u8, subsel: u16) -> Vec<u8> {
    match (select, subsel, kind) {
        // Under X11, GTK takes a device with absolute positions for a touchscreen, unless its name
        // has the word "pointer" or "mouse".
        (VIRTIO_INPUT_CFG_ID_NAME, 0, Kind::Tablet) => b"virtgpud tablet pointer".into(),
        (VIRTIO_INPUT_CFG_ID_NAME, 0, _) => format!("virtgpud {}", kind.name()).into_bytes(),
        (VIRTIO_INPUT_CFG_ID_DEVIDS, 0, _) => {
            let product = kind as u16 + 1;
            let version = 1;
            [BUS_VIRTUAL, VENDOR_RED_HAT, product, version].map(u16::to_le_bytes).concat()
        }
        (VIRTIO_INPUT_CFG_PROP_BITS, 0, Kind::Pen) => bitmap([INPUT_PROP_POINTER]),
        (VIRTIO_INPUT_CFG_PROP_BITS, 0, Kind::Touchscreen) => bitmap([INPUT_PROP_DIRECT]),
        (VIRTIO_INPUT_CFG_EV_BITS, event_type, _) => supported_codes(kind, event_type),
        (VIRTIO_INPUT_CFG_ABS_INFO, code, _) => {
            let Some(axis) = axes(kind).into_iter().find(|axis| axis.code == code) else {
                return Vec::new();
            };
            let (fuzz, flat) = (0, 0);
            [axis.min, axis.max, fuzz, flat, axis.resolution].map(i32::to_le_bytes).concat()
        }
        _ => Vec::new(),
    }
}

/// A bitmap of the codes that a device of this `kind` has for one type of event.
fn supported_codes(kind: Kind, event_type: u16) -> Vec<u8> {
    match (kind, event_type) {
        (_, EV_ABS) => bitmap(axes(kind).iter().map(|axis| axis.code)),
        (Kind::Keyboard, EV_KEY) => bitmap(1..=KEY_LAST),
        (Kind::Keyboard, EV_LED) => bitmap([LED_NUML, LED_CAPSL, LED_SCROLLL]),
        // Any answer that is not empty makes the guest repeat held keys.
        (Kind::Keyboard, EV_REP) => vec![0],
        (Kind::Tablet | Kind::Mouse, EV_KEY) => bitmap(BUTTONS),
        (Kind::Tablet, EV_REL) => bitmap([WHEEL, WHEEL_SIDEWAYS]),
        (Kind::Mouse, EV_REL) => bitmap([AXIS_X, AXIS_Y, WHEEL, WHEEL_SIDEWAYS]),
        (Kind::Pen, EV_KEY) => bitmap(pen::KEYS),
        (Kind::Touchscreen, EV_KEY) => bitmap([BTN_TOUCH]),
        (Kind::Gamepad, EV_KEY) => bitmap(gamepad::BUTTONS),
        _ => Vec::new(),
    }
}

fn axes(kind: Kind) -> Vec<Axis> {
    const POSITION: [u16; 2] = [AXIS_X, AXIS_Y];
    const END: i32 = TABLET_MAX as i32;
    // Each row has the codes of some axes, and their minimum, maximum and resolution.
    let rows: &[(&[u16], i32, i32, i32)] = match kind {
        Kind::Keyboard | Kind::Mouse => &[],
        Kind::Tablet => &[(&POSITION, 0, END, 0)],
        Kind::Pen => &[
            (&POSITION, 0, END, PEN_STEPS_PER_MILLIMETRE),
            (&[pen::ABS_PRESSURE], 0, pen::MAX_PRESSURE, 0),
            (&pen::TILT_AXES, -pen::MAX_TILT, pen::MAX_TILT, DEGREES_PER_RADIAN),
        ],
        Kind::Touchscreen => &[
            (&POSITION, 0, END, 0),
            (&touchscreen::POSITION_AXES, 0, END, 0),
            (&[touchscreen::ABS_MT_SLOT], 0, touchscreen::SLOTS - 1, 0),
            (&[touchscreen::ABS_MT_TRACKING_ID], 0, u16::MAX as i32, 0),
        ],
        Kind::Gamepad => &[
            (&gamepad::STICK_AXES, -gamepad::MAX_STICK, gamepad::MAX_STICK, 0),
            (&gamepad::TRIGGER_AXES, 0, gamepad::MAX_TRIGGER, 0),
            (&gamepad::HAT_AXES, -1, 1, 0),
        ],
    };
    let axes_of = |&(codes, min, max, resolution): &(&'static [u16], _, _, _)| {
        codes.iter().map(move |&code| Axis { code, min, max, resolution })
    };
    rows.iter().flat_map(axes_of).collect()
}

/// The shortest bitmap in which these bits are set.
fn bitmap(bits: impl IntoIterator<Item = u16>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for bit in bits.into_iter().map(usize::from) {
        bytes.resize(bytes.len().max(bit / 8 + 1), 0);
        bytes[bit / 8] |= 1 << (bit % 8);
    }
    bytes
}
