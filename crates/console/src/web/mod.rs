//! The web viewer's server, for browsers and for a gateway.
//!
//! A page opens one `/session` for its input and for news of the VM, one `/websockify` for each
//! head's picture, `/sound` and `/microphone`. Each handler names the right that it needs as an argument, and
//! `access` refuses the request if the viewer lacks it.

mod access;
mod downloads;
mod exchange;
mod microphone;
mod overview;
mod rfb;
mod session;
mod sound;
mod subpath;

use std::io;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::Uri;
use axum::middleware::{from_fn_with_state, map_request, map_response};
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::{Extension, Router};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use virtgpud_control::limits::{MAX_AGENT_CLIPBOARD_BYTES, MAX_TEXT_BYTES};
use virtgpud_ipc::console::Options;
use virtgpud_ipc::limits::STOP_NOTICE_DEADLINE;
use virtgpud_net::{Listener, Peer, http};
use virtgpud_viewer::limits::MAX_VIEWERS;
use virtgpud_viewer::{HEADERS, Pastes, assets};

use self::overview::PublicStatus;
#[cfg(any(test, fuzzing))]
pub use self::session::fuzz;
use crate::credentials::Credentials;
use crate::limits::{MAX_CLIPBOARD_UPLOADS, MAX_DOWNLOADS};
use crate::session::Sessions;
use crate::status::Reporter;
use crate::vnc;

/// The state that all of the web viewer's routes share.
pub struct Server {
    sessions: Arc<Sessions>,
    /// Speaks RFB on the WebSockets that carry pictures.
    vnc: Arc<vnc::Server>,
    credentials: Arc<Credentials>,
    status: PublicStatus,
    options: Options,
    /// One permit for each page that may be open.
    pages: Arc<Semaphore>,
    /// One permit for each page that may listen to the sound.
    sound_listeners: Arc<Semaphore>,
    clipboard_uploads: Semaphore,
    /// One permit for each download or listing that may be under way.
    downloads: Arc<Semaphore>,
    pastes: Arc<Pastes>,
    is_stopping: watch::Sender<bool>,
}

impl Server {
    /// Makes a server that does not listen yet.
    pub fn new(
        sessions: Arc<Sessions>,
        vnc: Arc<vnc::Server>,
        credentials: Arc<Credentials>,
        reporter: Arc<Reporter>,
        options: &Options,
    ) -> Arc<Self> {
        Arc::new(Self {
            sessions,
            vnc,
            credentials,
            status: PublicStatus::new(reporter),
            options: options.clone(),
            pages: Arc::new(Semaphore::new(MAX_VIEWERS)),
            sound_listeners: Arc::new(Semaphore::new(MAX_VIEWERS)),
            clipboard_uploads: Semaphore::new(MAX_CLIPBOARD_UPLOADS),
            downloads: Arc::new(Semaphore::new(MAX_DOWNLOADS)),
            pastes: Arc::default(),
            is_stopping: watch::Sender::default(),
        })
    }

    /// Tells the open pages that the backend is stopping, so that they do not blame their link.
    /// Waits briefly for them to hang up.
    pub async fn announce_stop(&self) {
        self.is_stopping.send_replace(true);
        let all_closed = self.pages.acquire_many(MAX_VIEWERS as u32);
        let _ = timeout(STOP_NOTICE_DEADLINE, all_closed).await;
    }

    /// The viewer's routes without the token check, for a socket whose file permissions do that job.
    pub fn routes_without_token(self: &Arc<Self>) -> Router {
        viewer_routes().layer(Extension(Peer::default())).with_state(self.clone())
    }

    /// Serves browsers on `listener`, forever.
    pub async fn listen(self: Arc<Self>, listener: Listener) -> io::Result<()> {
        let routes = public_routes(&self);
        loop {
            let (stream, peer) = listener.accept().await;
            let Some(permit) = self.sessions.admit(peer, listener.has_room()) else { continue };
            let tls = self.credentials.security().tls.clone();
            tokio::spawn(http::serve_untrusted(stream, peer, permit, tls, routes.clone()));
        }
    }
}

/// The routes for a viewer that has logged in.
fn viewer_routes() -> Router<Arc<Server>> {
    let paste = put(exchange::paste).layer(DefaultBodyLimit::max(MAX_AGENT_CLIPBOARD_BYTES));
    Router::new()
        .route("/type", post(exchange::type_text).layer(DefaultBodyLimit::max(MAX_TEXT_BYTES)))
        .route("/files", post(exchange::send_file))
        .route("/downloads", get(downloads::list))
        .route("/download", get(downloads::send))
        .route("/clipboard", paste.get(exchange::copy))
        // With a POST, a browser names its origin as it does for a WebSocket, and can read a refusal.
        .route("/about", get(overview::about).post(overview::about))
        .route("/session", get(session::serve))
        .route("/websockify", get(rfb::serve))
        .route("/sound", get(sound::serve))
        .route("/microphone", get(microphone::serve))
        .route("/status", get(overview::status))
        .route("/thumbnail", get(overview::thumbnail))
}

/// All that a browser can reach: the page and its files, and behind the token the viewer's routes.
fn public_routes(server: &Arc<Server>) -> Router {
    let routes = viewer_routes()
        // A route layer guards only the routes above it.
        .route_layer(from_fn_with_state(server.clone(), access::require_token))
        .route("/", get(access::page))
        .route_layer(from_fn_with_state(server.clone(), access::require_own_site))
        .fallback(asset)
        .layer(map_response(async |response: Response| (HEADERS, response)))
        .with_state(server.clone());
    // The path must be rewritten before it is routed, which takes an outer router.
    Router::new().fallback_service(routes).layer(map_request(subpath::strip))
}

/// Serves one of the page's files. Any other path may be a proxy's sub-path that lacks its slash.
async fn asset(uri: Uri) -> Response {
    let name = uri.path().trim_start_matches('/');
    assets::find(assets::FILES, name).unwrap_or_else(|| subpath::add_slash(&uri))
}
