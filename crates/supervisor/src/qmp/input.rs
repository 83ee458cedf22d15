//! Input through QEMU's own keyboard and tablet, for firmware and installers that have no
//! virtio-input driver.
//!
//! QMP does not tell the lock lights, so we count the presses of the lock keys since the last reset.

use std::io;
use std::sync::Arc;

use log::warn;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::sleep;
use virtgpud_ipc::evdev::{
    AXIS_X, BUTTONS, Event, KEY_CAPSLOCK, KEY_NUMLOCK, KEY_SCROLLLOCK, Kind, WHEEL, to_scancode,
};
use virtgpud_ipc::input::{Inbox, InputDevice};

use super::connection::Connection;
use crate::limits::{QMP_DEVICE_POLL, QMP_KEY_GAP, QMP_RETRY};

/// QMP's names for [`BUTTONS`], in that order.
const BUTTON_NAMES: [&str; BUTTONS.len()] = ["left", "middle", "right", "side", "extra"];

/// Whether QEMU has refused input because the VM is paused. QMP calls every such refusal a
/// `GenericError`, so only its text tells.
fn is_paused(refusal: &str) -> bool {
    refusal.contains("not running")
}

/// QEMU's own keyboard and tablet.
pub struct Devices<'a> {
    pub qemu: &'a Connection,
    pub input: &'a Arc<Inbox>,
    /// With this, each poll for a missing device also waits for a notification.
    pub look_again: Option<&'a Notify>,
}

impl Devices<'_> {
    /// Delivers the console's reports until the connection fails.
    pub async fn drive(&self) -> io::Result<()> {
        let drive = |kind| self.drive_one(self.input.device(kind));
        tokio::try_join!(drive(Kind::Keyboard), drive(Kind::Tablet)).map(drop)
    }

    async fn wait_for_next_poll(&self) {
        sleep(QMP_DEVICE_POLL).await;
        if let Some(look_again) = self.look_again {
            look_again.notified().await;
        }
    }

    /// Delivers the reports for a device for as long as QEMU has such a one, which may be plugged in
    /// and out.
    async fn drive_one(&self, device: InputDevice) -> io::Result<()> {
        let mut is_found = false;
        loop {
            if !is_found {
                let has_device = self.has_device(device.kind).await?;
                is_found = has_device == Some(true);
                if has_device == Some(false) { device.reset() } else { device.set_listening(true) }
            }
            tokio::select! {
                report = device.next() => if !self.deliver(report).await? {
                    device.reset();
                    is_found = false;
                },
                () = self.wait_for_next_poll(), if !is_found => {}
            }
        }
    }

    /// Whether QEMU has such a device. `None` while a pause keeps us from knowing.
    async fn has_device(&self, kind: Kind) -> io::Result<Option<bool>> {
        // Nothing lists keyboards, so we release a key that none of them has.
        let key = json!({ "down": false, "key": { "type": "qcode", "data": "unmapped" } });
        let events = json!({ "events": [{ "type": "key", "data": key }] });
        let answer = match kind {
            Kind::Keyboard => self.qemu.call("input-send-event", events).await?,
            _ => self.qemu.call("query-mice", json!({})).await?,
        };
        Ok(match answer {
            Ok(Value::Array(mice)) => Some(mice.iter().any(|mouse| mouse["absolute"] == true)),
            Ok(_) => Some(true),
            Err(reason) if is_paused(&reason) => None,
            Err(_) => Some(false),
        })
    }

    /// Sends one report. Returns whether QEMU took all of it.
    async fn deliver(&self, report: Vec<Event>) -> io::Result<bool> {
        for group in report.split(|event| *event == Event::Sync) {
            let events: Vec<_> = group.iter().copied().flat_map(translate).collect();
            while !events.is_empty() {
                match self.qemu.call("input-send-event", json!({ "events": events })).await? {
                    Ok(_) => break,
                    // A release must not be lost.
                    Err(reason) if is_paused(&reason) => sleep(QMP_RETRY).await,
                    Err(reason) => {
                        warn!("QEMU refused input: {reason}");
                        return Ok(false);
                    }
                }
            }
            if let [Event::Key(key, down)] = *group {
                self.input.change_leds(|leds| match key {
                    KEY_CAPSLOCK => leds.caps ^= down,
                    KEY_NUMLOCK => leds.num ^= down,
                    KEY_SCROLLLOCK => leds.scroll ^= down,
                    _ => {}
                });
                sleep(QMP_KEY_GAP).await;
            }
        }
        Ok(true)
    }
}

/// The QMP `InputEvent`s for one evdev event.
fn translate(event: Event) -> Vec<Value> {
    match event {
        Event::Key(code, down) => {
            if let Some(index) = BUTTONS.iter().position(|&button| button == code) {
                return vec![button_event(BUTTON_NAMES[index], down)];
            }
            let Some(scancode) = to_scancode(code) else { return Vec::new() };
            let key = json!({ "type": "number", "data": scancode });
            vec![json!({ "type": "key", "data": { "down": down, "key": key } })]
        }
        Event::Absolute(axis, value) => {
            let axis = if axis == AXIS_X { "x" } else { "y" };
            vec![json!({ "type": "abs", "data": { "axis": axis, "value": value } })]
        }
        // For QEMU, a step of a wheel is a click of a button.
        Event::Relative(wheel, steps) => {
            let name = match (wheel == WHEEL, steps > 0) {
                (true, true) => "wheel-up",
                (true, false) => "wheel-down",
                (false, true) => "wheel-right",
                (false, false) => "wheel-left",
            };
            vec![button_event(name, true), button_event(name, false)]
        }
        Event::Sync => Vec::new(),
    }
}

fn button_event(name: &str, down: bool) -> Value {
    json!({ "type": "btn", "data": { "button": name, "down": down } })
}
