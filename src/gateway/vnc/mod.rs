//! Another VNC server as a machine, such as a physical workstation.
//!
//! The gateway logs in by itself, so no browser learns the password. To the page it is a backend:
//! `session` turns the page's input into RFB, and `pictures` passes the server's updates on. The two
//! share one connection, since many servers take only one.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod handshake;
mod input;
mod pictures;
mod session;
mod updates;
mod zrle;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequestParts, Query, Request, WebSocketUpgrade};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tokio::sync::{Semaphore, mpsc};

use self::handshake::Connection;
pub use self::session::Pages;
use self::updates::Piece;
use super::access::Visit;
use super::cached::Cached;
use super::dial::{Server, in_time};
use super::store::Right;
use super::web::{Channel, Route};
use crate::control::{ApiError, State, Summary};
use crate::ipc::gateway::VncServer;
use crate::limits::{
    DIAL_DEADLINE, MAX_TEXT_BYTES, MAX_VNC_THUMBNAILS, VNC_STATE_AGE, VNC_THUMBNAIL_AGE,
};
use crate::net::tls::{Connector, Trust};
use crate::rfb::encoding;
use crate::screen::{Size, Thumbnail, png};
use crate::viewer::{About, socket};

static THUMBNAILS: Semaphore = Semaphore::const_new(MAX_VNC_THUMBNAILS);

pub struct Workstation {
    settings: VncServer,
    server: Server,
    tls: Option<Connector>,
    /// The size of the screen and a PNG, or why there is none.
    glance: Cached<Result<(Size, Bytes), Arc<anyhow::Error>>>,
    refusal: handshake::Memory,
}

impl Workstation {
    pub fn new(settings: VncServer) -> Result<Arc<Self>> {
        let server = match settings.address.strip_prefix("unix:") {
            Some(path) => Server::Unix(path.into()),
            None => Server::Tcp(settings.address.clone()),
        };
        let tls = settings.trust.as_ref().map(Trust::connector).transpose()?;
        Ok(Arc::new(Self {
            settings,
            server,
            tls,
            glance: Cached::default(),
            refusal: Default::default(),
        }))
    }

    pub async fn summary(self: &Arc<Self>, patience: Duration) -> Summary {
        let summary = match self.look(VNC_STATE_AGE, patience).await {
            Some(Ok((size, _))) => {
                Summary { state: State::Running, size: Some(size), ..Summary::default() }
            }
            Some(Err(cause)) => Summary::not_running(State::Unreachable, format!("{cause:#}")),
            None => Summary::default(),
        };
        Summary { renderer: Some("vnc".into()), ..summary }
    }

    async fn look(
        self: &Arc<Self>,
        age: Duration,
        patience: Duration,
    ) -> Option<Result<(Size, Bytes), Arc<anyhow::Error>>> {
        let workstation = Some(self.clone()).filter(|it| it.settings.has_thumbnail)?;
        let fetch = async move {
            let _turn = THUMBNAILS.acquire().await;
            in_time(workstation.thumbnail()).await.map_err(Arc::new)
        };
        self.glance.get(|_| age, patience, fetch).await
    }

    async fn thumbnail(&self) -> Result<(Size, Bytes)> {
        let Connection { mut stream, size } = self.log_in(&[encoding::ZRLE, encoding::RAW]).await?;
        handshake::send(&mut stream, &updates::request(size, false)).await?;
        let (sender, mut pieces) = mpsc::channel(1);
        let collect = async {
            let (mut thumbnail, mut covered) = (Thumbnail::new(size), 0);
            while covered < size.area() {
                match pieces.recv().await {
                    Some(Piece::Pixels(area, pixels)) => {
                        thumbnail.add(area, &pixels);
                        covered += area.area();
                    }
                    Some(Piece::Begin | Piece::End) => {}
                    _ => bail!("it has used an encoding that was not asked for"),
                }
            }
            Ok((size, png::encode(&thumbnail.finish())?.into()))
        };
        tokio::select! {
            Err(cause) = updates::read(stream, size, sender) => Err(cause),
            outcome = collect => outcome,
        }
    }

    /// After a refusal, the password is not tried again for a while.
    async fn log_in(&self, encodings: &[i32]) -> Result<Connection> {
        self.refusal.check()?;
        let outcome = in_time(handshake::run(self.server.connect().await?, self, encodings)).await;
        self.refusal.note(outcome.as_ref().err());
        outcome
    }

    pub async fn answer(self: &Arc<Self>, route: Route, visit: &Visit) -> Result<Response> {
        Ok(match route {
            // The page asks this first, and shows the reason if it fails.
            Route::About => {
                if self.settings.has_thumbnail {
                    in_time(self.log_in(&[])).await?;
                }
                Json(about(visit)).into_response()
            }
            Route::Thumbnail => match self.look(VNC_THUMBNAIL_AGE, DIAL_DEADLINE).await {
                Some(Ok((_, file))) => {
                    ([(header::CONTENT_TYPE, "image/png")], file).into_response()
                }
                _ => ApiError::new(StatusCode::CONFLICT, "there is no thumbnail").into_response(),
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
            Route::Session => {
                upgrade.on_upgrade(move |socket| channel.run(session::run(socket, visit, page)))
            }
            Route::Pictures => {
                let input = visit
                    .gateway
                    .pages
                    .take_input(&visit, page)
                    .context("the page has no session")?;
                let connection = self.log_in(&pictures::encodings(visit.right)).await?;
                upgrade.on_upgrade(move |socket| {
                    channel.run(pictures::run(socket, visit.visitor.from, connection, input))
                })
            }
            _ => unsupported(),
        })
    }
}

fn unsupported() -> Response {
    ApiError::new(StatusCode::NOT_IMPLEMENTED, "a VNC server has no clipboard, files or sound here")
        .into_response()
}

fn about(visit: &Visit) -> About {
    About {
        name: visit.machine.clone(),
        renderer: "VNC".into(),
        heads: 1,
        places: vec![Some((0, 0))],
        view_only: visit.right == Right::Watch,
        has_keyboard: true,
        to_guest: true,
        takes_characters: true,
        ..About::default()
    }
}
