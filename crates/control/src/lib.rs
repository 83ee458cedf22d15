//! The control API, which is HTTP and JSON on a Unix socket: its types, and the client that the
//! subcommands use. The console serves it.
//!
//! The API's OpenAPI document is generated from these types, so the doc comments of those that
//! derive `ToSchema` or `IntoParams` are also read by the API's users.

mod client;
mod download;
mod error;
pub mod limits;
pub mod list;
mod metrics;
mod migration;
pub mod requests;
mod saving;
pub mod schemas;
mod status;
mod status_text;
mod summary;

pub use self::client::{Client, head_route};
pub use self::download::{Download, Sink};
pub use self::error::{ApiError, ErrorCode};
pub use self::metrics::Metrics;
pub use self::migration::{IncomingVm, NotArrived};
pub use self::saving::SaveProgress;
pub use self::status::*;
pub use self::summary::{State, Summary};

/// The header that marks a screenshot as stale: the guest has drawn a newer picture, which the
/// renderer has lost or has not delivered.
pub const STALE_HEADER: &str = "virtgpud-stale";
/// The message with which a check of the screen fails while the picture is stale.
pub const STALE: &str =
    "the picture is stale, as the renderer is stuck or was reset; see `virtgpud status`";
/// The HTTP trailer that says why a recording has failed. Only a client that takes trailers gets it.
pub const ERROR_TRAILER: &str = "virtgpud-error";
