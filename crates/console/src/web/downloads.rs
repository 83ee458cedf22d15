//! The routes that list the folder for downloads, and give its files out.

use std::future::pending;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use futures_util::StreamExt;
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::io::ReaderStream;
use virtgpud_control::{ApiError, ErrorCode};
use virtgpud_net::Protector;

use super::Server;
use crate::downloads::{Downloads, Listing};
use crate::limits::DOWNLOAD_PIECE_BYTES;
use crate::session::Control;

#[derive(Deserialize)]
pub struct PathQuery {
    #[serde(default)]
    name: PathBuf,
}

/// `GET /downloads`: what a folder holds.
pub async fn list(
    State(server): State<Arc<Server>>,
    control: Control,
    Query(PathQuery { name }): Query<PathQuery>,
) -> Result<Json<Listing>, ApiError> {
    let (listing, _) = in_folder(&server, &control, move |folder| folder.list(&name)).await?;
    Ok(Json(listing))
}

/// `GET /download`: one file. No browser runs or shows it, whatever it holds.
pub async fn send(
    State(server): State<Arc<Server>>,
    control: Control,
    Query(PathQuery { name }): Query<PathQuery>,
    protector: Option<Extension<Protector>>,
) -> Result<impl IntoResponse, ApiError> {
    let ((file, length), permit) =
        in_folder(&server, &control, move |folder| folder.open_file(&name)).await?;
    let file = tokio::fs::File::from_std(file).take(length);
    let pieces = ReaderStream::with_capacity(file, DOWNLOAD_PIECE_BYTES);
    // This future lives as long as the body does.
    let pieces = pieces.take_until(async move {
        let _permit = permit;
        Protector::protect(protector.map(|Extension(it)| it), pending::<()>()).await
    });
    let headers =
        [(CONTENT_TYPE, "application/octet-stream".into()), (CONTENT_LENGTH, length.to_string())];
    Ok((headers, Body::from_stream(pieces)))
}

/// Does `work` on another thread, under one of the permits for downloads.
async fn in_folder<T: Send + 'static>(
    server: &Server,
    control: &Control,
    work: impl FnOnce(&Downloads) -> io::Result<T> + Send + 'static,
) -> Result<(T, OwnedSemaphorePermit), ApiError> {
    let folder =
        control.downloads().map_err(|denied| ApiError::new(ErrorCode::Forbidden, denied))?;
    let Ok(permit) = server.downloads.clone().try_acquire_owned() else {
        return Err(ApiError::new(ErrorCode::RateLimited, "too many downloads are under way"));
    };
    let outcome = tokio::task::spawn_blocking(move || Ok((work(&folder)?, permit))).await;
    let outcome = outcome.map_err(|cause| ApiError::new(ErrorCode::Internal, cause))?;
    outcome.map_err(|cause: io::Error| ApiError::new(ErrorCode::NoSuchFile, cause))
}
