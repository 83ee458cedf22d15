//! Who may use the web viewer: the checks that keep other sites' pages out, the token, and the
//! extractors through which a handler gets a viewer's rights.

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

use super::Server;
use crate::session::{Control, Denied, Paster, Rights, Role};

const TOKEN_HINT: &str =
    "open the whole URL that virtgpud printed, with its token; `virtgpud status` shows it again";

/// Refuses a request whose `Host` is unknown, or whose `Origin` is another site.
pub async fn require_own_site(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let sites = Sites(&server.options.web_origins);
    let reason = if !sites.knows_host(request.headers()) {
        "this host name is unknown; allow it with --web-origin"
    } else if !sites.allows_origin(request.headers()) {
        "the request comes from another site's page; allow that with --web-origin"
    } else {
        return next.run(request).await;
    };
    refuse(peer, StatusCode::FORBIDDEN, reason)
}

/// Refuses a request without the token. Wrong tokens lead to no lockout: a token is too long to
/// guess, and a lockout would let any site's page keep the user out.
pub async fn require_token(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    if !has_token(&server, request.uri()) {
        let refusal = refuse(peer, StatusCode::UNAUTHORIZED, TOKEN_HINT);
        return ([("virtgpud-token", "refused")], refusal).into_response();
    }
    let protector = request.extensions().get::<Protector>().cloned();
    Protector::protect(protector, next.run(request)).await
}

/// Serves the page itself, even without the token. The page holds no secret, and it either has kept
/// the token or asks the user for it.
pub async fn page(State(server): State<Arc<Server>>, uri: Uri) -> impl IntoResponse {
    let status = if has_token(&server, &uri) { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    (status, Html(assets::PAGE))
}

fn has_token(server: &Server, uri: &Uri) -> bool {
    #[derive(Deserialize)]
    struct TokenQuery {
        token: String,
    }
    Query::<TokenQuery>::try_from_uri(uri)
        .is_ok_and(|query| server.credentials.is_token(&query.token))
}

fn refuse(peer: Peer, status: StatusCode, reason: &str) -> Response {
    warn!("refused a web request from {peer}: {reason}");
    (status, [(header::CONNECTION, "close")], format!("{reason}\n")).into_response()
}

/// A gateway adds `watch=true` to the requests of a user who may only watch.
impl FromRequestParts<Arc<Server>> for Role {
    type Rejection = QueryRejection;

    async fn from_request_parts(
        parts: &mut Parts,
        _: &Arc<Server>,
    ) -> Result<Self, QueryRejection> {
        #[derive(Deserialize)]
        struct WatchQuery {
            #[serde(default)]
            watch: bool,
        }
        let Query(WatchQuery { watch }) = Query::try_from_uri(&parts.uri)?;
        Ok(if watch { Self::Watcher } else { Self::Operator })
    }
}

impl FromRequestParts<Arc<Server>> for Rights {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Response> {
        match Role::from_request_parts(parts, server).await {
            Ok(role) => Ok(server.sessions.grant(role)),
            Err(rejection) => Err(rejection.into_response()),
        }
    }
}

impl FromRequestParts<Arc<Server>> for Control {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Response> {
        Rights::from_request_parts(parts, server).await?.control().cloned().map_err(forbid)
    }
}

impl FromRequestParts<Arc<Server>> for Paster {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Response> {
        Rights::from_request_parts(parts, server).await?.paster().map_err(forbid)
    }
}

fn forbid(denied: Denied) -> Response {
    (StatusCode::FORBIDDEN, denied.to_string()).into_response()
}
