//! One person's keyboard. What they hold is released when they leave.

use std::collections::HashMap;
use std::sync::Arc;

use kbvm::{Keysym, syms};
use virtgpud_ipc::evdev::{KEY_ESC, KEY_LEFTCTRL, KEY_LEFTSHIFT, KEY_RIGHTALT, KEY_RIGHTSHIFT};

use super::keys::{self, COMMAND_KEYS};
use super::layout::Stroke;
use super::{Input, Kind, Port, Report, Sink};

const SHIFTS: [u16; 2] = [KEY_LEFTSHIFT, KEY_RIGHTSHIFT];

/// One viewer's or script's keyboard. Dropping it releases its keys.
pub struct Keyboard {
    input: Arc<Input>,
    /// The device on which `held` are down.
    port: Arc<Port>,
    /// The keys that are down, each with the keysym that pressed it, if one did.
    held: HashMap<u16, Option<Keysym>>,
    /// Whether Escape is down and has stopped a text. The guest must not hear of that press.
    is_stopping: bool,
}

impl Keyboard {
    pub fn new(input: Arc<Input>) -> Self {
        Self {
            port: input.port(Kind::Keyboard).clone(),
            input,
            held: HashMap::new(),
            is_stopping: false,
        }
    }

    /// Switches to the keyboard that the guest reads now, and returns its port. Keys that were held
    /// on another are released there.
    pub(super) fn follow_guest(&mut self) -> Arc<Port> {
        let port = self.input.port(Kind::Keyboard).clone();
        if !Arc::ptr_eq(&port, &self.port) {
            self.release_all();
            self.port = port.clone();
        }
        port
    }

    fn release_all(&mut self) {
        self.port.send(Report::keys(self.held.drain().map(|(key, _)| (key, false))));
    }

    /// Whether this keyboard holds any of `keys` down.
    pub fn holds_any(&self, keys: &[u16]) -> bool {
        keys.iter().any(|key| self.held.contains_key(key))
    }

    /// Presses or releases a key, by its evdev code. A viewer's repeats of a held key are dropped,
    /// since the guest repeats it by itself.
    pub fn key(&mut self, key: u16, down: bool) {
        if down {
            self.follow_guest();
            self.press(key, None);
        } else {
            self.release(key);
        }
    }

    fn press(&mut self, key: u16, by: Option<Keysym>) {
        if key == KEY_ESC {
            self.is_stopping |= self.input.stop_texts();
            if self.is_stopping {
                return;
            }
        }
        self.held.insert(key, by);
        self.port.send(Report::keys([(key, true)]));
    }

    fn release(&mut self, key: u16) {
        if key == KEY_ESC {
            self.is_stopping = false;
        }
        if self.held.remove(&key).is_some() {
            self.port.send(Report::keys([(key, false)]));
        }
    }

    /// Presses or releases the keys that make `keysym`. This is for viewers that say which
    /// character they mean rather than which key.
    pub fn keysym(&mut self, keysym: Keysym, down: bool) {
        if down { self.press_keysym(keysym) } else { self.release_keysym(keysym) }
    }

    fn press_keysym(&mut self, keysym: Keysym) {
        self.follow_guest();
        if keysym == syms::Caps_Lock && !self.input.layout.has_caps_lock {
            return;
        }
        let meant = self.resolve_num_lock(keysym);
        if let Some(key) = keys::from_keysym(meant) {
            return self.press(key, Some(keysym));
        }
        let strokes = self.strokes(meant);
        for &stroke in &strokes {
            let changes = self.modifier_changes(stroke, meant);
            if changes.is_empty() && strokes.len() == 1 {
                self.press(stroke.key, Some(keysym));
            } else {
                // Held down, the key would repeat as another character once the modifiers are back.
                let tap = [(stroke.key, true), (stroke.key, false)];
                let undo = changes.iter().map(|&(key, down)| (key, !down));
                let all = changes.iter().copied().chain(tap).chain(undo);
                self.port.send(Report::keys(all));
            }
        }
    }

    /// Releases the key that `keysym` stands for. Shift or Num Lock may have changed since the
    /// press, so the release may name another keysym than the press did.
    fn release_keysym(&mut self, keysym: Keysym) {
        let fixed = keys::from_keysym(keysym);
        let is_same = |by: Keysym| {
            by.to_lowercase() == keysym.to_lowercase()
                || (fixed.is_some() && keys::from_keysym(by) == fixed)
        };
        let pressed = self.held.iter().find(|(_, by)| by.is_some_and(is_same)).map(|(&key, _)| key);
        if let Some(key) = pressed.or(fixed).or_else(|| Some(self.strokes(keysym).last()?.key)) {
            self.release(key);
        }
    }

    /// Returns `keysym`, unless it is of the keypad and the guest may take its key for the other
    /// meaning. Then it returns a keysym with the same effect from elsewhere on the keyboard. That
    /// is always so on QEMU's keyboard: QEMU does not tell the state of Num Lock, which firmware
    /// often switches on.
    fn resolve_num_lock(&self, keysym: Keysym) -> Keysym {
        let Some((needs_num_lock, stand_in)) = keys::keypad_stand_in(keysym) else { return keysym };
        let is_right = self.port.sink == Sink::Virtio
            && self.input.leds.borrow().num == needs_num_lock
            && !self.holds_any(&SHIFTS);
        if is_right { keysym } else { stand_in }
    }

    /// The strokes that make `keysym` on the guest's layout, or none.
    fn strokes(&self, keysym: Keysym) -> Vec<Stroke> {
        let layout = &self.input.layout;
        if self.is_shortcut(keysym)
            && let Some(stroke) = layout.foreign_shortcut(keysym)
        {
            return vec![stroke];
        }
        let caps_lock = self.input.leds.borrow().caps;
        layout.type_keysym(keysym, caps_lock).unwrap_or_default()
    }

    /// Whether the held Ctrl and Alt are really AltGr, which Windows sends as left Ctrl and right
    /// Alt. AltGr never makes a plain letter or digit.
    fn is_windows_altgr(&self, keysym: Keysym) -> bool {
        let is_held = |key, by| self.held.get(&key) == Some(&Some(by));
        is_held(KEY_LEFTCTRL, syms::Control_L)
            && is_held(KEY_RIGHTALT, syms::Alt_R)
            && !keysym.char().is_some_and(|character| character.is_ascii_alphanumeric())
    }

    /// Whether `keysym` would be part of a shortcut, given the modifiers that are held.
    fn is_shortcut(&self, keysym: Keysym) -> bool {
        self.holds_any(&COMMAND_KEYS) && !self.is_windows_altgr(keysym)
    }

    /// The presses and releases that turn the held modifiers into those that `stroke` needs.
    fn modifier_changes(&self, stroke: Stroke, keysym: Keysym) -> Vec<(u16, bool)> {
        let mut needed: Vec<_> = stroke.levels.into_iter().flatten().collect();
        let mut unwanted = vec![KEY_RIGHTALT, KEY_LEFTCTRL];
        if !stroke.shift {
            unwanted.extend(SHIFTS);
        } else if !self.holds_any(&SHIFTS) {
            needed.insert(0, KEY_LEFTSHIFT);
        }
        // In a shortcut, every modifier is meant.
        unwanted.retain(|key| !self.is_shortcut(keysym) && !needed.contains(key));
        let changes = unwanted.into_iter().map(|key| (key, false));
        let changes = changes.chain(needed.into_iter().map(|key| (key, true)));
        changes.filter(|(key, down)| self.held.contains_key(key) != *down).collect()
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        self.release_all();
    }
}
