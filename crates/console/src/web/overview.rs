//! What a gateway shows of this VM among the others.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use tokio::task::spawn_blocking;
use virtgpud_control::{ApiError, ErrorCode, Status};
use virtgpud_screen::{Thumbnail, png};

use super::Server;

/// A viewer has this token too, and need not learn where the others are.
pub async fn status(State(server): State<Arc<Server>>) -> Result<Json<Status>, ApiError> {
    let whole = server.reporter.status().await?;
    let mut status = Status { web: None, web_printable: None, vnc_password: None, ..whole };
    status.viewers.iter_mut().for_each(|viewer| viewer.peer.clear());
    Ok(Json(status))
}

pub async fn thumbnail(State(server): State<Arc<Server>>) -> Result<impl IntoResponse, ApiError> {
    let screens = server.guest.device.screens();
    let frame = screens.capture(0).await.frame;
    let frame =
        frame.ok_or_else(|| ApiError::new(ErrorCode::NoPicture, screens.signal(0).reason()))?;
    let file = spawn_blocking(move || png::encode(&Thumbnail::of(&frame).finish())).await;
    Ok(([(header::CONTENT_TYPE, "image/png")], file.map_err(std::io::Error::from)??))
}
