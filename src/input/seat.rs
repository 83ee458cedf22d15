//! One person's keyboard and pointer. What they hold is released when they leave.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use xkeysym::Keysym;

use super::keys::{self, KEY_ESC, KEY_LEFTSHIFT, KEY_RIGHTALT, KEY_RIGHTSHIFT, MODIFIERS};
use super::layout::Stroke;
use super::virtio::{AXIS_X, AXIS_Y, BUTTONS, TABLET_MAX, WHEEL, WHEEL_SIDEWAYS};
use super::{Event, Input, Port, Report};
use crate::limits::{KEY_GAP, MAX_HEADS};

/// As RFB has them: left, middle, right, the wheel up, down, left and right, and back.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Buttons(pub u8);

pub struct Seat {
    input: Arc<Input>,
    /// The keys that are down, each with the keysym that pressed it, if one did.
    keys: HashMap<u16, Option<Keysym>>,
    buttons: Buttons,
    /// The device on which `buttons` are down.
    pointer: Arc<Port>,
    position: Option<(u32, u32)>,
}

impl Seat {
    pub fn new(input: Arc<Input>) -> Self {
        Self {
            pointer: input.tablet.clone(),
            input,
            keys: HashMap::new(),
            buttons: Buttons(0),
            position: None,
        }
    }

    pub fn holds_any(&self, keys: &[u16]) -> bool {
        keys.iter().any(|key| self.keys.contains_key(key))
    }

    /// A viewer's repeats of a held key go nowhere, since the guest repeats it by itself.
    pub fn key(&mut self, key: u16, down: bool) {
        if down {
            self.input.escapes.fetch_add((key == KEY_ESC).into(), SeqCst);
            self.keys.insert(key, None);
        } else if self.keys.remove(&key).is_none() {
            return;
        }
        self.input.keyboard.send(Report::keys([(key, down)]));
    }

    /// For viewers that say which character they mean rather than which key.
    pub fn keysym(&mut self, keysym: Keysym, down: bool) {
        if let Some(key) = keys::from_keysym(keysym) {
            return self.key(key, down);
        }
        let strokes = self.input.layout.keysym_strokes(keysym).unwrap_or_default();
        if !down {
            // Shift may have changed since the press, and with it the keysym.
            let pressed =
                self.keys.iter().find(|(_, by)| **by == Some(keysym)).map(|(&key, _)| key);
            return pressed
                .or(strokes.last().map(|stroke| stroke.key))
                .into_iter()
                .for_each(|key| self.key(key, false));
        }
        for &stroke in &strokes {
            let changes = self.modifier_changes(stroke);
            if changes.is_empty() && strokes.len() == 1 {
                self.key(stroke.key, true);
                self.keys.insert(stroke.key, Some(keysym));
            } else {
                // Held down, the key would repeat as another character once the modifiers are back.
                let tap = [(stroke.key, true), (stroke.key, false)];
                let undo = changes.iter().map(|&(key, down)| (key, !down));
                self.input
                    .keyboard
                    .send(Report::keys(changes.iter().copied().chain(tap).chain(undo)));
            }
        }
    }

    /// The presses and releases that turn the held modifiers into those that `stroke` needs.
    fn modifier_changes(&self, stroke: Stroke) -> Vec<(u16, bool)> {
        let shifts = [KEY_LEFTSHIFT, KEY_RIGHTSHIFT];
        let is_command = |key: &u16| {
            !shifts.contains(key) && *key != KEY_RIGHTALT && self.keys.contains_key(key)
        };
        let is_shortcut = MODIFIERS.iter().any(is_command);
        let shift = stroke.needs_shift(self.input.leds.borrow().caps);
        let mut changes = Vec::new();
        for (is_needed, keys) in [(shift, &shifts[..]), (stroke.altgr, &[KEY_RIGHTALT])] {
            if is_needed && !self.holds_any(keys) {
                changes.push((keys[0], true));
            } else if !is_needed && !is_shortcut {
                changes.extend(
                    keys.iter().filter(|key| self.keys.contains_key(key)).map(|&key| (key, false)),
                );
            }
        }
        changes
    }

    /// Points at a pixel of a head. With only a mouse, the pointer moves by as much as this did.
    pub fn point(&mut self, head: usize, x: u32, y: u32, buttons: Buttons) {
        let (old_x, old_y) = self.position.replace((x, y)).unwrap_or((x, y));
        let tablet = self.input.tablet.clone();
        if !tablet.is_listening() && self.input.mouse.is_listening() {
            return self.slide(x as i32 - old_x as i32, y as i32 - old_y as i32, buttons);
        }
        // Guests stretch a tablet over their whole desktop, and lay heads out from left to right.
        let sizes: [_; MAX_HEADS] = self.input.hub.sizes().map(Option::unwrap_or_default);
        let left: u32 = sizes[..head].iter().map(|size| size.width).sum();
        let (width, height) = sizes
            .iter()
            .fold((0, 0), |(width, height), size| (width + size.width, size.height.max(height)));
        if !sizes[head].rect().is_empty() {
            // Aim at the middle of the pixel, so that however the guest rounds it gets this one.
            let scale = |at: u32, extent: u32| {
                ((f64::from(at) + 0.5) * f64::from(TABLET_MAX + 1) / f64::from(extent)) as i32
            };
            let (x, y) = (left + x.min(sizes[head].width - 1), y.min(sizes[head].height - 1));
            tablet.send(Report::motion(
                Event::Absolute(AXIS_X, scale(x, width)),
                Event::Absolute(AXIS_Y, scale(y, height)),
            ));
        }
        self.press(tablet, buttons);
    }

    /// Moves the relative mouse.
    pub fn slide(&mut self, dx: i32, dy: i32, buttons: Buttons) {
        let mouse = self.input.mouse.clone();
        if (dx, dy) != (0, 0) {
            mouse.send(Report::motion(Event::Relative(AXIS_X, dx), Event::Relative(AXIS_Y, dy)));
        }
        self.press(mouse, buttons);
    }

    fn press(&mut self, pointer: Arc<Port>, buttons: Buttons) {
        if !Arc::ptr_eq(&pointer, &self.pointer) {
            self.press(self.pointer.clone(), Buttons(0));
            self.pointer = pointer;
        }
        let changed = std::mem::replace(&mut self.buttons, buttons).0 ^ buttons.0;
        for bit in (0..8).filter(|bit| changed >> bit & 1 != 0) {
            let down = buttons.0 >> bit & 1 != 0;
            let event = match bit {
                0..=2 => Event::Key(BUTTONS[bit], down),
                7 => Event::Key(BUTTONS[3], down),
                _ if !down => continue,
                3 => Event::Relative(WHEEL, 1),
                4 => Event::Relative(WHEEL, -1),
                5 => Event::Relative(WHEEL_SIDEWAYS, -1),
                _ => Event::Relative(WHEEL_SIDEWAYS, 1),
            };
            self.pointer.send(Report { events: vec![event, Event::Sync], gap: KEY_GAP });
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.input.keyboard.send(Report::keys(self.keys.keys().map(|&key| (key, false))));
        self.press(self.pointer.clone(), Buttons(0));
    }
}
