//! The gateway's HTTPS server.
//!
//! `/` is the list of machines, and `/api` what that page asks. A machine's console lies under
//! `/m/NAME/`, and that of a share link under `/s/TOKEN/`. All links are relative.

mod api;
mod console;
mod cookies;
mod extract;
mod logins;
mod metrics;
mod openid;
mod recording;
mod site;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{Html, Response};
use axum::routing::{any, delete, get};
use include_dir::{Dir, include_dir};
use virtgpud_net::{Limiter, Listener, Peer, http};
use virtgpud_viewer::{HEADERS, assets};

use self::extract::Shared;
use crate::gateway::Gateway;
use crate::limits::{MAX_GATEWAY_CONNECTIONS, MAX_GATEWAY_CONNECTIONS_PER_HOST};
use crate::login::proxy;

const PAGE: &str = include_str!("page/index.html");
static FILES: &Dir = &include_dir!("$CARGO_MANIFEST_DIR/src/web/page");

/// Serves browsers for ever.
pub async fn listen(gateway: Arc<Gateway>, listener: Listener) {
    let routes = router(&gateway);
    let limiter = Limiter::new(MAX_GATEWAY_CONNECTIONS, MAX_GATEWAY_CONNECTIONS_PER_HOST);
    loop {
        let (stream, peer) = listener.accept().await;
        let config = gateway.config();
        let is_proxy = config
            .settings
            .proxy
            .as_ref()
            .is_some_and(|settings| proxy::is_trusted(settings, peer));
        // A proxy brings many people, so it counts as loopback, which has no limit of its own.
        let counted_as = if is_proxy { Peer::default() } else { peer };
        let Some(permit) = limiter.admit(counted_as, listener.has_room()) else { continue };
        tokio::spawn(http::serve_untrusted(
            stream,
            peer,
            permit,
            config.tls.clone(),
            routes.clone(),
        ));
    }
}

pub fn router(gateway: &Arc<Gateway>) -> Router {
    Router::new()
        .route("/", get(Html(PAGE)))
        .route("/{file}", get(async |Path(name): Path<String>| file(&name)))
        .route("/metrics", get(metrics::serve))
        .route("/api/machines", get(api::list_machines))
        .route("/api/shares", get(api::list_links).post(api::create_link))
        .route("/api/shares/{id}", delete(api::revoke_link))
        .route(
            "/api/login",
            get(logins::options).post(logins::with_password).delete(logins::log_out),
        )
        .route("/openid/start", get(openid::start))
        .route("/openid/callback", get(openid::finish))
        .route("/{kind}/{key}", get(console::add_slash))
        .route("/{kind}/{key}/", get(console::page))
        .route("/{kind}/{key}/{route}", any(console::serve))
        .layer(from_fn_with_state(gateway.clone(), site::require_own_site))
        .route("/healthz", get(health))
        .layer(map_response(async |response: Response| (HEADERS, response)))
        .with_state(gateway.clone())
}

fn file(name: &str) -> Result<Response, StatusCode> {
    assets::find(FILES, name)
        .or_else(|| assets::find(assets::FILES, name))
        .ok_or(StatusCode::NOT_FOUND)
}

/// `/healthz`. It checks the records, since without them the gateway lets nobody in.
async fn health(State(gateway): Shared) -> (StatusCode, &'static str) {
    if !gateway.records.audit.is_writable() {
        (StatusCode::SERVICE_UNAVAILABLE, "the audit log cannot be written; is the disk full?\n")
    } else if !gateway.records.store.is_readable() {
        (StatusCode::SERVICE_UNAVAILABLE, "the state file cannot be read\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}
