//! Who may use the web viewer, and for what: the token, the checks that keep other sites' pages out,
//! and the options that limit viewers.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use log::warn;
use serde::Deserialize;

use super::{NO_PASTING, Server, assets};
use crate::net::{Origin, Peer};

fn check_site(origins: &[Origin], host: &str, origin: Option<&str>) -> Result<(), &'static str> {
    // Another site can point its own name at us, but never an address or `localhost`.
    let authority =
        host.to_lowercase().parse::<Authority>().map_err(|_| "the Host header is malformed")?;
    let name = authority.host();
    let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if !is_address && name != "localhost" && !origins.iter().any(|known| known.host == name) {
        return Err("this host name is unknown; allow it with --web-origin");
    }
    let is_ours =
        |origin: &str| origin.split_once("://").is_some_and(|(_, site)| site == authority);
    match origin {
        Some(origin) if !is_ours(origin) && !origins.iter().any(|known| known.text == origin) => {
            Err("the request comes from another site's page; allow that with --web-origin")
        }
        _ => Ok(()),
    }
}

pub async fn require_own_site(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let field = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match check_site(
        &server.options.web_origins,
        field(header::HOST).unwrap_or_default(),
        field(header::ORIGIN),
    ) {
        Ok(()) => next.run(request).await,
        Err(reason) => refuse(peer, StatusCode::FORBIDDEN, reason),
    }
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
        return next.run(request).await;
    }
    ([("virtgpud-token", "refused")], refuse(peer, StatusCode::UNAUTHORIZED, ADVICE))
        .into_response()
}

pub async fn require_control(
    State(server): State<Arc<Server>>,
    request: Request,
    next: Next,
) -> Response {
    match server.options.view_only {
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
