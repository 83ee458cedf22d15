//! The routes of the control API. `openapi.json` describes them.

mod agent;
mod input;
mod monitor;
mod screen;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Path, State};
use axum::http::header;
use axum::http::request::Parts;
use axum::routing::{MethodRouter, delete, get, post, put};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use virtgpud_control::limits::{MAX_AGENT_CLIPBOARD_BYTES, MAX_DURATION, MAX_REFERENCE_BYTES};
use virtgpud_control::{ApiError, ErrorCode, Metrics};
use virtgpud_net::{Listener, http};

pub use self::agent::upload;
use self::screen::Recordings;
use super::guest::Guest;
use super::status::Reporter;
use crate::limits::MAX_CONTROL_CONNECTIONS;

const OPENAPI: &str = include_str!("openapi.json");

type Result<T> = std::result::Result<T, ApiError>;
type Shared = State<Arc<Server>>;

pub struct Server {
    guest: Guest,
    reporter: Arc<Reporter>,
    recordings: Recordings,
}

impl Server {
    pub fn new(guest: Guest, reporter: Arc<Reporter>) -> Arc<Self> {
        Arc::new(Self { guest, reporter, recordings: Recordings::default() })
    }

    /// Serves `more` routes too.
    pub async fn listen(self: Arc<Self>, listener: Listener, more: Router) -> std::io::Result<()> {
        let routes = router(self).merge(more);
        let places = Arc::new(Semaphore::new(MAX_CONTROL_CONNECTIONS));
        loop {
            let place = places.clone().acquire_owned().await.map_err(std::io::Error::other)?;
            let (stream, routes) = (listener.accept().await.0, routes.clone());
            tokio::spawn(async move {
                http::serve_connection(stream, routes).await;
                drop(place);
            });
        }
    }
}

fn routes() -> [(&'static str, MethodRouter<Arc<Server>>); 22] {
    [
        (
            "/v1/status",
            get(async |State(server): Shared| Result::Ok(Json(server.reporter.status().await?))),
        ),
        ("/v1/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], OPENAPI))),
        (
            "/metrics",
            get(async |State(server): Shared| {
                let status = server.reporter.status().await?;
                Result::Ok(
                    Metrics(vec![(status.name.clone(), status.into())]).respond(Default::default()),
                )
            }),
        ),
        ("/v1/heads/{head}/screenshot", get(screen::screenshot)),
        ("/v1/heads/{head}/mode", put(monitor::set_mode)),
        ("/v1/heads/{head}/plug", post(monitor::plug)),
        ("/v1/heads/{head}/unplug", post(monitor::unplug)),
        (
            "/v1/heads/{head}/find",
            post(screen::find).layer(DefaultBodyLimit::max(MAX_REFERENCE_BYTES)),
        ),
        (
            "/v1/heads/{head}/wait",
            post(screen::wait).layer(DefaultBodyLimit::max(MAX_REFERENCE_BYTES)),
        ),
        ("/v1/heads/{head}/recordings", post(screen::record)),
        ("/v1/recordings/{id}", delete(screen::stop_recording)),
        ("/v1/heads/{head}/click", post(input::click)),
        ("/v1/heads/{head}/move", post(input::point)),
        ("/v1/heads/{head}/drag", post(input::drag)),
        ("/v1/heads/{head}/scroll", post(input::scroll)),
        ("/v1/hold", post(input::hold)),
        ("/v1/release", post(input::release)),
        ("/v1/keys", post(input::keys)),
        ("/v1/text", post(input::text)),
        ("/v1/power", post(input::power)),
        (
            "/v1/clipboard",
            get(agent::get_clipboard)
                .put(agent::set_clipboard)
                .layer(DefaultBodyLimit::max(MAX_AGENT_CLIPBOARD_BYTES)),
        ),
        ("/v1/files", post(agent::send_file)),
    ]
}

fn router(server: Arc<Server>) -> Router {
    routes()
        .into_iter()
        .fold(Router::new(), |router, (path, methods)| router.route(path, methods))
        .fallback(async || ApiError::new(ErrorCode::NoSuchRoute, "there is no such route"))
        .method_not_allowed_fallback(async || {
            ApiError::new(ErrorCode::MethodNotAllowed, "the route has no such method")
        })
        .with_state(server)
}

/// A head from the path, which exists.
struct Head(usize);

impl FromRequestParts<Arc<Server>> for Head {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self> {
        let Path(head) = Path::<usize>::from_request_parts(parts, server).await?;
        let last = server.guest.device.screens().count() - 1;
        if head > last {
            return Err(ApiError::new(
                ErrorCode::NoSuchHead,
                format!("there is no head {head}; the last is {last}"),
            ));
        }
        Ok(Self(head))
    }
}

/// The query string, with our own kind of error.
struct Query<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Ok(Self(axum::extract::Query::try_from_uri(&parts.uri)?.0))
    }
}

/// A JSON body, whatever its declared type: `curl -d` declares a form.
struct Body<T>(T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: axum::extract::Request, state: &S) -> Result<Self> {
        Ok(Self(Json::from_bytes(&axum::body::Bytes::from_request(request, state).await?)?.0))
    }
}

fn seconds(value: Option<f64>) -> Result<Option<Duration>> {
    let convert = |seconds| {
        Duration::try_from_secs_f64(seconds).ok().filter(|&duration| duration <= MAX_DURATION)
    };
    value
        .map(|seconds| {
            convert(seconds).ok_or_else(|| {
                ApiError::bad_request(format!("{seconds} is not a possible number of seconds"))
            })
        })
        .transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `tests/scripted/api.rs` holds the methods, parameters and fields against the running server.
    #[test]
    fn the_openapi_file_has_exactly_our_paths() {
        let file: serde_json::Value = serde_json::from_str(OPENAPI).unwrap();
        let mut ours = routes().map(|(path, _)| path);
        ours.sort_unstable();
        assert_eq!(file["paths"].as_object().unwrap().keys().collect::<Vec<_>>(), ours);
    }
}
