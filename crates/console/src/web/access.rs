//! Who may use the web viewer, and for what: the token, the checks that keep other sites' pages out,
//! and the options that limit viewers.

use std::sync::Arc;

use axum::Extension;
use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRequestParts, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use log::warn;
use serde::Deserialize;
use virtgpud_net::{Peer, Protector, Sites};
use virtgpud_viewer::assets;

use super::{NO_PASTING, Server};

pub async fn require_own_site(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let (sites, headers) = (Sites(&server.options.web_origins), request.headers());
    let reason = match (sites.knows_host(headers), sites.allows_origin(headers)) {
        (true, true) => return next.run(request).await,
        (false, _) => "this host name is unknown; allow it with --web-origin",
        _ => "the request comes from another site's page; allow that with --web-origin",
    };
    refuse(peer, StatusCode::FORBIDDEN, reason)
}

#[derive(Deserialize)]
struct Credentials {
    token: String,
}

fn has_token(server: &Server, uri: &Uri) -> bool {
    Query::try_from_uri(uri)
        .is_ok_and(|Query(Credentials { token })| server.credentials.is_token(&token))
}

/// The page holds no secret, and comes even without the token: it has kept that, or asks for it.
pub async fn page(State(server): State<Arc<Server>>, uri: Uri) -> impl IntoResponse {
    let status = if has_token(&server, &uri) { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    (status, Html(assets::PAGE))
}

pub async fn require_token(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    const ADVICE: &str = "open the whole URL that virtgpud printed, with its token; `virtgpud status` shows it again";
    let is_right = has_token(&server, request.uri());
    // A token is too long to guess, and a lockout would let any site's page keep the user out.
    if is_right {
        let protector = request.extensions().get::<Protector>().cloned();
        return Protector::protect(protector, next.run(request)).await;
    }
    ([("virtgpud-token", "refused")], refuse(peer, StatusCode::UNAUTHORIZED, ADVICE))
        .into_response()
}

/// Whether this viewer may only watch: because all may, or because a gateway says so with `watch=true`.
pub struct ViewOnly(pub bool);

impl FromRequestParts<Arc<Server>> for ViewOnly {
    type Rejection = QueryRejection;

    async fn from_request_parts(
        parts: &mut Parts,
        server: &Arc<Server>,
    ) -> Result<Self, QueryRejection> {
        #[derive(Deserialize)]
        struct Choice {
            #[serde(default)]
            watch: bool,
        }
        let Query(Choice { watch }) = Query::try_from_uri(&parts.uri)?;
        Ok(Self(watch || server.options.view_only))
    }
}

pub async fn require_control(
    ViewOnly(view_only): ViewOnly,
    request: Request,
    next: Next,
) -> Response {
    match view_only {
        true => (StatusCode::FORBIDDEN, "this server is view-only").into_response(),
        false => next.run(request).await,
    }
}

pub async fn require_pasting(
    State(server): State<Arc<Server>>,
    request: Request,
    next: Next,
) -> Response {
    match server.options.clipboard.allows_to_guest() {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, NO_PASTING).into_response(),
    }
}

fn refuse(peer: Peer, status: StatusCode, reason: &str) -> Response {
    warn!("refused a web request from {peer}: {reason}");
    (status, [(header::CONNECTION, "close")], format!("{reason}\n")).into_response()
}
