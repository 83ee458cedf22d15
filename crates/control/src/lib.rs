//! The control API, which is HTTP and JSON on a Unix socket: its types, and the client that the
//! subcommands use. The console serves it.

mod client;
mod download;
mod error;
pub mod limits;
pub mod list;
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

/// A screenshot has this header if the picture is [`STALE`].
pub const STALE_HEADER: &str = "virtgpud-stale";
/// Why no check passes on such a picture.
pub const STALE: &str =
    "the picture is stale, as the renderer is stuck or was reset; see `virtgpud status`";
/// Why a recording has failed, for a client that takes trailers.
pub const ERROR_TRAILER: &str = "virtgpud-error";
