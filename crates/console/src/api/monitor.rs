//! The routes that change the monitor on a head.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use virtgpud_control::requests::{ModeAnswer, ModeQuery, PlugQuery};
use virtgpud_control::schemas::SizeSchema;
use virtgpud_control::{ApiError, ErrorCode};
use virtgpud_screen::{ResizeError, Size};

use super::extract::{Head, JsonBody, Query, parse_size, seconds};
use super::{Result, Server, Shared};
use crate::resize::Requester;

/// Ask the guest to change a mode
///
/// The guest is told through the VMM, and through its agent.
#[utoipa::path(put, path = "/v1/heads/{head}/mode",
    params(Head, ModeQuery),
    request_body(content = SizeSchema, example = json!({ "width": 1024, "height": 768 })),
    responses(
        (status = 200, body = ModeAnswer, description = "With `wait`: the guest has resized, or the time has run out."),
        (status = 202, description = "The guest has been told. If nothing can tell it, the answer is 409."),
    ),
)]
pub async fn set_mode(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<ModeQuery>,
    JsonBody(size): JsonBody<Size>,
) -> Result<Response> {
    let timeout = seconds(query.wait)?;
    server.guest.resizer.resize(head, size, Requester::Script).await?.map_err(refusal)?;
    let Some(timeout) = timeout else { return Ok(StatusCode::ACCEPTED.into_response()) };
    Ok(Json(server.guest.resizer.watch(head, size, timeout).await).into_response())
}

/// Plug a monitor in
#[utoipa::path(post, path = "/v1/heads/{head}/plug",
    params(Head, PlugQuery),
    responses(
        (status = 200, body = ModeAnswer, description = "With `wait`: whether the guest has turned the head on."),
        (status = 202, description = "The guest has been told. If nothing can tell it, the answer is 409."),
    ),
)]
pub async fn plug(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<PlugQuery>,
) -> Result<Response> {
    let timeout = seconds(query.wait)?;
    let size = parse_size(query.size.as_deref())?;
    server.guest.resizer.plug(head, size).await?.map_err(hotplug_refusal)?;
    Ok(watch_hotplug(&server, head, true, timeout).await)
}

/// Take the monitor away
#[utoipa::path(post, path = "/v1/heads/{head}/unplug",
    params(Head, ModeQuery),
    responses(
        (status = 200, body = ModeAnswer, description = "With `wait`: whether the guest has turned the head off."),
        (status = 202, description = "The guest has been told. If nothing can tell it, the answer is 409."),
    ),
)]
pub async fn unplug(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<ModeQuery>,
) -> Result<Response> {
    let timeout = seconds(query.wait)?;
    server.guest.resizer.unplug(head).await?.map_err(hotplug_refusal)?;
    Ok(watch_hotplug(&server, head, false, timeout).await)
}

/// Waits up to `timeout` for the guest to turn `head` on or off. Without one, it answers at once.
async fn watch_hotplug(
    server: &Server,
    head: usize,
    is_plugged: bool,
    timeout: Option<Duration>,
) -> Response {
    let Some(timeout) = timeout else { return StatusCode::ACCEPTED.into_response() };
    let is_applied = |shown: Option<Size>| shown.is_some() == is_plugged;
    let picture = server.guest.device.screens().wait_for_size(head, timeout, is_applied).await;
    Json(ModeAnswer { followed: is_applied(picture), picture }).into_response()
}

/// Like [`refusal`], but without the advice about the agent, which cannot plug a monitor.
fn hotplug_refusal(error: ResizeError) -> ApiError {
    match error {
        ResizeError::Unsupported => ApiError::new(
            ErrorCode::VmmUnsupported,
            "this VMM cannot tell the guest of a monitor that comes or goes; that takes QEMU 10.1, and any device but vhost-user-gpu",
        ),
        error => refusal(error),
    }
}

/// The API's error for a change of mode that the device has refused.
fn refusal(error: ResizeError) -> ApiError {
    let code = match error {
        ResizeError::Size => ErrorCode::BadRequest,
        ResizeError::NotRunning => ErrorCode::NoDisplayDriver,
        ResizeError::Unsupported => ErrorCode::VmmUnsupported,
    };
    ApiError::new(code, error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_has_its_code() {
        for (error, code) in [
            (ResizeError::Size, ErrorCode::BadRequest),
            (ResizeError::NotRunning, ErrorCode::NoDisplayDriver),
            (ResizeError::Unsupported, ErrorCode::VmmUnsupported),
        ] {
            assert_eq!(refusal(error).code, code);
        }
    }
}
