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

type Shared = State<Arc<Server>>;

pub async fn copy(State(server): Shared) -> Result<Content, ApiError> {
    Ok(server.guest.agent.fetch(None).await?)
}

pub async fn paste(State(server): Shared, request: Request) -> Result<StatusCode, ApiError> {
    let _place = server
        .clipboard_uploads
        .try_acquire()
        .map_err(|_| ApiError::new(ErrorCode::TooManyPastes, "too many pastes are on their way"))?;
    let data = timeout(CLIPBOARD_UPLOAD_DEADLINE, Bytes::from_request(request, &())).await;
    let data =
        data.map_err(|_| ApiError::new(ErrorCode::RequestTimeout, "it has taken too long"))??;
    server.guest.agent.hand_over(Content::parse(data)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct File {
    name: String,
}

pub async fn send_file(
    State(server): Shared,
    Query(File { name }): Query<File>,
    body: Body,
) -> Result<StatusCode, ApiError> {
    api::upload(&server.guest.agent, &name, body).await
}

/// For scripts. The page has its pastes typed through its session.
pub async fn type_text(State(server): Shared, text: String) -> (StatusCode, String) {
    match server.guest.input.type_text(&text, None).await {
        Ok(()) => (StatusCode::NO_CONTENT, String::new()),
        Err(error) => (StatusCode::CONFLICT, error.to_string()),
    }
}
