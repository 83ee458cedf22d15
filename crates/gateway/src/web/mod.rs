//! The gateway's HTTPS server.
//!
//! `/` is the list of machines, and `/api` what that page asks. A machine's console lies under
//! `/m/NAME/`, and that of a share link under `/s/TOKEN/`. All links are relative.

mod api;
mod channel;
mod console;
mod guard;
mod logins;
mod metrics;
mod route;

use std::sync::Arc;

use anyhow::Result;
use axum::body::to_bytes;
use axum::extract::{FromRequest, Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{Html, Response};
use axum::routing::{any, delete, get};
use axum::{Json, Router};
use log::error;
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use virtgpud_control::{ApiError, ErrorCode};
use virtgpud_net::limits::REQUEST_DEADLINE;
use virtgpud_net::{Limiter, Listener, Peer, http};
use virtgpud_viewer::{HEADERS, assets};

pub use self::channel::{Channel, Channels};
pub use self::route::Route;
use super::login::proxy;
use super::records::Journal;
use super::{Gateway, store};
use crate::limits::{MAX_FORM_BYTES, MAX_GATEWAY_CONNECTIONS, MAX_GATEWAY_CONNECTIONS_PER_HOST};

const PAGE: &str = include_str!("page/index.html");
const FILES: &[(&str, &str)] = virtgpud_viewer::files![
    "api.js",
    "cards.js",
    "gateway.css",
    "gateway.js",
    "login.js",
    "place.js",
    "sharing.js"
];

type Shared = State<Arc<Gateway>>;

pub async fn listen(gateway: Arc<Gateway>, listener: Listener) {
    let routes = router(&gateway);
    let places = Limiter::new(MAX_GATEWAY_CONNECTIONS, MAX_GATEWAY_CONNECTIONS_PER_HOST);
    loop {
        let (stream, peer) = listener.accept().await;
        let config = gateway.config();
        let is_proxy = config.settings.proxy.as_ref().is_some_and(|it| proxy::is_trusted(it, peer));
        let counted_as = if is_proxy { Peer::default() } else { peer };
        let Some(pass) = places.admit(counted_as, listener.has_room()) else { continue };
        tokio::spawn(http::serve_untrusted(stream, peer, pass, config.tls.clone(), routes.clone()));
    }
}

pub(super) fn router(gateway: &Arc<Gateway>) -> Router {
    Router::new()
        .route("/", get(Html(PAGE)))
        .route("/{file}", get(async |Path(name): Path<String>| file(&name)))
        .route("/metrics", get(metrics::serve))
        .route("/api/machines", get(api::machines))
        .route("/api/shares", get(api::shares).post(api::share))
        .route("/api/shares/{id}", delete(api::revoke))
        .route("/api/login", get(logins::ways).post(logins::with_password).delete(logins::log_out))
        .route("/openid/start", get(logins::start_openid))
        .route("/openid/callback", get(logins::finish_openid))
        .route("/{door}/{key}", get(console::add_slash))
        .route("/{door}/{key}/", get(console::page))
        .route("/{door}/{key}/{route}", any(console::serve))
        .layer(from_fn_with_state(gateway.clone(), guard::require_own_site))
        .route("/healthz", get(health))
        .layer(map_response(async |response: Response| (HEADERS, response)))
        .with_state(gateway.clone())
}

fn file(name: &str) -> Result<Response, StatusCode> {
    assets::find(FILES, name)
        .or_else(|| assets::find(assets::FILES, name))
        .ok_or(StatusCode::NOT_FOUND)
}

/// Without its records, the gateway lets nobody in.
async fn health(State(gateway): Shared) -> (StatusCode, &'static str) {
    if !gateway.records.audit.is_writable() {
        (StatusCode::SERVICE_UNAVAILABLE, "the audit log cannot be written; is the disk full?\n")
    } else if !gateway.records.store.is_readable() {
        (StatusCode::SERVICE_UNAVAILABLE, "the state file cannot be read\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

/// A small JSON body. Its type must be declared, which a form on another site cannot do.
struct JsonBody<T>(T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let (head, body) = request.into_parts();
        let body = timeout(REQUEST_DEADLINE, to_bytes(body, MAX_FORM_BYTES))
            .await
            .ok()
            .and_then(Result::ok);
        let body =
            body.ok_or_else(|| ApiError::bad_request("the request is too long or too slow"))?;
        Ok(Self(Json::from_request(Request::from_parts(head, body.into()), state).await?.0))
    }
}

/// The cause names files of the host, so it goes only to the log.
fn internal(cause: anyhow::Error) -> ApiError {
    error!("{cause:#}");
    ApiError::new(ErrorCode::Internal, "the gateway cannot keep its records; see its log")
}

impl Gateway {
    /// Call it before each thing that a visitor does and that goes in the audit log.
    fn charge(&self, visitor: &str) -> Result<(), ApiError> {
        if self.records.audit.has_room_for(visitor) {
            return Ok(());
        }
        Err(ApiError::new(ErrorCode::RateLimited, "you have done that too often; wait a little"))
    }

    /// Changes the store, off the thread that serves the consoles.
    async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        edit: impl FnOnce(&mut store::State, &mut Journal) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let gateway = self.clone();
        let outcome = spawn_blocking(move || {
            gateway.records.change(|state, journal| Ok(edit(state, journal)?))
        })
        .await;
        outcome
            .map_err(|cause| internal(cause.into()))?
            .map_err(|cause| cause.downcast().unwrap_or_else(internal))
    }
}
