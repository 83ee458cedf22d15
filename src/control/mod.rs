//! The control API: HTTP and JSON on a Unix socket, and the client that the subcommands use.

mod client;
mod error;
mod routes;
mod status;

use std::io;
use std::sync::Arc;

use log::warn;
use tokio::net::UnixListener;
use tokio::sync::Semaphore;

pub use client::Client;
pub use status::Status;

use crate::gpu::Gpu;
use crate::limits::{ACCEPT_RETRY, MAX_CONTROL_CONNECTIONS};
use crate::transport::vhost_user::GpuTransport;

/// What the API reads and acts on.
pub struct Machine {
    pub gpu: Arc<Gpu>,
    pub transport: Arc<GpuTransport>,
}

pub async fn serve(listener: UnixListener, machine: Machine) -> io::Result<()> {
    let routes = routes::router(Arc::new(machine));
    let places = Arc::new(Semaphore::new(MAX_CONTROL_CONNECTIONS));
    loop {
        let place = places.clone().acquire_owned().await.map_err(io::Error::other)?;
        match listener.accept().await {
            Ok((stream, _)) => {
                let routes = routes.clone();
                tokio::spawn(async move {
                    crate::http::serve_connection(stream, routes).await;
                    drop(place);
                });
            }
            Err(error) => {
                warn!("cannot accept a control connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}
