//! What a console's page may ask of a machine, and the right that each needs.

use axum::http::Method;

use crate::store::Right;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    About,
    Thumbnail,
    Session,
    Pictures,
    Sound,
    Copy,
    Paste,
    File,
}

impl Route {
    pub fn find(method: &Method, name: &str) -> Option<Self> {
        let routes: &[_] = match *method {
            Method::GET => &[
                Self::About,
                Self::Thumbnail,
                Self::Session,
                Self::Pictures,
                Self::Sound,
                Self::Copy,
            ],
            Method::POST => &[Self::About, Self::File],
            Method::PUT => &[Self::Paste],
            _ => &[],
        };
        routes.iter().copied().find(|route| route.name() == name)
    }

    /// The last part of its path, at the gateway and at a backend.
    pub fn name(self) -> &'static str {
        match self {
            Self::About => "about",
            Self::Thumbnail => "thumbnail",
            Self::Session => "session",
            Self::Pictures => "websockify",
            Self::Sound => "sound",
            Self::Copy | Self::Paste => "clipboard",
            Self::File => "files",
        }
    }

    pub fn needs(self) -> Right {
        match self {
            Self::About | Self::Thumbnail | Self::Session | Self::Pictures | Self::Sound => {
                Right::Watch
            }
            Self::Copy | Self::Paste | Self::File => Right::Control,
        }
    }

    /// For one that is a WebSocket, what the audit log calls it.
    pub fn channel(self) -> Option<&'static str> {
        match self {
            Self::Session => Some("session"),
            Self::Pictures => Some("pictures"),
            Self::Sound => Some("sound"),
            _ => None,
        }
    }
}
