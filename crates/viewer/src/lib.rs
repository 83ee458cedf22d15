//! The web viewer's page and its protocol, which the console and the gateway both serve.
//!
//! A page has one WebSocket for its session, one with RFB for each head that it shows, one for
//! sound, and one for its microphone. Clipboards and files go as plain requests.

pub mod assets;
pub mod limits;
mod message;
mod session;
pub mod socket;
mod typing;

use axum::http::{HeaderName, header};

pub use self::message::{About, Event, Finger, HeadSpot, Patch, PenPose, Request};
pub use self::session::run_session;
pub use self::typing::{Pastes, Progress, Typist};

/// The security headers of every answer that a browser gets.
pub const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Where a backend's socket in the list of VMs serves the page's routes, without a token.
pub const LISTED_ROUTES: &str = "/viewer";
