//! The routes that look at a head's picture.

use std::io;

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::task::spawn_blocking;
use virtgpud_control::limits::DEFAULT_WAIT;
use virtgpud_control::requests::{
    FindAnswer, FindQuery, ScreenshotQuery, Until, WaitAnswer, WaitQuery,
};
use virtgpud_control::schemas::PngSchema;
use virtgpud_control::{ApiError, ErrorCode, STALE, STALE_HEADER};
use virtgpud_screen::{Image, png};

use super::extract::{Head, Query, RawBody, seconds};
use super::{Result, Server, Shared};
use crate::capture::compare::Criteria;
use crate::capture::wait::{Condition, Miss};
use crate::capture::{find, wait};

/// Runs `work`, which keeps a core busy, away from the thread that serves the network.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}

/// The error for a head that shows nothing, which says why.
pub fn no_picture(server: &Server, head: usize) -> ApiError {
    let reason = server.guest.device.screens().signal(head).reason();
    ApiError::new(ErrorCode::NoPicture, format!("head {head} has no picture: {reason}"))
}

/// What a head shows
#[utoipa::path(get, path = "/v1/heads/{head}/screenshot",
    params(Head, ScreenshotQuery),
    responses((
        status = 200,
        content_type = "image/png",
        description = "It includes every flush that the guest has had answered, unless it is stale. \
                       A head that is off gives 409.",
        headers(("Virtgpud-Stale" = bool,
            description = "Present if the renderer has lost a newer picture, or has not delivered it in 2 s.")),
    )),
)]
pub async fn screenshot(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<ScreenshotQuery>,
) -> Result<impl IntoResponse> {
    let screen = server.guest.device.screens().capture(head).await;
    let frame = if query.cursor { screen.frame_with_cursor() } else { screen.frame };
    let Some(frame) = frame else {
        if screen.is_stale {
            let message = format!(
                "the renderer is stuck or was reset, and head {head} has no earlier picture"
            );
            return Err(ApiError::new(ErrorCode::StalePicture, message));
        }
        return Err(no_picture(&server, head));
    };
    Ok((
        screen.is_stale.then_some([(STALE_HEADER, "true")]),
        [(header::CONTENT_TYPE, "image/png")],
        off_thread(move || png::encode_frame(&frame)).await?,
    ))
}

fn criteria(region: Option<String>, tolerance: u8, max_pixels: u64) -> Result<Criteria> {
    let region = region.map(|text| text.parse()).transpose().map_err(ApiError::bad_request)?;
    Ok(Criteria { region, tolerance, max_pixels })
}

/// Decodes the PNG that the screen is to be compared with.
async fn reference(file: Bytes) -> Result<Image> {
    let unusable = |cause| format!("the reference is not a usable PNG: {cause}");
    off_thread(move || png::decode(&file)).await.map_err(unusable).map_err(ApiError::bad_request)
}

/// Look for a picture on the screen
///
/// It fails with 503 while the picture is stale. To look for a text, give a screenshot to an OCR
/// engine, as `virtgpud find --text` does.
#[utoipa::path(post, path = "/v1/heads/{head}/find",
    params(Head, FindQuery),
    request_body(
        content = PngSchema,
        content_type = "image/png",
        description = "Pixels that are more than half transparent are ignored.",
    ),
    responses(
        (status = 200, body = FindAnswer, description = "The first match from the top left, or null."),
    ),
)]
pub async fn find(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<FindQuery>,
    RawBody(body): RawBody,
) -> Result<Json<FindAnswer>> {
    let criteria = criteria(query.region, query.tolerance, query.max_pixels)?;
    let part = reference(body).await?;
    let screen = server.guest.device.screens().capture(head).await;
    if screen.is_stale {
        return Err(ApiError::new(ErrorCode::StalePicture, STALE));
    }
    let frame = screen.frame.ok_or_else(|| no_picture(&server, head))?;
    let found = off_thread(move || Ok(find::find(&frame, &part, criteria))).await?;
    Ok(Json(FindAnswer { found: found.map_err(ApiError::bad_request)?.map(Into::into) }))
}

/// Wait for the picture
#[utoipa::path(post, path = "/v1/heads/{head}/wait",
    params(Head, WaitQuery),
    request_body(
        content(("image/png")),
        description = "For `match`: a picture of the screen or of the region. For `image`: a part to look for. \
                       Pixels that are more than half transparent are ignored.",
    ),
    responses(
        (status = 200, body = WaitAnswer, description = "The condition was met, or the time ran out."),
    ),
)]
pub async fn wait(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<WaitQuery>,
    RawBody(body): RawBody,
) -> Result<Json<WaitAnswer>> {
    let timeout = seconds(query.timeout)?.unwrap_or(DEFAULT_WAIT);
    let criteria = criteria(query.region, query.tolerance, query.max_pixels)?;
    let condition = match query.until {
        Until::Change => Condition::Change,
        Until::Stable => Condition::Stable(
            seconds(query.duration)?
                .ok_or_else(|| ApiError::bad_request("`stable` needs a duration"))?,
        ),
        Until::Match => Condition::Match(reference(body).await?),
        Until::Image => Condition::Part(reference(body).await?),
    };
    let screens = server.guest.device.screens();
    let answer = match wait::wait(screens, head, condition, criteria, timeout).await? {
        Ok(found) => {
            WaitAnswer { met: true, found: found.map(Into::into), ..WaitAnswer::default() }
        }
        Err(miss) => off_thread(|| explain(miss)).await?,
    };
    Ok(Json(answer))
}

/// The answer to a wait that has timed out, with the pictures that show why.
fn explain(Miss { reason, actual, comparison }: Miss) -> io::Result<WaitAnswer> {
    let mut answer = WaitAnswer { met: false, reason: Some(reason), ..WaitAnswer::default() };
    if let Some(frame) = actual {
        answer.actual = Some(BASE64_STANDARD.encode(png::encode_frame(&frame)?));
    }
    if let Some(comparison) = comparison {
        answer.differing_pixels = Some(comparison.differing_pixels());
        answer.diff = Some(BASE64_STANDARD.encode(png::encode(&comparison.diff())?));
    }
    Ok(answer)
}
