//! The routes that look at a head.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use virtgpud_base::sync::lock;
use virtgpud_control::limits::DEFAULT_WAIT;
use virtgpud_control::requests::{
    FindAnswer, FindQuery, Format, RecordQuery, ScreenshotQuery, Until, WaitAnswer, WaitQuery,
};
use virtgpud_control::{ERROR_TRAILER, ErrorCode, STALE, STALE_HEADER};
use virtgpud_ipc::limits::MAX_RECORDINGS;
use virtgpud_screen::{Image, png};

use super::{ApiError, Head, Query, Result, Server, Shared, seconds};
use crate::capture::compare::Criteria;
use crate::capture::record::{Chunks, Recording};
use crate::capture::wait::{Condition, Miss};
use crate::capture::{find, wait};

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}

pub fn no_picture(server: &Server, head: usize) -> ApiError {
    let reason = server.guest.device.screens().signal(head).reason();
    ApiError::new(ErrorCode::NoPicture, format!("head {head} has no picture: {reason}"))
}

pub async fn screenshot(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<ScreenshotQuery>,
) -> Result<impl IntoResponse> {
    let screen = server.guest.device.screens().capture(head).await;
    let frame = if query.cursor { screen.frame_with_cursor() } else { screen.frame };
    let frame = frame.ok_or_else(|| match screen.is_stale {
        true => ApiError::new(
            ErrorCode::StalePicture,
            format!("the renderer is stuck or was reset, and head {head} has no earlier picture"),
        ),
        false => no_picture(&server, head),
    })?;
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

async fn reference(file: Bytes) -> Result<Image> {
    let unusable = |cause| format!("the reference is not a usable PNG: {cause}");
    off_thread(move || png::decode(&file)).await.map_err(unusable).map_err(ApiError::bad_request)
}

pub async fn find(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<FindQuery>,
    body: std::result::Result<Bytes, BytesRejection>,
) -> Result<Json<FindAnswer>> {
    let criteria = criteria(query.region, query.tolerance, query.max_pixels)?;
    let part = reference(body?).await?;
    let screen = server.guest.device.screens().capture(head).await;
    if screen.is_stale {
        return Err(ApiError::new(ErrorCode::StalePicture, STALE));
    }
    let frame = screen.frame.ok_or_else(|| no_picture(&server, head))?;
    let found = off_thread(move || Ok(find::find(&frame, &part, criteria))).await?;
    Ok(Json(FindAnswer { found: found.map_err(ApiError::bad_request)?.map(Into::into) }))
}

pub async fn wait(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<WaitQuery>,
    body: std::result::Result<Bytes, BytesRejection>,
) -> Result<Json<WaitAnswer>> {
    let (body, timeout) = (body?, seconds(query.timeout)?.unwrap_or(DEFAULT_WAIT));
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
    Ok(Json(
        match wait::wait(server.guest.device.screens(), head, condition, criteria, timeout).await? {
            Ok(found) => {
                WaitAnswer { met: true, found: found.map(Into::into), ..WaitAnswer::default() }
            }
            Err(miss) => off_thread(|| explain(miss)).await?,
        },
    ))
}

fn explain(Miss { reason, actual, comparison }: Miss) -> io::Result<WaitAnswer> {
    let attach = |file: io::Result<Vec<u8>>| file.map(|file| BASE64_STANDARD.encode(file));
    Ok(WaitAnswer {
        met: false,
        found: None,
        reason: Some(reason),
        differing_pixels: comparison.as_ref().map(|comparison| comparison.differing_pixels()),
        actual: actual.map(|frame| attach(png::encode_frame(&frame))).transpose()?,
        diff: comparison.map(|it| attach(png::encode(&it.diff()))).transpose()?,
    })
}

/// The recordings that are running. Dropping a sender stops its recording.
#[derive(Default)]
pub struct Recordings {
    running: Mutex<HashMap<u64, oneshot::Sender<()>>>,
    last_id: AtomicU64,
}

pub async fn record(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<RecordQuery>,
    request_headers: HeaderMap,
) -> Result<impl IntoResponse> {
    if query.format == Format::Mp4 && !cfg!(feature = "h264") {
        return Err(ApiError::new(
            ErrorCode::NotImplemented,
            "this virtgpud was built without the `h264` feature; record frames instead",
        ));
    }
    let (device, format) = (&server.guest.device, query.format);
    let (mode, shown) = (device.screens().mode(head), device.status().await?.heads[head].picture);
    let size =
        query.size.map(|text| text.parse()).transpose().map_err(ApiError::bad_request::<String>)?;
    // Firmware and consoles are often smaller than the desktop that follows them.
    let size = size.or(shown.filter(|shown| shown.area() >= mode.area())).unwrap_or(mode);
    let colour = |text: String| u32::from_str_radix(&text, 16).ok().filter(|_| text.len() == 6);
    let background = query
        .background
        .map(|text| colour(text).ok_or_else(|| ApiError::bad_request("a background is RRGGBB")))
        .transpose()?;
    let recording = Recording {
        head,
        format,
        cursor: query.cursor,
        duration: seconds(query.duration)?,
        size,
        background,
    };

    let (id, (stop, stopped)) =
        (server.recordings.last_id.fetch_add(1, Relaxed) + 1, oneshot::channel());
    {
        let mut running = lock(&server.recordings.running);
        running.retain(|_, stop| !stop.is_closed());
        if running.len() >= MAX_RECORDINGS {
            return Err(ApiError::new(
                ErrorCode::TooManyRecordings,
                format!("{MAX_RECORDINGS} recordings are running, which is the most"),
            ));
        }
        running.insert(id, stop);
    }
    let (chunks, work) = recording.start(server.guest.clone(), stopped).await?;
    tokio::spawn(work);
    let kind = if format == Format::Mp4 { "video/mp4" } else { "image/png" };
    let headers = [
        (header::CONTENT_TYPE, kind.to_owned()),
        (header::LOCATION, format!("/v1/recordings/{id}")),
        (header::TRAILER, ERROR_TRAILER.into()),
    ];
    let takes_trailers = request_headers.get(header::TE).is_some_and(|value| value == "trailers");
    Ok((StatusCode::CREATED, headers, recording_body(chunks, takes_trailers)))
}

/// Any client notices a body that is broken off, but that may cost it the last pictures, and tells no reason.
fn recording_body(mut chunks: Chunks, takes_trailers: bool) -> axum::body::Body {
    let chunks = futures_util::stream::poll_fn(move |context| chunks.poll_recv(context));
    axum::body::Body::new(StreamBody::new(chunks.map(move |chunk| match chunk {
        Ok(bytes) => Ok(Frame::data(Bytes::from(bytes))),
        Err(error) if takes_trailers => {
            let reason = HeaderValue::from_str(&error.to_string()).map_err(|_| error)?;
            let name = HeaderName::from_static(ERROR_TRAILER);
            Ok(Frame::trailers(HeaderMap::from_iter([(name, reason)])))
        }
        Err(error) => Err(error),
    })))
}

pub async fn stop_recording(
    State(server): Shared,
    id: std::result::Result<Path<u64>, PathRejection>,
) -> Result<StatusCode> {
    let Path(id) = id?;
    let stop = lock(&server.recordings.running).remove(&id).filter(|stop| !stop.is_closed());
    stop.map(|_| StatusCode::NO_CONTENT)
        .ok_or_else(|| ApiError::new(ErrorCode::NoSuchRecording, "no such recording is running"))
}
