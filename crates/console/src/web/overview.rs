//! The routes that describe the VM: to its page, and to a gateway that shows it among others.

use std::io;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use tokio::task::spawn_blocking;
use virtgpud_control::{ApiError, ErrorCode, Status};
use virtgpud_screen::png;
use virtgpud_viewer::About;

use super::Server;
use crate::session::Rights;
use crate::status::Reporter;

/// The part of `status` that any holder of the web token may see. The wrapper also keeps the other
/// routes away from the reporter's handle on the guest.
pub struct PublicStatus(Arc<Reporter>);

impl PublicStatus {
    pub fn new(reporter: Arc<Reporter>) -> Self {
        Self(reporter)
    }

    /// The status without the secrets, and without the addresses of other viewers.
    async fn get(&self) -> io::Result<Status> {
        let whole = self.0.status().await?;
        let mut status = Status { web: None, web_printable: None, vnc_password: None, ..whole };
        for viewer in &mut status.viewers {
            viewer.peer.clear();
        }
        Ok(status)
    }
}

/// `/about`: what the VM has, and what this viewer may do with it.
pub async fn about(rights: Rights) -> Result<Json<About>, ApiError> {
    Ok(Json(rights.about().await?))
}

/// `GET /status`.
pub async fn status(State(server): State<Arc<Server>>) -> Result<Json<Status>, ApiError> {
    Ok(Json(server.status.get().await?))
}

/// `GET /thumbnail`: a small PNG of the first head.
pub async fn thumbnail(rights: Rights) -> Result<impl IntoResponse, ApiError> {
    let screens = rights.view().screens();
    let Some(frame) = screens.capture(0).await.frame else {
        return Err(ApiError::new(ErrorCode::NoPicture, screens.signal(0).reason()));
    };
    let encoding = spawn_blocking(move || png::encode(&frame.thumbnail()));
    let file = encoding.await.map_err(io::Error::from)??;
    Ok(([(header::CONTENT_TYPE, "image/png")], file))
}
