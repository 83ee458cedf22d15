//! What the page needs to know of the VM, to offer only what will work.

use std::io;

use serde::Serialize;

use super::Server;
use crate::control::AgentStatus;
use crate::evdev::Kind;

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    name: String,
    renderer: String,
    heads: usize,
    /// The top-left corner of each head that is part of the guest's desktop.
    places: Vec<Option<(u32, u32)>>,
    /// The renderer has lost a newer picture than one that is shown, or not yet delivered it.
    is_stale: bool,
    view_only: bool,
    has_keyboard: bool,
    has_mouse: bool,
    serves_agent: bool,
    has_agent: bool,
    /// The ways that `--clipboard` leaves open.
    to_guest: bool,
    from_guest: bool,
    has_sound: bool,
    has_opus: bool,
    can_resize: bool,
    can_reset: bool,
}

impl Server {
    pub(super) async fn about(&self) -> io::Result<About> {
        let (guest, options) = (&self.guest, &self.options);
        let (device, screens) = (guest.device.status().await?, guest.device.screens());
        let (heads, has_agent) = (screens.count(), guest.agent.status() == AgentStatus::Connected);
        let corner = |head| screens.place(head).map(|(place, _)| (place.x, place.y));
        Ok(About {
            name: options.title().into(),
            renderer: device.renderer.name.map_or("2D".into(), |name| format!("3D on {name}")),
            heads,
            places: (0..heads).map(corner).collect(),
            is_stale: (0..heads).any(|head| screens.screen(head).is_stale),
            view_only: options.view_only,
            has_keyboard: guest.input.is_listening(Kind::Keyboard),
            has_mouse: guest.input.is_listening(Kind::Mouse),
            serves_agent: guest.agent.status() != AgentStatus::Off,
            has_agent,
            to_guest: options.clipboard.allows_to_guest(),
            from_guest: options.clipboard.allows_from_guest(),
            has_sound: guest.sound.is_some(),
            has_opus: cfg!(feature = "opus"),
            can_resize: has_agent || device.vmm.resizable,
            can_reset: guest.monitor().is_some(),
        })
    }
}
