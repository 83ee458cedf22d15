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

/// How QEMU refuses input while the VM is paused.
const PAUSED: &str = "not running";

pub struct Devices<'a> {
    pub qemu: &'a Connection,
    pub input: &'a Arc<Inbox>,
    /// With this, each poll for a missing device also waits for a notification.
    pub look_again: Option<&'a Notify>,
}

impl Devices<'_> {
    pub async fn drive(&self) -> io::Result<()> {
        let drive = |kind| self.drive_one(self.input.device(kind));
        tokio::try_join!(drive(Kind::Keyboard), drive(Kind::Tablet)).map(drop)
    }

    async fn time_to_look(&self) {
        sleep(QMP_DEVICE_POLL).await;
        if let Some(reason) = self.look_again {
            reason.notified().await;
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
                () = self.time_to_look(), if !is_found => {}
            }
        }
    }

    /// `None` while a pause keeps us from knowing.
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
            Err(reason) if reason.contains(PAUSED) => None,
            Err(_) => Some(false),
        })
    }

    /// Returns whether QEMU took all of it.
    async fn deliver(&self, report: Vec<Event>) -> io::Result<bool> {
        for group in report.split(|event| *event == Event::Sync) {
            let events: Vec<_> = group.iter().copied().flat_map(translate).collect();
            while !events.is_empty() {
                match self.qemu.call("input-send-event", json!({ "events": events })).await? {
                    Ok(_) => break,
                    // A release must not be lost.
                    Err(reason) if reason.contains(PAUSED) => sleep(QMP_RETRY).await,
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

fn translate(event: Event) -> Vec<Value> {
    let button =
        |name: &str, down: bool| json!({ "type": "btn", "data": { "button": name, "down": down } });
    match event {
        Event::Key(code, down) => match BUTTONS.iter().position(|&button| button == code) {
            Some(index) => vec![button(["left", "middle", "right", "side", "extra"][index], down)],
            None => to_scancode(code)
                .map(|number| json!({ "type": "key", "data": { "down": down, "key": { "type": "number", "data": number } } }))
                .into_iter()
                .collect(),
        },
        Event::Absolute(axis, value) => {
            vec![json!({ "type": "abs", "data": { "axis": if axis == AXIS_X { "x" } else { "y" }, "value": value } })]
        }
        Event::Relative(wheel, value) => {
            let names = if wheel == WHEEL { ["wheel-down", "wheel-up"] } else { ["wheel-left", "wheel-right"] };
            [true, false].map(|down| button(names[usize::from(value > 0)], down)).into()
        }
        Event::Sync => Vec::new(),
    }
}
