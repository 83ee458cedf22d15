//! The routes of the control API.

use std::sync::Arc;

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, put};
use axum::{Json, Router};
use serde::Deserialize;

use super::error::ApiError;
use super::{Machine, Status};
use crate::capture::png;
use crate::display::{Resize, ResizeError, Size};

type Result<T> = std::result::Result<T, ApiError>;

pub fn router(machine: Arc<Machine>) -> Router {
    Router::new()
        .route("/v1/status", get(status))
        .route("/v1/heads/{head}/screenshot", get(screenshot))
        .route("/v1/heads/{head}/mode", put(set_mode))
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "the route has no such method")
        })
        .with_state(machine)
}

/// A head from the path, which exists.
struct Head(usize);

impl FromRequestParts<Arc<Machine>> for Head {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, machine: &Arc<Machine>) -> Result<Self> {
        let Path(head) = Path::<usize>::from_request_parts(parts, machine).await?;
        let last = machine.gpu.monitors.count() - 1;
        if head > last {
            return Err(ApiError::new(
                StatusCode::NOT_FOUND,
                format!("there is no head {head}; the last is {last}"),
            ));
        }
        Ok(Self(head))
    }
}

async fn status(State(machine): State<Arc<Machine>>) -> Json<Status> {
    Json(Status::of(&machine))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScreenshotQuery {
    #[serde(default)]
    cursor: bool,
}

async fn screenshot(
    State(machine): State<Arc<Machine>>,
    Head(head): Head,
    query: std::result::Result<Query<ScreenshotQuery>, QueryRejection>,
) -> Result<impl IntoResponse> {
    let Query(query) = query?;
    let screen = machine
        .gpu
        .hub
        .capture(head)
        .await
        .map_err(|error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
    let frame =
        if query.cursor { screen.frame_with_cursor() } else { screen.frame }.ok_or_else(|| {
            ApiError::new(
                StatusCode::CONFLICT,
                format!("head {head} has no picture: the guest has not turned it on"),
            )
        })?;
    let file = tokio::task::spawn_blocking(move || png::encode(&frame.to_image()));
    Ok((
        [(header::CONTENT_TYPE, "image/png")],
        file.await.map_err(ApiError::internal)?.map_err(ApiError::internal)?,
    ))
}

async fn set_mode(
    State(machine): State<Arc<Machine>>,
    Head(head): Head,
    size: std::result::Result<Json<Size>, JsonRejection>,
) -> Result<StatusCode> {
    match machine.transport.resize(head, size?.0) {
        Ok(()) => Ok(StatusCode::ACCEPTED),
        Err(error @ ResizeError::Size) => Err(ApiError::new(StatusCode::BAD_REQUEST, error)),
        Err(error) => Err(ApiError::new(StatusCode::CONFLICT, error)),
    }
}
