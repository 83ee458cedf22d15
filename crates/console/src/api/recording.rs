//! The routes that start and stop recordings.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::{Body, Bytes};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::sync::oneshot;
use virtgpud_base::sync::lock;
use virtgpud_control::requests::{Format, RecordQuery};
use virtgpud_control::{ApiError, ERROR_TRAILER, ErrorCode};
use virtgpud_ipc::limits::MAX_RECORDINGS;
use virtgpud_screen::Size;

use super::extract::{Head, Query, parse_size, seconds};
use super::{Result, Server, Shared};
use crate::capture::record::{Chunks, Recording};

/// The recordings that are running.
#[derive(Default)]
pub struct Recordings {
    /// Dropping a sender stops its recording. A recording that ends by itself closes its sender.
    running: Mutex<HashMap<u64, oneshot::Sender<()>>>,
    last_id: AtomicU64,
}

impl Recordings {
    /// Admits a recording if there is room. Returns its id, and the receiver that tells it to stop.
    fn add(&self) -> Result<(u64, oneshot::Receiver<()>)> {
        let mut running = lock(&self.running);
        running.retain(|_, stop| !stop.is_closed());
        if running.len() >= MAX_RECORDINGS {
            let message = format!("{MAX_RECORDINGS} recordings are running, which is the most");
            return Err(ApiError::new(ErrorCode::TooManyRecordings, message));
        }
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let (stop, stopped) = oneshot::channel();
        running.insert(id, stop);
        Ok((id, stopped))
    }

    fn stop(&self, id: u64) -> Result<()> {
        match lock(&self.running).remove(&id) {
            Some(stop) if !stop.is_closed() => Ok(()),
            _ => Err(ApiError::new(ErrorCode::NoSuchRecording, "no such recording is running")),
        }
    }
}

/// Record a head
#[utoipa::path(post, path = "/v1/heads/{head}/recordings",
    params(Head, RecordQuery),
    responses((
        status = 201,
        content(("video/mp4"), ("image/png")),
        description = "The recording, streamed until its duration is over, it is deleted, or the client leaves. \
                       One that fails is broken off; with `TE: trailers` in the request, it ends with the reason \
                       in the trailer `Virtgpud-Error` instead.",
        headers(("Location" = String, description = "The path at which to stop it.")),
    )),
)]
pub async fn record(
    State(server): Shared,
    Head(head): Head,
    Query(query): Query<RecordQuery>,
    request_headers: HeaderMap,
) -> Result<impl IntoResponse> {
    let format = query.format;
    if format == Format::Mp4 && !cfg!(feature = "h264") {
        return Err(ApiError::new(
            ErrorCode::NotImplemented,
            "this virtgpud was built without the `h264` feature; record frames instead",
        ));
    }
    let default_size = default_size(&server, head).await?;
    let recording = Recording {
        head,
        format,
        cursor: query.cursor,
        size: parse_size(query.size.as_deref())?.unwrap_or(default_size),
        background: query.background.as_deref().map(parse_colour).transpose()?,
        duration: seconds(query.duration)?,
        encoders: server.reporter.supervisor.encoders.clone(),
    };

    let (id, stopped) = server.recordings.add()?;
    let (chunks, work) = recording.start(server.guest.clone(), stopped).await?;
    tokio::spawn(work);

    let media_type = if format == Format::Mp4 { "video/mp4" } else { "image/png" };
    let headers = [
        (header::CONTENT_TYPE, media_type.to_owned()),
        (header::LOCATION, format!("/v1/recordings/{id}")),
        (header::TRAILER, ERROR_TRAILER.into()),
    ];
    let takes_trailers = request_headers.get(header::TE).is_some_and(|value| value == "trailers");
    Ok((StatusCode::CREATED, headers, recording_body(chunks, takes_trailers)))
}

/// The size of a video if the request names none: the larger of the head's picture and its
/// preferred mode. Firmware and text consoles are often smaller than the desktop that follows them.
async fn default_size(server: &Server, head: usize) -> Result<Size> {
    let device = &server.guest.device;
    let mode = device.screens().mode(head);
    match device.status().await?.heads[head].picture {
        Some(shown) if shown.area() >= mode.area() => Ok(shown),
        _ => Ok(mode),
    }
}

fn parse_colour(text: &str) -> Result<u32> {
    match u32::from_str_radix(text, 16) {
        Ok(colour) if text.len() == "RRGGBB".len() => Ok(colour),
        _ => Err(ApiError::bad_request("a background is RRGGBB")),
    }
}

/// Streams `chunks`, and reports a failure in a trailer if the client takes one.
///
/// Otherwise the body is broken off. Any client notices that, but it may lose the last pictures,
/// and it learns no reason.
fn recording_body(mut chunks: Chunks, takes_trailers: bool) -> Body {
    let chunks = stream::poll_fn(move |context| chunks.poll_recv(context));
    Body::new(StreamBody::new(chunks.map(move |chunk| match chunk {
        Ok(bytes) => Ok(Frame::data(Bytes::from(bytes))),
        Err(error) if takes_trailers => {
            let reason = HeaderValue::from_str(&error.to_string()).map_err(|_| error)?;
            let name = HeaderName::from_static(ERROR_TRAILER);
            Ok(Frame::trailers(HeaderMap::from_iter([(name, reason)])))
        }
        Err(error) => Err(error),
    })))
}

/// Stop a recording
#[utoipa::path(delete, path = "/v1/recordings/{id}",
    params(("id" = u64, Path, description = "The end of the recording's `Location`.")),
    responses((status = 204, description = "Its stream ends after the last picture.")),
)]
pub async fn stop_recording(
    State(server): Shared,
    id: std::result::Result<Path<u64>, PathRejection>,
) -> Result<StatusCode> {
    let Path(id) = id?;
    server.recordings.stop(id)?;
    Ok(StatusCode::NO_CONTENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_that_ends_makes_room_for_another() {
        let recordings = Recordings::default();
        let mut running: Vec<_> = (0..MAX_RECORDINGS).map(|_| recordings.add().unwrap()).collect();
        assert_eq!(recordings.add().unwrap_err().code, ErrorCode::TooManyRecordings);

        let (ended, stopped) = running.remove(0);
        drop(stopped);
        assert!(recordings.add().is_ok());
        assert_eq!(recordings.stop(ended).unwrap_err().code, ErrorCode::NoSuchRecording);
        assert!(recordings.stop(running[0].0).is_ok());
    }
}
