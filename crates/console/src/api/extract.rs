//! Taking a request apart. Unlike axum's own extractors, these reject with an [`ApiError`].

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;
use virtgpud_control::limits::MAX_DURATION;
use virtgpud_control::{ApiError, ErrorCode};
use virtgpud_screen::Size;

use super::{Result, Server};

/// The number of a head that exists, from the request's path.
#[derive(IntoParams)]
#[into_params(names("head"), parameter_in = Path)]
pub struct Head(
    /// The head, counted from 0.
    #[param(maximum = 15)]
    pub usize,
);

impl FromRequestParts<Arc<Server>> for Head {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self> {
        let Path(head) = Path::<usize>::from_request_parts(parts, server).await?;
        let last = server.guest.device.screens().count() - 1;
        if head > last {
            let message = format!("there is no head {head}; the last is {last}");
            return Err(ApiError::new(ErrorCode::NoSuchHead, message));
        }
        Ok(Self(head))
    }
}

/// The request's query string, parsed.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Ok(Self(axum::extract::Query::try_from_uri(&parts.uri)?.0))
    }
}

/// The request's body, up to the route's limit.
pub struct RawBody(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        Ok(Self(Bytes::from_request(request, state).await?))
    }
}

/// The request's body, parsed as JSON whatever its declared type, since `curl -d` declares a form.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let RawBody(bytes) = RawBody::from_request(request, state).await?;
        Ok(Self(Json::from_bytes(&bytes)?.0))
    }
}

/// An optional number of seconds as a duration. It must be from 0 to [`MAX_DURATION`].
pub fn seconds(value: Option<f64>) -> Result<Option<Duration>> {
    let Some(seconds) = value else { return Ok(None) };
    match Duration::try_from_secs_f64(seconds) {
        Ok(duration) if duration <= MAX_DURATION => Ok(Some(duration)),
        _ => Err(ApiError::bad_request(format!("{seconds} is not a possible number of seconds"))),
    }
}

/// An optional `WxH` as a size.
pub fn parse_size(text: Option<&str>) -> Result<Option<Size>> {
    text.map(str::parse::<Size>).transpose().map_err(ApiError::bad_request)
}
