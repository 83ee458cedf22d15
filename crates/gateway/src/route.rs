//! What a console's page may ask of a machine, and the right that each needs.

use axum::http::Method;

use crate::store::Right;

/// One of the web viewer's routes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    About,
    Thumbnail,
    Session,
    Pictures,
    Sound,
    Microphone,
    Copy,
    Paste,
    /// A file on its way into the guest.
    File,
    /// The list of a folder for downloads.
    Downloads,
    Download,
}

impl Route {
    /// The route with that method, and that last part of its path.
    pub fn find(method: &Method, name: &str) -> Option<Self> {
        let routes: &[_] = match *method {
            Method::GET => &[
                Self::About,
                Self::Thumbnail,
                Self::Session,
                Self::Pictures,
                Self::Sound,
                Self::Microphone,
                Self::Copy,
                Self::Downloads,
                Self::Download,
            ],
            Method::POST => &[Self::About, Self::File],
            Method::PUT => &[Self::Paste],
            _ => &[],
        };
        routes.iter().copied().find(|route| route.name() == name)
    }

    /// The last part of the route's path, at the gateway and at a backend.
    pub fn name(self) -> &'static str {
        match self {
            Self::About => "about",
            Self::Thumbnail => "thumbnail",
            Self::Session => "session",
            Self::Pictures => "websockify",
            Self::Sound => "sound",
            Self::Copy | Self::Paste => "clipboard",
            Self::File => "files",
            Self::Microphone => "microphone",
            Self::Downloads => "downloads",
            Self::Download => "download",
        }
    }

    /// The least right with which a visitor may use the route.
    pub fn needs(self) -> Right {
        match self {
            Self::About | Self::Thumbnail | Self::Session | Self::Pictures | Self::Sound => {
                Right::Watch
            }
            Self::Microphone
            | Self::Copy
            | Self::Paste
            | Self::File
            | Self::Downloads
            | Self::Download => Right::Control,
        }
    }

    /// What the audit log calls the route's WebSocket. `None` for a plain request.
    pub fn channel(self) -> Option<&'static str> {
        match self {
            Self::Session => Some("session"),
            Self::Pictures => Some("pictures"),
            Self::Sound => Some("sound"),
            Self::Microphone => Some("microphone"),
            _ => None,
        }
    }
}
