//! Another VNC server as a machine, such as a physical workstation.
//!
//! The gateway logs in by itself, so no browser learns the password. To the page it is a backend:
//! `session` turns the page's input into RFB, and `pictures` passes the server's updates on. The two
//! share one connection, and a console makes no other: a server may take only one viewer, ask its user
//! about each, or exit when the first has left.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod handshake;
mod input;
mod login;
mod pictures;
mod session;
mod thumbnail;
mod updates;
mod zrle;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequestParts, Query, Request, WebSocketUpgrade};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tokio::sync::Semaphore;
use virtgpud_control::limits::MAX_TEXT_BYTES;
use virtgpud_control::{ApiError, ErrorCode, State, Summary};
use virtgpud_ipc::gateway::VncServer;
use virtgpud_screen::Size;
use virtgpud_viewer::socket;

use self::login::{Client, Failure};
pub use self::session::Pages;
use self::session::about;
use super::access::Visit;
use super::cached::Cached;
use super::dial::{in_time, reason};
use crate::channel::Channel;
use crate::limits::{DIAL_DEADLINE, MAX_VNC_THUMBNAILS, VNC_STATE_AGE, VNC_THUMBNAIL_AGE};
use crate::route::Route;

/// Limits how many thumbnails are made at once, for all servers together.
static THUMBNAILS: Semaphore = Semaphore::const_new(MAX_VNC_THUMBNAILS);

/// The size of a screen and its thumbnail as a PNG file, or why the server cannot be reached.
type Snapshot = Result<(Size, Bytes), String>;

/// A machine that is reached over VNC.
pub struct Workstation {
    client: Client,
    /// The machine's entry lets the gateway connect by itself, for a thumbnail and a state.
    has_thumbnail: bool,
    snapshot: Cached<Snapshot>,
}

impl Workstation {
    /// Makes no connection. Fails if the certificates to trust cannot be used.
    pub fn new(settings: VncServer) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            has_thumbnail: settings.has_thumbnail,
            client: Client::new(settings)?,
            snapshot: Cached::default(),
        }))
    }

    /// The machine's state for the list. It waits no longer than `timeout` for a fresh one.
    pub async fn summary(self: &Arc<Self>, timeout: Duration) -> Summary {
        let summary = match self.snapshot(VNC_STATE_AGE, timeout).await {
            Some(Ok((size, _))) => {
                Summary { state: State::Running, size: Some(size), ..Summary::default() }
            }
            Some(Err(reason)) => Summary::not_running(State::Unreachable, reason),
            None => Summary::default(),
        };
        Summary { renderer: Some("vnc".into()), ..summary }
    }

    /// Fetches a snapshot unless there is one younger than `max_age`, and waits up to `timeout` for it.
    ///
    /// Where none may be fetched, this is the failure of the last login, if there is one.
    async fn snapshot(self: &Arc<Self>, max_age: Duration, timeout: Duration) -> Option<Snapshot> {
        let failure = self.client.last_failure();
        if !self.has_thumbnail || failure.as_ref().is_some_and(Failure::is_in_settings) {
            return failure.map(|failure| Err(failure.reason));
        }
        let workstation = self.clone();
        let fetch = async move {
            let _permit = THUMBNAILS.acquire().await;
            let login = workstation.client.log_in(&thumbnail::ENCODINGS, DIAL_DEADLINE).await;
            let connection = login.map_err(|failure| failure.reason)?;
            in_time(thumbnail::fetch(connection)).await.map_err(|cause| reason(&cause))
        };
        self.snapshot.get(|_| max_age, timeout, fetch).await
    }

    /// Answers a page's plain request.
    pub async fn answer(self: &Arc<Self>, route: Route, visit: &Visit) -> Result<Response> {
        Ok(match route {
            Route::About => Json(about(visit, false)).into_response(),
            Route::Thumbnail => match self.snapshot(VNC_THUMBNAIL_AGE, DIAL_DEADLINE).await {
                Some(Ok((_, file))) => {
                    ([(header::CONTENT_TYPE, "image/png")], file).into_response()
                }
                _ => ApiError::new(ErrorCode::NoPicture, "there is no thumbnail").into_response(),
            },
            _ => unsupported(),
        })
    }

    /// Upgrades a page's request to the WebSocket for its session, or for its pictures.
    pub async fn connect(
        self: Arc<Self>,
        route: Route,
        request: Request,
        channel: Arc<Channel>,
    ) -> Result<Response> {
        #[derive(Deserialize)]
        struct Page {
            /// A number that the page has chosen, the same for both of its WebSockets.
            page: u32,
        }
        let (mut parts, _body) = request.into_parts();
        let visit = channel.visit.clone();
        let Query(Page { page }) = Query::try_from_uri(&parts.uri)?;
        let upgrade = WebSocketUpgrade::from_request_parts(&mut parts, &()).await?;
        let upgrade = socket::limit(upgrade, MAX_TEXT_BYTES);
        Ok(match route {
            Route::Session => upgrade.on_upgrade(move |socket| {
                channel.run(async move { session::run(socket, &self.client, visit, page).await })
            }),
            Route::Pictures => {
                let handover = visit.gateway.pages.take(&visit, page);
                let (connection, input) = handover.context("the page has no session")?;
                upgrade.on_upgrade(move |socket| {
                    channel.run(pictures::run(socket, visit.visitor.from, connection, input))
                })
            }
            _ => unsupported(),
        })
    }
}

fn unsupported() -> Response {
    ApiError::new(ErrorCode::NotImplemented, "a VNC server has no clipboard, files or sound here")
        .into_response()
}
