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
mod pictures;
mod session;
mod thumbnail;
mod updates;
mod zrle;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequestParts, Query, Request, WebSocketUpgrade};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use virtgpud_base::sync::lock;
use virtgpud_control::limits::MAX_TEXT_BYTES;
use virtgpud_control::{ApiError, ErrorCode, State, Summary};
use virtgpud_ipc::gateway::VncServer;
use virtgpud_net::tls::{Connector, Trust};
use virtgpud_screen::Size;
use virtgpud_viewer::{About, socket};

use self::handshake::{Connection, WrongSetting};
pub use self::session::Pages;
use super::access::Visit;
use super::cached::Cached;
use super::dial::{Server, in_time, reason};
use super::store::Right;
use crate::channel::Channel;
use crate::limits::{
    DIAL_DEADLINE, MAX_VNC_THUMBNAILS, VNC_REFUSAL_AGE, VNC_STATE_AGE, VNC_THUMBNAIL_AGE,
};
use crate::route::Route;

static THUMBNAILS: Semaphore = Semaphore::const_new(MAX_VNC_THUMBNAILS);

pub struct Workstation {
    settings: VncServer,
    server: Server,
    tls: Option<Connector>,
    /// The size of the screen and a PNG, or why there is none.
    glance: Cached<Result<(Size, Bytes), String>>,
    /// `None` if the last login has worked, or there has been none.
    last_failure: Mutex<Option<Failure>>,
}

/// Why a login has failed.
#[derive(Clone)]
struct Failure {
    kind: FailureKind,
    reason: String,
    time: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FailureKind {
    /// There was no connection, so trying again troubles nobody.
    Unreachable,
    /// The server did not let us in, perhaps because its user has said no.
    Declined,
    /// The machine's entry does not fit the server. More tries would get the gateway's host shut out.
    WrongSetting,
}

impl Failure {
    fn new(kind: FailureKind, reason: impl Into<String>) -> Self {
        Self { kind, reason: reason.into(), time: Instant::now() }
    }
}

impl Workstation {
    pub fn new(settings: VncServer) -> Result<Arc<Self>> {
        let server = match settings.address.strip_prefix("unix:") {
            Some(path) => Server::Unix(path.into()),
            None => Server::Tcp(settings.address.clone()),
        };
        let tls = settings.trust.as_ref().map(Trust::connector).transpose()?;
        let failure = settings.check_encryption().err();
        Ok(Arc::new(Self {
            settings,
            server,
            tls,
            glance: Cached::default(),
            last_failure: Mutex::new(failure.map(|it| Failure::new(FailureKind::WrongSetting, it))),
        }))
    }

    pub async fn summary(self: &Arc<Self>, patience: Duration) -> Summary {
        let summary = match self.look(VNC_STATE_AGE, patience).await {
            Some(Ok((size, _))) => {
                Summary { state: State::Running, size: Some(size), ..Summary::default() }
            }
            Some(Err(reason)) => Summary::not_running(State::Unreachable, reason),
            None => Summary::default(),
        };
        Summary { renderer: Some("vnc".into()), ..summary }
    }

    /// A thumbnail of at most that age. Where none may be fetched, this is what the last login has found.
    async fn look(
        self: &Arc<Self>,
        age: Duration,
        patience: Duration,
    ) -> Option<Result<(Size, Bytes), String>> {
        let failure = lock(&self.last_failure).clone();
        let is_hopeless = failure.as_ref().is_some_and(|it| it.kind == FailureKind::WrongSetting);
        if !self.settings.has_thumbnail || is_hopeless {
            return failure.map(|failure| Err(failure.reason));
        }
        let workstation = self.clone();
        let fetch = async move {
            let _turn = THUMBNAILS.acquire().await;
            let connection = workstation.log_in(&thumbnail::ENCODINGS, DIAL_DEADLINE).await;
            let connection = connection.map_err(|failure| failure.reason)?;
            in_time(thumbnail::fetch(connection)).await.map_err(|cause| reason(&cause))
        };
        self.glance.get(|_| age, patience, fetch).await
    }

    /// `deadline` is for the handshake, during which the server may ask its user.
    async fn log_in(&self, encodings: &[i32], deadline: Duration) -> Result<Connection, Failure> {
        self.settings
            .check_encryption()
            .map_err(|it| Failure::new(FailureKind::WrongSetting, it))?;
        if let Some(failure) = lock(&self.last_failure).clone()
            && failure.kind == FailureKind::WrongSetting
            && failure.time.elapsed() < VNC_REFUSAL_AGE
        {
            return Err(failure);
        }
        let outcome = self.try_login(encodings, deadline).await;
        *lock(&self.last_failure) = outcome.as_ref().err().cloned();
        outcome
    }

    async fn try_login(
        &self,
        encodings: &[i32],
        deadline: Duration,
    ) -> Result<Connection, Failure> {
        let stream = self.server.connect().await;
        let stream =
            stream.map_err(|cause| Failure::new(FailureKind::Unreachable, reason(&cause)))?;
        match timeout(deadline, handshake::run(stream, self, encodings)).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(cause)) if cause.is::<WrongSetting>() => {
                Err(Failure::new(FailureKind::WrongSetting, reason(&cause)))
            }
            Ok(Err(cause)) => Err(Failure::new(FailureKind::Declined, reason(&cause))),
            Err(_) => Err(Failure::new(FailureKind::Declined, "it does not answer")),
        }
    }

    pub async fn answer(self: &Arc<Self>, route: Route, visit: &Visit) -> Result<Response> {
        Ok(match route {
            Route::About => Json(about(visit, false)).into_response(),
            Route::Thumbnail => match self.look(VNC_THUMBNAIL_AGE, DIAL_DEADLINE).await {
                Some(Ok((_, file))) => {
                    ([(header::CONTENT_TYPE, "image/png")], file).into_response()
                }
                _ => ApiError::new(ErrorCode::NoPicture, "there is no thumbnail").into_response(),
            },
            _ => unsupported(),
        })
    }

    pub async fn connect(
        self: Arc<Self>,
        route: Route,
        request: Request,
        channel: Arc<Channel>,
    ) -> Result<Response> {
        #[derive(Deserialize)]
        struct Page {
            /// The page's own choice, the same for both of its WebSockets.
            page: u32,
        }
        let (mut parts, visit) = (request.into_parts().0, channel.visit.clone());
        let Query(Page { page }) = Query::try_from_uri(&parts.uri)?;
        let upgrade = socket::limit(
            WebSocketUpgrade::from_request_parts(&mut parts, &()).await?,
            MAX_TEXT_BYTES,
        );
        Ok(match route {
            Route::Session => upgrade
                .on_upgrade(move |socket| channel.run(session::run(socket, self, visit, page))),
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

fn about(visit: &Visit, is_qemu: bool) -> About {
    About {
        name: visit.machine.clone(),
        renderer: "VNC".into(),
        heads: 1,
        places: vec![Some((0, 0))],
        view_only: visit.right == Right::Watch,
        has_keyboard: true,
        to_guest: true,
        takes_characters: !is_qemu,
        takes_repeats: true,
        ..About::default()
    }
}
