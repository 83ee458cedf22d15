//! Describing the VM to the page.

use std::io;

use virtgpud_control::AgentStatus;
use virtgpud_ipc::evdev::Kind;
use virtgpud_viewer::About;

use super::Server;

impl Server {
    pub(super) async fn about(&self, view_only: bool) -> io::Result<About> {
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
            view_only,
            has_keyboard: guest.input.is_listening(Kind::Keyboard),
            has_mouse: guest.input.is_listening(Kind::Mouse),
            serves_agent: guest.agent.status() != AgentStatus::Off,
            has_agent,
            to_guest: options.clipboard.allows_to_guest(),
            from_guest: options.clipboard.allows_from_guest(),
            has_sound: guest.sound.is_some(),
            has_opus: cfg!(feature = "opus"),
            can_resize: has_agent || device.vmm.resizable,
            has_power: true,
            takes_characters: false,
            takes_repeats: false,
            can_reset: guest.monitor().is_some(),
        })
    }
}
