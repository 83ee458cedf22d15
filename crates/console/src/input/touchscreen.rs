//! One person's fingers on the touchscreen.

use std::sync::Arc;

use virtgpud_ipc::evdev::touchscreen::{
    ABS_MT_SLOT, ABS_MT_TRACKING_ID, NO_FINGER, POSITION_AXES, SLOTS,
};
use virtgpud_ipc::evdev::{AXIS_X, AXIS_Y, BTN_TOUCH};
use virtgpud_viewer::Finger;

use super::snapshots::Handle;
use super::{Event, Input};

/// Dropping it lifts the fingers.
pub struct Touchscreen {
    input: Arc<Input>,
    device: Handle,
}

impl Touchscreen {
    pub fn new(input: Arc<Input>) -> Self {
        Self { device: Handle::new(input.touchscreen.clone()), input }
    }

    /// `fingers` has what each slot holds.
    pub fn set(&mut self, fingers: &[Option<Finger>]) {
        let touch_in = |slot: i32| {
            let finger = (*fingers.get(slot as usize)?)?;
            Some((finger.id, self.input.axes_at(finger.spot)?))
        };
        let Some((_, [x, y])) = (0..SLOTS).find_map(touch_in) else { return self.device.let_go() };
        // Programs that know nothing of slots get the first finger.
        let mut snapshot = vec![
            Event::Absolute(AXIS_X, x),
            Event::Absolute(AXIS_Y, y),
            Event::Key(BTN_TOUCH, true),
        ];
        for slot in 0..SLOTS {
            let touch = touch_in(slot);
            let id = touch.map_or(NO_FINGER, |(id, _)| id.into());
            snapshot.push(Event::Absolute(ABS_MT_SLOT, slot));
            snapshot.push(Event::Absolute(ABS_MT_TRACKING_ID, id));
            let position = POSITION_AXES.into_iter().zip(touch.into_iter().flat_map(|(_, it)| it));
            snapshot.extend(position.map(|(axis, value)| Event::Absolute(axis, value)));
        }
        self.device.set(snapshot);
    }
}
