//! The web viewer's server, for browsers and for a gateway.

mod about;
mod access;
mod exchange;
mod overview;
mod session;
mod sound;

use std::io;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Query, Request, State, WebSocketUpgrade};
use axum::http::{StatusCode, Uri};
use axum::middleware::{from_fn_with_state, map_request, map_response};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post, put};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use virtgpud_control::ApiError;
use virtgpud_control::limits::{MAX_AGENT_CLIPBOARD_BYTES, MAX_TEXT_BYTES};
use virtgpud_ipc::console::Options;
use virtgpud_ipc::limits::STOP_NOTICE_DEADLINE;
use virtgpud_net::{Listener, Peer, http};
use virtgpud_viewer::limits::MAX_VIEWERS;
use virtgpud_viewer::{About, HEADERS, assets, socket};

use self::access::ViewOnly;
use self::session::Pastes;
#[cfg(any(test, fuzzing))]
pub use self::session::fuzz;
use super::credentials::Credentials;
use super::guest::Guest;
use super::status::Reporter;
use super::vnc::{self, Seat};
use crate::limits::{MAX_CLIPBOARD_BYTES, MAX_CLIPBOARD_UPLOADS};

const NO_PASTING: &str = "this server's --clipboard lets nothing into the guest";

pub struct Server {
    vnc: Arc<vnc::Server>,
    guest: Guest,
    credentials: Arc<Credentials>,
    reporter: Arc<Reporter>,
    options: Options,
    /// A permit for each page that may be open, and for each that may listen to the sound.
    sessions: Arc<Semaphore>,
    listeners: Arc<Semaphore>,
    clipboard_uploads: Semaphore,
    pastes: Arc<Pastes>,
    is_stopping: watch::Sender<bool>,
}

impl Server {
    pub fn new(
        vnc: Arc<vnc::Server>,
        guest: Guest,
        credentials: Arc<Credentials>,
        reporter: Arc<Reporter>,
        options: &Options,
    ) -> Arc<Self> {
        Arc::new(Self {
            vnc,
            guest,
            credentials,
            reporter,
            options: options.clone(),
            sessions: Arc::new(Semaphore::new(MAX_VIEWERS)),
            listeners: Arc::new(Semaphore::new(MAX_VIEWERS)),
            clipboard_uploads: Semaphore::new(MAX_CLIPBOARD_UPLOADS),
            pastes: Arc::default(),
            is_stopping: watch::Sender::default(),
        })
    }

    /// Tells the open pages that the backend is stopping, so that they do not blame their link.
    pub async fn announce_stop(&self) {
        self.is_stopping.send_replace(true);
        let _ = timeout(STOP_NOTICE_DEADLINE, self.sessions.acquire_many(MAX_VIEWERS as u32)).await;
    }

    /// For a socket whose permissions do the job of the token.
    pub fn trusting_routes(self: &Arc<Self>) -> Router {
        viewer_routes(self).layer(Extension(Peer::default())).with_state(self.clone())
    }

    pub async fn listen(self: Arc<Self>, listener: Listener) -> io::Result<()> {
        let routes = router(&self);
        loop {
            let (stream, peer) = listener.accept().await;
            let Some(pass) = self.vnc.admit(peer, listener.has_room()) else { continue };
            let tls = self.credentials.security().tls.clone();
            tokio::spawn(http::serve_untrusted(stream, peer, pass, tls, routes.clone()));
        }
    }
}

fn viewer_routes(server: &Arc<Server>) -> Router<Arc<Server>> {
    Router::new()
        .route("/type", post(exchange::type_text).layer(DefaultBodyLimit::max(MAX_TEXT_BYTES)))
        .route("/files", post(exchange::send_file))
        .route(
            "/clipboard",
            put(exchange::paste).layer(DefaultBodyLimit::max(MAX_AGENT_CLIPBOARD_BYTES)),
        )
        // Each of these checks guards all the routes above it.
        .route_layer(from_fn_with_state(server.clone(), access::require_pasting))
        .route("/clipboard", get(exchange::copy))
        .route_layer(from_fn_with_state(server.clone(), access::require_control))
        // With a POST, a browser names its origin as it does for a WebSocket, and can read a refusal.
        .route("/about", get(about).post(about))
        .route("/session", get(session::serve))
        .route("/websockify", get(websockify))
        .route("/sound", get(sound::serve))
        .route("/status", get(overview::status))
        .route("/thumbnail", get(overview::thumbnail))
}

fn router(server: &Arc<Server>) -> Router {
    let routes = viewer_routes(server)
        .route_layer(from_fn_with_state(server.clone(), access::require_token))
        .route("/", get(access::page))
        .route_layer(from_fn_with_state(server.clone(), access::require_own_site))
        .fallback(async |uri: Uri| {
            assets::find(assets::FILES, uri.path().trim_start_matches('/'))
                .unwrap_or_else(|| add_slash(&uri))
        })
        .layer(map_response(async |response: Response| (HEADERS, response)))
        .with_state(server.clone());
    Router::new().fallback_service(routes).layer(map_request(drop_folders))
}

/// A proxy may pass on the sub-path under which it shows the page.
async fn drop_folders(mut request: Request) -> Request {
    let folders = request.uri().path().rfind('/').unwrap_or_default();
    let rest = request.uri().path_and_query().and_then(|it| it.as_str()[folders..].parse().ok());
    *request.uri_mut() = rest.unwrap_or_default();
    request
}

/// The page's own links are relative, so its sub-path must end in a slash.
fn add_slash(uri: &Uri) -> Response {
    match uri.query().filter(|query| query.contains("token=")) {
        Some(query) => Redirect::temporary(&format!(".{}/?{query}", uri.path())).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

async fn about(
    State(server): State<Arc<Server>>,
    ViewOnly(view_only): ViewOnly,
) -> Result<Json<About>, ApiError> {
    Ok(Json(server.about(view_only).await?))
}

#[derive(Deserialize)]
struct Choice {
    #[serde(default)]
    head: usize,
}

async fn websockify(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    Query(Choice { head }): Query<Choice>,
    ViewOnly(view_only): ViewOnly,
    upgrade: WebSocketUpgrade,
) -> Response {
    if head >= server.guest.device.screens().count() {
        return (StatusCode::NOT_FOUND, "there is no such head").into_response();
    }
    let Some(pass) = server.vnc.admit(peer, true) else {
        return (StatusCode::SERVICE_UNAVAILABLE, "there are too many connections").into_response();
    };
    socket::limit(upgrade, MAX_CLIPBOARD_BYTES + 8).protocols(["binary"]).on_upgrade(
        async move |websocket| {
            let (stream, pump) = socket::bridge(websocket, peer);
            // The token has done the job of a password, and HTTPS that of VeNCrypt.
            let open = vnc::Security::default();
            tokio::join!(
                server.vnc.serve(stream, peer, Seat { head, view_only }, &open, pass),
                pump
            );
        },
    )
}
