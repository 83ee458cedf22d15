//! The routes for texts, pictures and files, which are too large to share a connection with keys.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Query, Request, State};
use axum::http::StatusCode;
use serde::Deserialize;
use tokio::time::timeout;
use virtgpud_control::{ApiError, ErrorCode};

use super::Server;
use crate::agent::Content;
use crate::api;
use crate::limits::CLIPBOARD_UPLOAD_DEADLINE;
use crate::session::{Control, Paster};

/// `GET /clipboard`: what the guest has copied.
pub async fn copy(control: Control) -> Result<Content, ApiError> {
    Ok(control.fetch_clipboard(None).await?)
}

/// `PUT /clipboard`: gives the guest a text or a picture. Answers once a paste there would get it.
pub async fn paste(
    State(server): State<Arc<Server>>,
    paster: Paster,
    request: Request,
) -> Result<StatusCode, ApiError> {
    let Ok(_permit) = server.clipboard_uploads.try_acquire() else {
        let reason = "too many pastes are on their way";
        return Err(ApiError::new(ErrorCode::TooManyPastes, reason));
    };
    let upload = Bytes::from_request(request, &());
    let Ok(data) = timeout(CLIPBOARD_UPLOAD_DEADLINE, upload).await else {
        return Err(ApiError::new(ErrorCode::RequestTimeout, "it has taken too long"));
    };
    paster.agent().hand_over(Content::parse(data?)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct FileQuery {
    name: String,
}

/// `POST /files`: saves the body as a file in the guest.
pub async fn send_file(
    paster: Paster,
    Query(FileQuery { name }): Query<FileQuery>,
    body: Body,
) -> Result<StatusCode, ApiError> {
    api::upload(paster.agent(), &name, body).await
}

/// `POST /type`: types the body. This is for scripts; the page has its pastes typed through its session.
pub async fn type_text(paster: Paster, text: String) -> (StatusCode, String) {
    let typed = async { paster.queue_text(&text)?.run().await };
    match typed.await {
        Ok(()) => (StatusCode::NO_CONTENT, String::new()),
        Err(error) => (StatusCode::CONFLICT, error.to_string()),
    }
}
