//! The routes of one machine's console. The page is the web viewer, from the gateway's own binary.

use std::sync::Arc;

use axum::extract::{Path, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::guard::{Client, LoggedIn};
use super::{Channel, Route, Shared, internal};
use crate::control::ApiError;
use crate::gateway::Gateway;
use crate::gateway::access::{Visit, Visitor};
use crate::gateway::machines::Machine;
use crate::gateway::store::digest;
use crate::limits::{GLANCE_DEADLINE, MAX_FILE_NAME_BYTES};
use crate::net::Protector;
use crate::viewer::assets;

/// On an answer, it tells the page to stop trying.
const ENDED_HEADER: &str = "virtgpud-access";

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Door {
    /// The next part of the path is a machine's name.
    #[serde(rename = "m")]
    Login,
    /// It is a share link's token.
    #[serde(rename = "s")]
    Link,
}

pub fn not_running() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "that machine is not running")
}

/// The page's own links are relative, so its path must end in a slash.
pub async fn add_slash(_: Path<(Door, String)>, uri: Uri) -> Redirect {
    Redirect::to(&format!("./{}/", uri.path().rsplit('/').next().unwrap_or_default()))
}

/// It holds no secret, and says by itself why it cannot connect.
pub async fn page(
    State(gateway): Shared,
    Path((door, key)): Path<(Door, String)>,
    parts: Parts,
) -> Response {
    if door == Door::Login && LoggedIn::of(&parts, &gateway).is_err() {
        let next = serde_urlencoded::to_string([("next", key)]).unwrap_or_default();
        return Redirect::to(&format!("../../?{next}")).into_response();
    }
    let mark = if door == Door::Login { "login" } else { "link" };
    Html(assets::PAGE.replacen("<html", &format!("<html data-gateway=\"{mark}\""), 1))
        .into_response()
}

pub async fn serve(
    State(gateway): Shared,
    Path((door, key, name)): Path<(Door, String, String)>,
    request: Request,
) -> Response {
    let Some(route) = Route::find(request.method(), &name) else {
        return assets::find(assets::FILES, &name).unwrap_or(StatusCode::NOT_FOUND.into_response());
    };
    let (parts, body) = request.into_parts();
    match admit(&gateway, door, key, &parts) {
        Ok(visit) => {
            let protector = parts.extensions.get::<Protector>().cloned();
            let answer = answer(visit, route, Request::from_parts(parts, body));
            Protector::protect(protector, answer).await.into_response()
        }
        Err(refusal) => ([(ENDED_HEADER, "ended")], refusal).into_response(),
    }
}

fn admit(
    gateway: &Arc<Gateway>,
    door: Door,
    key: String,
    parts: &Parts,
) -> Result<Visit, ApiError> {
    let refusal = |reason| ApiError::new(StatusCode::FORBIDDEN, reason);
    let (visitor, machine) = match door {
        Door::Login => (LoggedIn::of(parts, gateway)?.0, key),
        Door::Link => {
            let share = gateway
                .share(&digest(&key))
                .ok_or_else(|| refusal("this link has expired, or was revoked"))?;
            (
                Visitor::with_link(digest(&key), Client::of(parts, &gateway.config()).0),
                share.machine,
            )
        }
    };
    // The answer is the same for a machine that does not exist.
    let right = gateway
        .right(&visitor.credential, &machine)
        .ok_or_else(|| refusal("you may not see this machine"))?;
    Ok(Visit { gateway: gateway.clone(), visitor, machine, right })
}

async fn answer(visit: Visit, route: Route, request: Request) -> Result<Response, ApiError> {
    if visit.right < route.needs() {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "you may only watch this machine"));
    }
    let machine = visit
        .gateway
        .config()
        .machines
        .find(&visit.machine, GLANCE_DEADLINE)
        .await
        .ok_or_else(not_running)?;
    record(&visit, route, request.uri()).map_err(internal)?;
    let channel = route.channel().map(|kind| Channel::new(visit.clone(), kind)).transpose()?;
    let answer = visit.while_allowed(async {
        match (machine, channel) {
            (Machine::Backend(backend), Some(channel)) => {
                backend.connect(route, request, channel).await
            }
            (Machine::Backend(backend), None) => backend.pass_on(route, visit.right, request).await,
            (Machine::Vnc(workstation), Some(channel)) => {
                workstation.connect(route, request, channel).await
            }
            (Machine::Vnc(workstation), None) => workstation.answer(route, &visit).await,
            (Machine::Pending(reason), _) => Err(anyhow::Error::msg(reason)),
        }
    });
    let answer = answer
        .await
        .ok_or_else(|| ApiError::new(StatusCode::FORBIDDEN, "your access has ended"))?;
    answer.map_err(|cause| {
        ApiError::new(StatusCode::BAD_GATEWAY, format!("cannot reach the machine: {cause:#}"))
    })
}

/// A WebSocket goes on record when it opens.
fn record(visit: &Visit, route: Route, uri: &Uri) -> anyhow::Result<()> {
    #[derive(Default, Deserialize)]
    struct File {
        name: String,
    }
    let audit = &visit.gateway.audit;
    match route {
        Route::Thumbnail => audit.write_seldom(visit.entry("thumbnail")),
        Route::Copy => audit.write(visit.entry("copy")),
        Route::Paste => audit.write(visit.entry("paste")),
        Route::File => {
            let Query(File { name }) = Query::try_from_uri(uri).unwrap_or_default();
            audit.write(
                visit
                    .entry("file")
                    .about(name.chars().take(MAX_FILE_NAME_BYTES).collect::<String>()),
            )
        }
        Route::About | Route::Session | Route::Pictures | Route::Sound => Ok(()),
    }
}
