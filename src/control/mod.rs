//! The control API: HTTP and JSON on a Unix socket, and the client that the subcommands use.

mod client;
mod download;
mod error;
mod metrics;
pub mod requests;
mod routes;
mod status;

use std::io;
use std::sync::Arc;

use tokio::sync::Semaphore;

pub use self::client::Client;
pub use self::download::{Download, Sink};
pub use self::status::Status;
use crate::gpu::Gpu;
use crate::input::Input;
use crate::limits::MAX_CONTROL_CONNECTIONS;
use crate::net::{Listener, http};
use crate::sandbox::SandboxStatus;
use crate::transport::Transport;
use crate::vnc::Roster;

/// What the API reads and acts on.
pub struct Machine {
    pub name: Option<String>,
    pub gpu: Arc<Gpu>,
    pub transport: Arc<dyn Transport>,
    pub sandbox: SandboxStatus,
    pub input: Arc<Input>,
    pub roster: Arc<Roster>,
    pub recordings: routes::Recordings,
    /// Where each head is served over VNC.
    pub vnc_addresses: Vec<String>,
    pub web_url: Option<String>,
}

pub async fn serve(listener: Listener, machine: Machine) -> io::Result<()> {
    let routes = routes::router(Arc::new(machine));
    let places = Arc::new(Semaphore::new(MAX_CONTROL_CONNECTIONS));
    loop {
        let place = places.clone().acquire_owned().await.map_err(io::Error::other)?;
        let (stream, routes) = (listener.accept().await.0, routes.clone());
        tokio::spawn(async move {
            http::serve_connection(stream, routes).await;
            drop(place);
        });
    }
}
