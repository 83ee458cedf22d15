//! One person's pen.

use std::sync::Arc;

use virtgpud_ipc::evdev::pen::{
    ABS_PRESSURE, BARREL_BUTTONS, BTN_TOOL_PEN, BTN_TOOL_RUBBER, MAX_PRESSURE, MAX_TILT, TILT_AXES,
};
use virtgpud_ipc::evdev::{AXIS_X, AXIS_Y, BTN_TOUCH};
use virtgpud_viewer::PenPose;

use super::snapshots::{Handle, Snapshot};
use super::{Event, Input};

/// Dropping it takes the pen off the tablet.
pub struct Pen {
    input: Arc<Input>,
    device: Handle,
    /// The end of the pen that is near the tablet, as its key.
    tool: Option<u16>,
}

impl Pen {
    pub fn new(input: Arc<Input>) -> Self {
        Self { device: Handle::new(input.pen.clone()), input, tool: None }
    }

    /// `None` takes the pen away.
    pub fn set(&mut self, pose: Option<PenPose>) {
        let Some((pose, position)) = pose.zip(pose.and_then(|it| self.input.axes_at(it.spot)))
        else {
            self.tool = None;
            return self.device.let_go();
        };
        if self.tool.replace(tool_of(pose)) != Some(tool_of(pose)) {
            self.device.let_go();
            // libinput takes the pressure with which a pen comes near for that of a worn tip, and subtracts it.
            self.device.set(snapshot(PenPose { pressure: 0.0, ..pose }, position));
        }
        self.device.set(snapshot(pose, position));
    }
}

fn tool_of(pose: PenPose) -> u16 {
    if pose.is_eraser { BTN_TOOL_RUBBER } else { BTN_TOOL_PEN }
}

fn snapshot(pose: PenPose, [x, y]: [i32; 2]) -> Snapshot {
    let pressure = (pose.pressure.clamp(0.0, 1.0) * f64::from(MAX_PRESSURE)).ceil() as i32;
    let tilts = pose.tilt.map(|degrees| (degrees.round() as i32).clamp(-MAX_TILT, MAX_TILT));
    let axes = [(AXIS_X, x), (AXIS_Y, y), (ABS_PRESSURE, pressure)];
    let axes = axes.into_iter().chain(TILT_AXES.into_iter().zip(tilts));
    let keys = [
        (BTN_TOOL_PEN, !pose.is_eraser),
        (BTN_TOOL_RUBBER, pose.is_eraser),
        (BTN_TOUCH, pressure > 0),
    ];
    let keys = keys.into_iter().chain(BARREL_BUTTONS.into_iter().zip(pose.buttons));
    let axes = axes.map(|(axis, value)| Event::Absolute(axis, value));
    axes.chain(keys.map(|(key, is_down)| Event::Key(key, is_down))).collect()
}
