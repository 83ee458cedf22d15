//! What handlers take from a request: who is behind it, and its body.

use std::sync::Arc;

use axum::Json;
use axum::body::to_bytes;
use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use virtgpud_control::{ApiError, ErrorCode};
use virtgpud_net::Peer;
use virtgpud_net::limits::REQUEST_DEADLINE;

use super::cookies;
use crate::access::{Credential, Visitor};
use crate::gateway::{Gateway, LiveConfig};
use crate::limits::MAX_FORM_BYTES;
use crate::login::proxy;
use crate::store::{Person, digest, expiry_after};

/// The state that all handlers share.
pub type Shared = State<Arc<Gateway>>;

/// Where a request comes from, behind any trusted proxies.
pub struct Client(pub Peer);

impl Client {
    pub fn of(parts: &Parts, config: &LiveConfig) -> Self {
        let peer = direct_peer(parts);
        match &config.settings.proxy {
            Some(settings) => Self(proxy::client(settings, peer, &parts.headers)),
            None => Self(peer),
        }
    }
}

/// The other end of the request's connection, which may be a proxy.
fn direct_peer(parts: &Parts) -> Peer {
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
pub struct LoggedIn {
    pub visitor: Visitor,
    pub person: Person,
}

impl LoggedIn {
    /// Fails if the request has no login, or one that has ended.
    pub fn of(parts: &Parts, gateway: &Gateway) -> Result<Self, ApiError> {
        let not_logged_in = || ApiError::new(ErrorCode::NotLoggedIn, "you are not logged in");
        let config = gateway.config();
        let credential = credential_of(parts, &config).ok_or_else(not_logged_in)?;
        let person = gateway.person(&credential).ok_or_else(not_logged_in)?;
        let Client(from) = Client::of(parts, &config);
        Ok(Self { visitor: Visitor { credential, name: person.name.clone(), from }, person })
    }
}

/// The word of a trusted proxy, or else the login cookie.
fn credential_of(parts: &Parts, config: &LiveConfig) -> Option<Credential> {
    if let Some(settings) = &config.settings.proxy
        && let Some(person) = proxy::person(settings, direct_peer(parts), &parts.headers)
    {
        return Some(Credential::Vouched {
            person,
            expires: expiry_after(config.settings.login_time),
        });
    }
    let token = cookies::LOGIN.get(config, &parts.headers)?;
    Some(Credential::Login(digest(&token)))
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

/// A small JSON body. Its type must be declared, which a form on another site cannot do.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let (head, body) = request.into_parts();
        let Ok(Ok(body)) = timeout(REQUEST_DEADLINE, to_bytes(body, MAX_FORM_BYTES)).await else {
            return Err(ApiError::bad_request("the request is too long or too slow"));
        };
        let Json(value) = Json::from_request(Request::from_parts(head, body.into()), state).await?;
        Ok(Self(value))
    }
}
