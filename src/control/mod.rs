//! The control API, which is HTTP and JSON on a Unix socket: its types, and the client that the
//! subcommands use. The console serves it.

mod client;
mod download;
mod error;
mod metrics;
pub mod requests;
mod status;
mod status_text;
mod summary;

pub use self::client::Client;
pub use self::download::{Download, Sink};
pub use self::error::ApiError;
pub use self::metrics::Metrics;
pub use self::status::*;
pub use self::summary::{State, Summary};

/// A screenshot has this header if the renderer has lost, or not yet delivered, a newer picture.
pub const STALE_HEADER: &str = "virtgpud-stale";
