//! What every request is checked for: which site's page has made it, and who is behind it.

use std::slice;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use cookie::{Cookie, SameSite};
use virtgpud_control::{ApiError, ErrorCode};
use virtgpud_net::{Peer, Site, Sites, host_of};

use super::Shared;
use crate::access::{Credential, Visitor};
use crate::login::proxy;
use crate::store::{Person, after, digest};
use crate::{Config, Gateway};

pub const LOGIN_COOKIE: &str = "virtgpud-login";

pub async fn require_own_site(State(gateway): Shared, request: Request, next: Next) -> Response {
    match check_site(&gateway.config(), request.method(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(reason) => ApiError::new(ErrorCode::Forbidden, reason).into_response(),
    }
}

fn check_site(config: &Config, method: &Method, headers: &HeaderMap) -> Result<(), &'static str> {
    let field = |name| headers.get(name).map(HeaderValue::as_bytes);
    let sites = Sites(config.settings.site.as_ref().map_or(&[], |it| slice::from_ref(&it.origin)));
    // Under TLS, the certificate has vouched for the name.
    if config.tls.is_none() && !sites.knows_host(headers) {
        return Err("this host name is unknown; allow it with --site");
    }
    let is_link = method == Method::GET && field("sec-fetch-dest") == Some(b"document");
    let is_foreign =
        matches!(field("sec-fetch-site"), Some(b"cross-site" | b"same-site")) && !is_link;
    let is_downgraded =
        config.is_secure() && field("origin").is_some_and(|it| !it.starts_with(b"https:"));
    match is_foreign || is_downgraded || !sites.allows_origin(headers) {
        true => Err(
            "the request comes from another site's page; if that is the gateway's own, give --site",
        ),
        false => Ok(()),
    }
}

impl Config {
    /// Whether browsers come over HTTPS, to us or to a proxy.
    fn is_secure(&self) -> bool {
        self.tls.is_some() || self.settings.site.as_ref().is_some_and(Site::is_https)
    }

    /// The gateway, as the browser that has sent `headers` reaches it.
    pub(super) fn site(&self, headers: &HeaderMap) -> String {
        if let Some(site) = &self.settings.site {
            return site.url.clone();
        }
        let scheme = if self.is_secure() { "https" } else { "http" };
        format!("{scheme}://{}", host_of(headers).as_ref().map_or("localhost", |it| it.as_str()))
    }

    /// With this prefix, no other host of the domain can set the cookie.
    fn cookie_name(&self, name: &str) -> String {
        format!("{}{name}", if self.is_secure() { "__Host-" } else { "" })
    }

    pub(super) fn cookie(&self, headers: &HeaderMap, name: &str) -> Option<String> {
        let lines = headers
            .get_all(header::COOKIE)
            .iter()
            .map(|line| String::from_utf8_lossy(line.as_bytes()));
        let mut cookies = lines.flat_map(Cookie::split_parse_encoded).flatten();
        cookies
            .find(|cookie| cookie.name() == self.cookie_name(name))
            .map(|cookie| cookie.value().into())
    }

    /// A header that sets a cookie for so many seconds.
    pub(super) fn set_cookie(
        &self,
        name: &str,
        value: &str,
        seconds: u64,
    ) -> (header::HeaderName, String) {
        let cookie = Cookie::build((self.cookie_name(name), value)).path("/").http_only(true);
        let cookie = cookie.secure(self.is_secure()).same_site(SameSite::Lax);
        let cookie = cookie.max_age(cookie::time::Duration::seconds(seconds as i64)).build();
        (header::SET_COOKIE, cookie.encoded().to_string())
    }
}

/// Where a request comes from, behind any trusted proxies.
pub struct Client(pub Peer);

impl Client {
    pub fn of(parts: &Parts, config: &Config) -> Self {
        let peer = neighbour(parts);
        Self(
            config
                .settings
                .proxy
                .as_ref()
                .map_or(peer, |it| proxy::client(it, peer, &parts.headers)),
        )
    }
}

fn neighbour(parts: &Parts) -> Peer {
    *parts.extensions.get().expect("each connection has its peer")
}

impl FromRequestParts<Arc<Gateway>> for Client {
    type Rejection = ApiError;

    async fn from_request_parts(
        parts: &mut Parts,
        gateway: &Arc<Gateway>,
    ) -> Result<Self, ApiError> {
        Ok(Self::of(parts, &gateway.config()))
    }
}

/// Someone who has logged in.
pub struct LoggedIn(pub Visitor, pub Person);

impl LoggedIn {
    pub fn of(parts: &Parts, gateway: &Gateway) -> Result<Self, ApiError> {
        let config = gateway.config();
        let vouched = config
            .settings
            .proxy
            .as_ref()
            .and_then(|it| proxy::person(it, neighbour(parts), &parts.headers));
        let login = || {
            config
                .cookie(&parts.headers, LOGIN_COOKIE)
                .map(|token| Credential::Login(digest(&token)))
        };
        let known = vouched
            .map(|it| Credential::Vouched(it, after(config.settings.login_time)))
            .or_else(login)
            .and_then(|credential| {
                let (person, Client(from)) =
                    (gateway.person(&credential)?, Client::of(parts, &config));
                Some(Self(Visitor { credential, name: person.name.clone(), from }, person))
            });
        known.ok_or_else(|| ApiError::new(ErrorCode::NotLoggedIn, "you are not logged in"))
    }
}

impl FromRequestParts<Arc<Gateway>> for LoggedIn {
    type Rejection = ApiError;

    async fn from_request_parts(
        parts: &mut Parts,
        gateway: &Arc<Gateway>,
    ) -> Result<Self, ApiError> {
        Self::of(parts, gateway)
    }
}
