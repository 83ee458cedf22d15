//! The routes of one machine's console. The page is the web viewer, from the gateway's own binary.

use std::sync::Arc;

use axum::extract::{Path, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect, Response};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use virtgpud_control::limits::{LIST_DEADLINE, MAX_FILE_NAME_BYTES};
use virtgpud_control::{ApiError, ErrorCode};
use virtgpud_net::Protector;
use virtgpud_viewer::assets;

use super::guard::{Client, LoggedIn};
use super::{Channel, Route, Shared, internal};
use crate::Gateway;
use crate::access::{Credential, Visit, Visitor};
use crate::dial::reason;
use crate::machines::Machine;
use crate::store::digest;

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
    ApiError::new(ErrorCode::NoSuchMachine, "that machine is not running")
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
    let (mark, machine) = match door {
        Door::Login => ("login", key),
        Door::Link => {
            ("link", gateway.share(&digest(&key)).map(|it| it.machine).unwrap_or_default())
        }
    };
    let machine = utf8_percent_encode(&machine, NON_ALPHANUMERIC);
    let start = format!("<html data-gateway=\"{mark}\" data-machine=\"{machine}\"");
    Html(assets::PAGE.replacen("<html", &start, 1)).into_response()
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
        Err(refusal) => ended(refusal),
    }
}

fn ended(refusal: ApiError) -> Response {
    ([(ENDED_HEADER, "ended")], refusal).into_response()
}

fn unreachable(cause: anyhow::Error) -> ApiError {
    ApiError::new(
        ErrorCode::MachineUnreachable,
        format!("cannot reach the machine: {}", reason(&cause)),
    )
}

fn admit(
    gateway: &Arc<Gateway>,
    door: Door,
    key: String,
    parts: &Parts,
) -> Result<Visit, ApiError> {
    let (visitor, machine) = match door {
        Door::Login => (LoggedIn::of(parts, gateway)?.0, key),
        Door::Link => {
            let share = gateway.share(&digest(&key)).ok_or_else(|| {
                ApiError::new(ErrorCode::AccessEnded, "this link has expired, or was revoked")
            })?;
            (
                Visitor::with_link(digest(&key), Client::of(parts, &gateway.config()).0),
                share.machine,
            )
        }
    };
    // The answer is the same for a machine that does not exist.
    let right = gateway
        .right(&visitor.credential, &machine)
        .ok_or_else(|| ApiError::new(ErrorCode::Forbidden, "you may not see this machine"))?;
    Ok(Visit { gateway: gateway.clone(), visitor, machine, right, config: gateway.config() })
}

async fn answer(visit: Visit, route: Route, request: Request) -> Result<Response, ApiError> {
    if visit.right < route.needs() {
        return Err(ApiError::new(ErrorCode::Forbidden, "you may only watch this machine"));
    }
    let machine =
        visit.config.machines.find(&visit.machine, LIST_DEADLINE).await.ok_or_else(not_running)?;
    if !is_target(&visit, &machine).await.map_err(unreachable)? {
        let reason = "the VM that this link was made for has stopped";
        return Ok(ended(ApiError::new(ErrorCode::AccessEnded, reason)));
    }
    record(&visit, route, request.uri())?;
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
        .ok_or_else(|| ApiError::new(ErrorCode::AccessEnded, "your access has ended"))?;
    answer.map_err(unreachable)
}

/// A link does not open the next VM that takes the same name.
async fn is_target(visit: &Visit, machine: &Machine) -> anyhow::Result<bool> {
    let Credential::Link(digest) = &visit.visitor.credential else { return Ok(true) };
    let Some(share) = visit.gateway.share(digest) else { return Ok(false) };
    match share.target {
        Some(target) => Ok(machine.instance().await? == target.instance),
        None => Ok(true),
    }
}

fn record(visit: &Visit, route: Route, uri: &Uri) -> Result<(), ApiError> {
    let audit = &visit.gateway.records.audit;
    let entry = match route {
        Route::Thumbnail => return audit.write_seldom(visit.entry("thumbnail")).map_err(internal),
        Route::Copy => visit.entry("copy"),
        Route::Paste => visit.entry("paste"),
        Route::File => visit.entry("file").about(file_name(uri)),
        // A WebSocket goes on record when it opens.
        Route::About | Route::Session | Route::Pictures | Route::Sound => return Ok(()),
    };
    visit.gateway.charge(&visit.visitor.name)?;
    audit.write(entry).map_err(internal)
}

/// An upload's name for the audit log: cut short, and without the characters that JSON makes long.
fn file_name(uri: &Uri) -> String {
    #[derive(Default, Deserialize)]
    struct File {
        name: String,
    }
    let Query(File { name }) = Query::try_from_uri(uri).unwrap_or_default();
    let mut name = name.replace(char::is_control, "?");
    while name.len() > MAX_FILE_NAME_BYTES {
        name.pop();
    }
    name
}
