//! Refusing the requests that another site's page has made.

use std::slice;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use virtgpud_control::{ApiError, ErrorCode};
use virtgpud_net::Sites;

use super::extract::Shared;
use crate::gateway::LiveConfig;

/// Middleware that lets a request through only if it is from the gateway's own page, from a link that
/// a person has followed, or from no browser at all.
pub async fn require_own_site(State(gateway): Shared, request: Request, next: Next) -> Response {
    match check_site(&gateway.config(), request.method(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(reason) => ApiError::new(ErrorCode::Forbidden, reason).into_response(),
    }
}

fn check_site(
    config: &LiveConfig,
    method: &Method,
    headers: &HeaderMap,
) -> Result<(), &'static str> {
    let header = |name| headers.get(name).map(HeaderValue::as_bytes);
    let sites = match &config.settings.site {
        Some(site) => Sites(slice::from_ref(&site.origin)),
        None => Sites(&[]),
    };
    // Under TLS, the certificate has vouched for the name.
    if config.tls.is_none() && !sites.knows_host(headers) {
        return Err("this host name is unknown; allow it with --site");
    }
    let is_navigation = method == Method::GET && header("sec-fetch-dest") == Some(b"document");
    let is_foreign =
        matches!(header("sec-fetch-site"), Some(b"cross-site" | b"same-site")) && !is_navigation;
    let is_downgraded =
        config.is_secure() && header("origin").is_some_and(|origin| !origin.starts_with(b"https:"));
    if is_foreign || is_downgraded || !sites.allows_origin(headers) {
        return Err(
            "the request comes from another site's page; if that is the gateway's own, give --site",
        );
    }
    Ok(())
}
