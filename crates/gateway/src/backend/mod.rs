//! A backend as a machine: its status, and passing a page's requests on to it.
//!
//! Only what is named here crosses in either direction. So the backend's token never reaches a
//! browser, a browser's cookie never reaches a backend, and a backend cannot serve a script.

mod relay;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::extract::{Query, Request};
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use virtgpud_control::Status;
use virtgpud_net::tls::Trust;
use virtgpud_viewer::LISTED_ROUTES;

use super::cached::Cached;
use super::dial::{Server, in_time, reason};
use super::store::Right;
use crate::channel::Channel;
use crate::limits::{MAX_ANSWER_BYTES, STATUS_AGE};
use crate::route::Route;

/// The query parameters that are passed on to a backend.
const PARAMETERS: [&str; 3] = ["head", "opus", "name"];
/// The headers of a plain request that are passed on.
const REQUEST_HEADERS: [HeaderName; 1] = [header::CONTENT_LENGTH];
/// The headers of a WebSocket's handshake that are passed on, in both directions.
const UPGRADE_HEADERS: [HeaderName; 6] = [
    header::CONNECTION,
    header::UPGRADE,
    header::SEC_WEBSOCKET_KEY,
    header::SEC_WEBSOCKET_VERSION,
    header::SEC_WEBSOCKET_PROTOCOL,
    header::SEC_WEBSOCKET_ACCEPT,
];
/// The types that a backend's answer may keep. A browser runs none of them.
const CONTENT_TYPES: [&str; 3] = ["application/json", "image/png", "text/plain; charset=utf-8"];
const TOKEN_REFUSED: &str = "its backend has refused the gateway's token";

/// A client of one backend.
pub struct Backend {
    server: Server,
    /// The path under which its routes lie.
    base: String,
    token: Option<String>,
    status: Cached<Result<Arc<Status>, String>>,
}

impl Backend {
    /// The backend whose routes lie under `base` at `server`.
    pub fn at(server: Server, base: String, token: Option<String>) -> Arc<Self> {
        Arc::new(Self { server, base, token, status: Cached::default() })
    }

    /// A backend of this host, by its socket in the list of VMs.
    pub fn local(socket: PathBuf) -> Arc<Self> {
        Self::at(Server::Unix(socket), LISTED_ROUTES.into(), None)
    }

    /// The backend whose web viewer is at `url`.
    ///
    /// A port and no path mean that no proxy lies between. Then the backend is addressed as
    /// `localhost`, which it takes without `--web-origin`.
    pub fn remote(url: &str, token: &str, trust: &Trust) -> Result<Arc<Self>> {
        let uri: Uri = url.trim().parse().ok().with_context(|| format!("{url} is not a URL"))?;
        ensure!(uri.query().is_none(), "its URL has a query; put the token in the token-file");
        let is_direct = uri.path() == "/" && uri.port().is_some();
        let base = if is_direct { "" } else { url.trim().trim_end_matches('/') };
        Ok(Self::at(Server::of(&uri, || trust.connector())?, base.into(), Some(token.into())))
    }

    /// The backend's cached status, or why there is none. `None` if the backend has never answered, and
    /// does not within `timeout`.
    pub async fn status(
        self: &Arc<Self>,
        timeout: Duration,
    ) -> Option<Result<Arc<Status>, String>> {
        let backend = self.clone();
        let fetch = async move { backend.fetch_status().await.map_err(|cause| reason(&cause)) };
        self.status.get(|_| STATUS_AGE, timeout, fetch).await
    }

    /// Asks for the status now, past the cache.
    pub async fn fetch_status(&self) -> Result<Arc<Status>> {
        let request = Request::get(self.url("status", Vec::new())?).body(Body::empty())?;
        let answer = self.server.fetch(request, MAX_ANSWER_BYTES).await?;
        ensure!(answer.status() != StatusCode::UNAUTHORIZED, TOKEN_REFUSED);
        ensure!(answer.status().is_success(), "its backend answers {}", answer.status());
        let status = serde_json::from_slice(answer.body()).ok();
        Ok(Arc::new(status.context("what answers there is not virtgpud, or is another version")?))
    }

    fn url(&self, route: &str, mut query: Vec<(String, String)>) -> Result<String> {
        if let Some(token) = &self.token {
            query.push(("token".into(), token.clone()));
        }
        Ok(format!("{}/{route}?{}", self.base, serde_urlencoded::to_string(query)?))
    }

    /// Makes a request for the backend out of a page's, with only those `headers`.
    ///
    /// The backend is told of a watcher too, so that it offers no clipboard and draws the pointer.
    fn to_backend_request(
        &self,
        route: Route,
        right: Right,
        request: Request,
        headers: &[HeaderName],
    ) -> Result<Request> {
        let Query(mut query) = Query::<Vec<(String, String)>>::try_from_uri(request.uri())?;
        query.retain(|(name, _)| PARAMETERS.contains(&name.as_str()));
        if right == Right::Watch {
            query.push(("watch".into(), "true".into()));
        }
        let (head, body) = request.into_parts();
        let mut request = Request::builder()
            .method(head.method)
            .uri(self.url(route.name(), query)?)
            .body(body)?;
        *request.headers_mut() = pick_headers(&head.headers, headers);
        Ok(request)
    }

    /// Passes a plain request on, and returns the answer.
    pub async fn pass_on(&self, route: Route, right: Right, request: Request) -> Result<Response> {
        let answer =
            self.server.send(self.to_backend_request(route, right, request, &REQUEST_HEADERS)?);
        // An upload has no deadline, since it is answered only when the guest has all of it.
        let answer =
            if route.needs() == Right::Control { answer.await } else { in_time(answer).await };
        sanitize(answer?.map(Body::new))
    }

    /// Joins the page's WebSocket to one of the backend's.
    pub async fn connect(
        &self,
        route: Route,
        mut request: Request,
        channel: Arc<Channel>,
    ) -> Result<Response> {
        let page = hyper::upgrade::on(&mut request);
        let right = channel.visit.right;
        let request = self.to_backend_request(
            route,
            right,
            request.map(|_| Body::empty()),
            &UPGRADE_HEADERS,
        )?;
        let answer = in_time(self.server.send(request)).await?;
        if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
            return sanitize(answer.map(Body::new));
        }
        let headers = pick_headers(answer.headers(), &UPGRADE_HEADERS);
        let backend = TokioIo::new(hyper::upgrade::on(answer).await?);
        tokio::spawn(channel.run(async move {
            relay::run(TokioIo::new(page.await?), backend, route, right).await
        }));
        Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
    }
}

fn pick_headers(headers: &HeaderMap, names: &[HeaderName]) -> HeaderMap {
    names.iter().filter_map(|name| Some((name.clone(), headers.get(name)?.clone()))).collect()
}

/// Keeps only the status, the body and a harmless type of a backend's answer. A redirect is an error.
fn sanitize(answer: Response) -> Result<Response> {
    let status = answer.status();
    ensure!(status != StatusCode::UNAUTHORIZED, TOKEN_REFUSED);
    ensure!(
        status.is_success() || status >= StatusCode::BAD_REQUEST,
        "its backend answers {status}"
    );
    let kind = answer.headers().get(header::CONTENT_TYPE);
    let kind = CONTENT_TYPES.into_iter().find(|known| kind.is_some_and(|kind| kind == known));
    let kind = [(header::CONTENT_TYPE, kind.unwrap_or("application/octet-stream"))];
    Ok((status, kind, answer.into_body()).into_response())
}
