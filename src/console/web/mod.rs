//! The web viewer: its page, RFB over a WebSocket, and sound over another.

mod access;
mod socket;
mod sound;

use std::io;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Query, State, WebSocketUpgrade};
use axum::http::{HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router, middleware};
use log::debug;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::credentials::Credentials;
use super::guest::Guest;
use super::{http, vnc};
use crate::control::{AgentStatus, ApiError};
use crate::evdev::Kind;
use crate::ipc::console::Options;
use crate::limits::{MAX_CLIPBOARD_BYTES, MAX_TEXT_BYTES, MAX_VIEWERS, REQUEST_DEADLINE};
use crate::net::{Listener, Peer, Stream};

const JAVASCRIPT: &str = "text/javascript";
const ASSETS: [(&str, &str, &str); 8] = [
    ("/viewer.css", "text/css", include_str!("viewer/viewer.css")),
    ("/viewer.js", JAVASCRIPT, include_str!("viewer/viewer.js")),
    ("/rfb.js", JAVASCRIPT, include_str!("viewer/rfb.js")),
    ("/decoders.js", JAVASCRIPT, include_str!("viewer/decoders.js")),
    ("/reader.js", JAVASCRIPT, include_str!("viewer/reader.js")),
    ("/input.js", JAVASCRIPT, include_str!("viewer/input.js")),
    ("/sound.js", JAVASCRIPT, include_str!("viewer/sound.js")),
    ("/scancodes.js", JAVASCRIPT, include_str!("viewer/scancodes.js")),
];
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

pub struct Server {
    vnc: Arc<vnc::Server>,
    guest: Guest,
    credentials: Arc<Credentials>,
    options: Options,
    /// A permit for each page that may listen to the sound.
    listeners: Arc<Semaphore>,
}

impl Server {
    pub fn new(
        vnc: Arc<vnc::Server>,
        guest: Guest,
        credentials: Arc<Credentials>,
        options: &Options,
    ) -> Self {
        Self {
            vnc,
            guest,
            credentials,
            options: options.clone(),
            listeners: Arc::new(Semaphore::new(MAX_VIEWERS)),
        }
    }

    pub async fn listen(self, listener: Listener) -> io::Result<()> {
        let server = Arc::new(self);
        let routes = router(&server);
        loop {
            let (stream, peer) = listener.accept().await;
            let Some(pass) = server.vnc.admit(peer) else { continue };
            let (server, routes) = (server.clone(), routes.clone().layer(Extension(peer)));
            tokio::spawn(async move {
                match server.secure(stream).await {
                    Ok(stream) => http::serve_connection(stream, routes).await,
                    Err(error) => debug!("no TLS with {peer}: {error}"),
                }
                drop(pass);
            });
        }
    }

    async fn secure(&self, stream: Stream) -> io::Result<Stream> {
        let Some(tls) = self.credentials.security().tls.clone() else { return Ok(stream) };
        Ok(Box::new(timeout(REQUEST_DEADLINE, tls.accept(stream)).await??))
    }
}

fn router(server: &Arc<Server>) -> Router {
    let page =
        ([(header::CONTENT_TYPE, "text/html; charset=utf-8")], include_str!("viewer/index.html"));
    let mut routes = Router::new()
        .route("/", get(page))
        .route("/about", get(about))
        .route("/type", post(type_text).layer(DefaultBodyLimit::max(MAX_TEXT_BYTES)))
        .route("/websockify", get(websockify))
        .route("/sound", get(sound::serve))
        .route_layer(middleware::from_fn_with_state(server.clone(), access::require_token));
    // These are the same for everyone, and a page cannot pass its token on to its imports.
    for (path, kind, text) in ASSETS {
        routes = routes.route(path, get(([(header::CONTENT_TYPE, kind)], text)));
    }
    routes
        .layer(middleware::from_fn_with_state(server.clone(), access::require_own_site))
        .layer(middleware::map_response(async |response: Response| (HEADERS, response)))
        .with_state(server.clone())
}

async fn about(State(server): State<Arc<Server>>) -> Result<Json<serde_json::Value>, ApiError> {
    let device = server.guest.device.status().await?;
    Ok(Json(json!({
        "name": server.options.title(),
        "renderer": device.renderer.name.map_or("2D".into(), |name| format!("3D on {name}")),
        "heads": device.heads.len(),
        "viewOnly": server.options.view_only,
        "hasMouse": server.guest.input.is_listening(Kind::Mouse),
        "servesAgent": server.guest.agent.status() != AgentStatus::Off,
        "hasSound": server.guest.sound.is_some(),
        "hasOpus": cfg!(feature = "opus"),
    })))
}

async fn type_text(State(server): State<Arc<Server>>, text: String) -> Response {
    if server.options.view_only {
        return (StatusCode::FORBIDDEN, "this server is view-only").into_response();
    } else if !server.options.clipboard.allows_to_guest() {
        return (StatusCode::FORBIDDEN, "this server's --clipboard allows no pasting")
            .into_response();
    }
    match server.guest.input.type_text(&text, None).await {
        Ok(()) => StatusCode::NO_CONTENT.into_response(),
        Err(error) => (StatusCode::CONFLICT, error.to_string()).into_response(),
    }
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
    upgrade: WebSocketUpgrade,
) -> Response {
    if head >= server.guest.device.screens().count() {
        return (StatusCode::NOT_FOUND, "there is no such head").into_response();
    }
    let Some(pass) = server.vnc.admit(peer) else {
        return (StatusCode::SERVICE_UNAVAILABLE, "there are too many connections").into_response();
    };
    let limit = MAX_CLIPBOARD_BYTES + 8;
    upgrade.protocols(["binary"]).max_message_size(limit).max_frame_size(limit).on_upgrade(
        async move |websocket| {
            let (stream, pump) = socket::bridge(websocket, peer);
            // The token has done the job of a password, and HTTPS that of VeNCrypt.
            let open = vnc::Security::default();
            tokio::join!(server.vnc.serve(stream, peer, head, &open, pass), pump);
        },
    )
}
