//! One person's pointer. What they hold is released when they leave.

use std::sync::Arc;

use virtgpud_control::requests::{Button, Direction};
use virtgpud_ipc::evdev::{AXIS_X, AXIS_Y, BUTTONS, WHEEL, WHEEL_SIDEWAYS};

use super::{Aim, Event, Input, Kind, Port, Report};
use crate::limits::KEY_GAP;

/// A set of pointer buttons, as the bits of RFB's button mask. Each direction of the wheel counts
/// as a button.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Buttons(pub u16);

/// One viewer's or script's pointer. Dropping it releases its buttons.
pub struct Pointer {
    input: Arc<Input>,
    buttons: Buttons,
    /// The device on which `buttons` are down.
    device: Arc<Port>,
    /// The pixel that was last pointed at.
    position: Option<(u32, u32)>,
}

impl Pointer {
    pub fn new(input: Arc<Input>) -> Self {
        Self {
            device: input.port(Kind::Tablet).clone(),
            input,
            buttons: Buttons::NONE,
            position: None,
        }
    }

    /// Points at a pixel of a head, with `buttons` down. If the guest has only a relative mouse,
    /// that moves by the distance from the last pixel.
    pub fn point(&mut self, head: usize, x: u32, y: u32, buttons: Buttons) {
        let (old_x, old_y) = self.position.replace((x, y)).unwrap_or((x, y));
        let tablet = self.input.port(Kind::Tablet).clone();
        if !tablet.is_listening() && self.input.is_listening(Kind::Mouse) {
            return self.slide(x as i32 - old_x as i32, y as i32 - old_y as i32, buttons);
        }
        self.input.aim(Aim { head, pixel: [x, y] });
        if buttons != Buttons::NONE {
            self.input.end_survey();
        }
        self.set_buttons(tablet, buttons);
    }

    /// Moves the relative mouse, with `buttons` down.
    pub fn slide(&mut self, dx: i32, dy: i32, buttons: Buttons) {
        let mouse = self.input.port(Kind::Mouse).clone();
        if (dx, dy) != (0, 0) {
            mouse.send(Report::motion(Event::Relative(AXIS_X, dx), Event::Relative(AXIS_Y, dy)));
        }
        self.set_buttons(mouse, buttons);
    }

    /// Makes `buttons` the ones that are down on `device`. Any that are down on another device are
    /// released there first.
    fn set_buttons(&mut self, device: Arc<Port>, buttons: Buttons) {
        if !Arc::ptr_eq(&device, &self.device) {
            self.set_buttons(self.device.clone(), Buttons::NONE);
            self.device = device;
        }
        let changed = std::mem::replace(&mut self.buttons, buttons).0 ^ buttons.0;
        Buttons(changed).send(buttons, &self.device);
    }
}

impl From<Button> for Buttons {
    fn from(button: Button) -> Self {
        match button {
            Button::Left => Self::LEFT,
            Button::Middle => Self::MIDDLE,
            Button::Right => Self::RIGHT,
            Button::Back => Self::BACK,
            Button::Forward => Self::FORWARD,
        }
    }
}

impl From<Direction> for Buttons {
    fn from(direction: Direction) -> Self {
        match direction {
            Direction::Up => Self::WHEEL_UP,
            Direction::Down => Self::WHEEL_DOWN,
            Direction::Left => Self::WHEEL_LEFT,
            Direction::Right => Self::WHEEL_RIGHT,
        }
    }
}

impl Buttons {
    pub const NONE: Self = Self(0);
    const LEFT: Self = Self(1 << 0);
    const MIDDLE: Self = Self(1 << 1);
    const RIGHT: Self = Self(1 << 2);
    const WHEEL_UP: Self = Self(1 << 3);
    const WHEEL_DOWN: Self = Self(1 << 4);
    const WHEEL_LEFT: Self = Self(1 << 5);
    const WHEEL_RIGHT: Self = Self(1 << 6);
    const BACK: Self = Self(1 << 7);
    const FORWARD: Self = Self(1 << 8);

    /// Tells `device` of these buttons: those that are in `down` are pressed, and the others released.
    pub(super) fn send(self, down: Self, device: &Port) {
        let [left, middle, right, back, forward] = BUTTONS;
        for button in (0..u16::BITS).map(|bit| Self(1 << bit)) {
            if self.0 & button.0 == 0 {
                continue;
            }
            let is_down = down.0 & button.0 != 0;
            let event = match button {
                Self::LEFT => Event::Key(left, is_down),
                Self::MIDDLE => Event::Key(middle, is_down),
                Self::RIGHT => Event::Key(right, is_down),
                Self::BACK => Event::Key(back, is_down),
                Self::FORWARD => Event::Key(forward, is_down),
                // The wheel turns by a notch at a press, and a release means nothing.
                Self::WHEEL_UP if is_down => Event::Relative(WHEEL, 1),
                Self::WHEEL_DOWN if is_down => Event::Relative(WHEEL, -1),
                Self::WHEEL_LEFT if is_down => Event::Relative(WHEEL_SIDEWAYS, -1),
                Self::WHEEL_RIGHT if is_down => Event::Relative(WHEEL_SIDEWAYS, 1),
                _ => continue,
            };
            device.send(Report { events: vec![event, Event::Sync], gap: KEY_GAP });
        }
    }
}

impl Drop for Pointer {
    fn drop(&mut self) {
        self.set_buttons(self.device.clone(), Buttons::NONE);
    }
}
