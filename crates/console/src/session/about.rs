//! Describing the VM, and a viewer's rights over it, to that viewer.

use std::io;

use virtgpud_control::AgentStatus;
use virtgpud_ipc::evdev::Kind;
use virtgpud_viewer::About;

use super::rights::{Machine, Rights};

impl Rights {
    /// What the VM has now, and what this viewer may do with it. Fails if the device has gone.
    pub async fn about(&self) -> io::Result<About> {
        let Machine { guest, options } = &*self.view().0;
        let device = guest.device.status().await?;
        let screens = guest.device.screens();
        let heads = screens.count();
        let has_agent = guest.agent.status() == AgentStatus::Connected;
        let corner = |head| screens.place(head).map(|place| (place.rect.x, place.rect.y));
        Ok(About {
            name: options.title().into(),
            renderer: device.renderer.name.map_or("2D".into(), |name| format!("3D on {name}")),
            heads,
            places: (0..heads).map(corner).collect(),
            is_stale: (0..heads).any(|head| screens.screen(head).is_stale),
            view_only: self.is_view_only(),
            has_keyboard: guest.input.is_listening(Kind::Keyboard),
            has_mouse: guest.input.is_listening(Kind::Mouse),
            has_pen: guest.input.is_listening(Kind::Pen),
            has_touchscreen: guest.input.is_listening(Kind::Touchscreen),
            has_gamepad: guest.input.is_listening(Kind::Gamepad),
            serves_agent: guest.agent.status() != AgentStatus::Off && !guest.agent.is_built_in(),
            has_agent,
            to_guest: options.clipboard.allows_to_guest(),
            from_guest: options.clipboard.allows_from_guest(),
            has_sound: guest.sound.is_some(),
            has_opus: cfg!(feature = "opus"),
            has_microphone: guest.sound.is_some() && !self.is_view_only(),
            is_recording: guest.is_recording(),
            has_downloads: guest.downloads.is_some() && !self.is_view_only(),
            can_resize: guest.agent.resizes() || device.vmm.resizable,
            has_power: true,
            takes_characters: false,
            takes_repeats: false,
            can_reset: guest.monitor().is_some(),
        })
    }
}
