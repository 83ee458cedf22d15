//! The routes that change the monitor on a head.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use virtgpud_control::ErrorCode;
use virtgpud_control::requests::{ModeAnswer, ModeQuery, PlugQuery};
use virtgpud_screen::{ResizeError, Size};

use super::{ApiError, Body, Head, Query, Result, Server, Shared, seconds};
use crate::resize::Asker;

pub async fn set_mode(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<ModeQuery>,
    Body(size): Body<Size>,
) -> Result<Response> {
    let patience = seconds(query.wait)?;
    server.guest.resizer.resize(head, size, Asker::Script).await?.map_err(refusal)?;
    Ok(match patience {
        Some(patience) => {
            Json(server.guest.resizer.watch(head, size, patience).await).into_response()
        }
        None => StatusCode::ACCEPTED.into_response(),
    })
}

pub async fn plug(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<PlugQuery>,
) -> Result<Response> {
    set_plugged(&server, head, query, true).await
}

pub async fn unplug(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<PlugQuery>,
) -> Result<Response> {
    set_plugged(&server, head, query, false).await
}

async fn set_plugged(
    server: &Server,
    head: usize,
    query: PlugQuery,
    is_plugged: bool,
) -> Result<Response> {
    let patience = seconds(query.wait)?;
    let size = query.size.map(|text| text.parse()).transpose();
    let size = size.map_err(ApiError::bad_request::<String>)?;
    let outcome = match is_plugged {
        true => server.guest.resizer.plug(head, size).await?,
        false => server.guest.resizer.unplug(head).await?,
    };
    outcome.map_err(|error| match error {
        ResizeError::Unsupported => ApiError::new(
            ErrorCode::VmmUnsupported,
            "this VMM cannot tell the guest of a monitor that comes or goes; that takes QEMU 10.1, and any device but vhost-user-gpu",
        ),
        error => refusal(error),
    })?;
    let Some(patience) = patience else { return Ok(StatusCode::ACCEPTED.into_response()) };
    let is_followed = |shown: Option<Size>| shown.is_some() == is_plugged;
    let picture = server.guest.device.screens().wait_for_size(head, patience, is_followed).await;
    Ok(Json(ModeAnswer { followed: is_followed(picture), picture }).into_response())
}

fn refusal(error: ResizeError) -> ApiError {
    let code = match error {
        ResizeError::Size => ErrorCode::BadRequest,
        ResizeError::NotRunning => ErrorCode::NoDisplayDriver,
        ResizeError::Unsupported => ErrorCode::VmmUnsupported,
    };
    ApiError::new(code, error)
}
