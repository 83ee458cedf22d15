//! One person's gamepad.

use std::ops::RangeInclusive;
use std::sync::Arc;

use virtgpud_ipc::evdev::gamepad::{
    BUTTONS, HAT_AXES, MAX_STICK, MAX_TRIGGER, STICK_AXES, TRIGGER_AXES,
};

use super::snapshots::Handle;
use super::{Event, Input};

// Indices of the buttons of the W3C's standard gamepad.
/// One for each of our [`BUTTONS`].
const PLAIN_BUTTONS: [usize; 11] = [0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 16];
const TRIGGERS: [usize; 2] = [6, 7];
/// Left and right, and up and down.
const DIRECTIONS: [[usize; 2]; 2] = [[14, 15], [12, 13]];

/// Dropping it centres the sticks, and releases the buttons.
pub struct Gamepad(Handle);

impl Gamepad {
    pub fn new(input: &Arc<Input>) -> Self {
        Self(Handle::new(input.gamepad.clone()))
    }

    /// The lists are those of the W3C's standard gamepad. What they lack is at rest.
    pub fn set(&mut self, buttons: &[f64], axes: &[f64]) {
        let is_down = |index| scale(buttons, index, 0..=1) == 1;
        let keys = BUTTONS.into_iter().zip(PLAIN_BUTTONS.map(is_down));
        let sticks = (0..).map(|index| scale(axes, index, -MAX_STICK..=MAX_STICK));
        let triggers = TRIGGERS.map(|index| scale(buttons, index, 0..=MAX_TRIGGER));
        let hat =
            DIRECTIONS.map(|[back, forth]| i32::from(is_down(forth)) - i32::from(is_down(back)));
        let axes = (STICK_AXES.into_iter().zip(sticks))
            .chain(TRIGGER_AXES.into_iter().zip(triggers))
            .chain(HAT_AXES.into_iter().zip(hat));
        let axes = axes.map(|(axis, value)| Event::Absolute(axis, value));
        self.0.set(axes.chain(keys.map(|(key, is_down)| Event::Key(key, is_down))).collect());
    }
}

/// One of `values` on a scale on which 1 is the end of `range`.
fn scale(values: &[f64], index: usize, range: RangeInclusive<i32>) -> i32 {
    let value = values.get(index).copied().unwrap_or_default();
    ((value * f64::from(*range.end())).round() as i32).clamp(*range.start(), *range.end())
}
