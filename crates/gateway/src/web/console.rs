//! The routes of one machine's console. The page is the web viewer, from the gateway's own binary.

use std::future::pending;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{Path, Query, Request, State};
use axum::http::header::CONTENT_LENGTH;
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect, Response};
use futures_util::StreamExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use virtgpud_control::limits::{LIST_DEADLINE, MAX_FILE_NAME_BYTES};
use virtgpud_control::{ApiError, ErrorCode};
use virtgpud_net::Protector;
use virtgpud_viewer::assets;

use super::extract::{Client, LoggedIn, Shared};
use super::recording::{charge, internal_error};
use crate::access::{Credential, Visit, Visitor};
use crate::channel::Channel;
use crate::dial::reason;
use crate::gateway::Gateway;
use crate::machines::Machine;
use crate::route::Route;
use crate::store::digest;

/// This header of an answer tells the page to stop trying.
const ENDED_HEADER: &str = "virtgpud-access";

/// The first part of a console's path, which says how the visitor gets in.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum RouteKind {
    /// The next part of the path is a machine's name.
    #[serde(rename = "m")]
    Login,
    /// The next part of the path is a share link's token.
    #[serde(rename = "s")]
    Link,
}

pub fn not_running() -> ApiError {
    ApiError::new(ErrorCode::NoSuchMachine, "that machine is not running")
}

/// The page's own links are relative, so its path must end in a slash.
pub async fn add_slash(_: Path<(RouteKind, String)>, uri: Uri) -> Redirect {
    Redirect::to(&format!("./{}/", uri.path().rsplit('/').next().unwrap_or_default()))
}

/// The web viewer's page. It holds no secret, and says by itself why it cannot connect.
pub async fn page(
    State(gateway): Shared,
    Path((kind, key)): Path<(RouteKind, String)>,
    parts: Parts,
) -> Response {
    if kind == RouteKind::Login && LoggedIn::of(&parts, &gateway).is_err() {
        let next = serde_urlencoded::to_string([("next", key)]).unwrap_or_default();
        return Redirect::to(&format!("../../?{next}")).into_response();
    }
    let (mark, machine) = match kind {
        RouteKind::Login => ("login", key),
        RouteKind::Link => {
            ("link", gateway.share(&digest(&key)).map(|share| share.machine).unwrap_or_default())
        }
    };
    let machine = utf8_percent_encode(&machine, NON_ALPHANUMERIC);
    let start = format!("<html data-gateway=\"{mark}\" data-machine=\"{machine}\"");
    Html(assets::PAGE.replacen("<html", &start, 1)).into_response()
}

/// Serves one of the page's files, or passes one of its requests on to the machine.
pub async fn serve(
    State(gateway): Shared,
    Path((kind, key, name)): Path<(RouteKind, String, String)>,
    request: Request,
) -> Response {
    let Some(route) = Route::find(request.method(), &name) else {
        return assets::find(assets::FILES, &name).unwrap_or(StatusCode::NOT_FOUND.into_response());
    };
    let (parts, body) = request.into_parts();
    match admit(&gateway, kind, key, &parts) {
        Ok(visit) => {
            let protector = parts.extensions.get::<Protector>().cloned();
            let answer = answer(visit.clone(), route, Request::from_parts(parts, body));
            let answer = Protector::protect(protector.clone(), answer).await.into_response();
            if route == Route::Download { end_with_right(answer, visit, protector) } else { answer }
        }
        Err(refusal) => refuse_for_good(refusal),
    }
}

/// A refusal after which the page does not try again.
fn refuse_for_good(refusal: ApiError) -> Response {
    ([(ENDED_HEADER, "ended")], refusal).into_response()
}

fn unreachable_error(cause: anyhow::Error) -> ApiError {
    ApiError::new(
        ErrorCode::MachineUnreachable,
        format!("cannot reach the machine: {}", reason(&cause)),
    )
}

/// Finds out who is there, which machine they mean, and their right to it.
fn admit(
    gateway: &Arc<Gateway>,
    kind: RouteKind,
    key: String,
    parts: &Parts,
) -> Result<Visit, ApiError> {
    let (visitor, machine) = match kind {
        RouteKind::Login => (LoggedIn::of(parts, gateway)?.visitor, key),
        RouteKind::Link => {
            let share = gateway.share(&digest(&key)).ok_or_else(|| {
                ApiError::new(ErrorCode::AccessEnded, "this link has expired, or was revoked")
            })?;
            let Client(from) = Client::of(parts, &gateway.config());
            (Visitor::with_link(digest(&key), from), share.machine)
        }
    };
    // The answer is the same for a machine that does not exist.
    let right = gateway
        .right_by(&visitor.credential, &machine)
        .ok_or_else(|| ApiError::new(ErrorCode::Forbidden, "you may not see this machine"))?;
    Ok(Visit { gateway: gateway.clone(), visitor, machine, right, config: gateway.config() })
}

/// Checks the visitor's right to `route`, records the request, and has the machine answer it.
async fn answer(visit: Visit, route: Route, request: Request) -> Result<Response, ApiError> {
    if visit.right < route.needs() {
        return Err(ApiError::new(ErrorCode::Forbidden, "you may only watch this machine"));
    }
    let machine =
        visit.config.machines.find(&visit.machine, LIST_DEADLINE).await.ok_or_else(not_running)?;
    if !is_intended_machine(&visit, &machine).await.map_err(unreachable_error)? {
        let reason = "the VM that this link was made for has stopped";
        return Ok(refuse_for_good(ApiError::new(ErrorCode::AccessEnded, reason)));
    }
    record(&visit, route, request.uri())?;
    let channel = route.channel().map(|kind| open_channel(&visit, kind)).transpose()?;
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
    answer.map_err(unreachable_error)
}

fn open_channel(visit: &Visit, kind: &'static str) -> Result<Arc<Channel>, ApiError> {
    let gateway = &visit.gateway;
    let room = gateway.channels.check_room(visit, kind);
    room.map_err(|limit| ApiError::new(ErrorCode::TooManyConsoles, limit))?;
    charge(gateway, &visit.visitor.name)?;
    Ok(gateway.channels.open(visit.clone(), kind))
}

/// Whether `machine` is the one that the visitor's link was made for, and not the next VM that has
/// taken its name. It is always true for someone who has logged in.
async fn is_intended_machine(visit: &Visit, machine: &Machine) -> anyhow::Result<bool> {
    let Credential::Link(digest) = &visit.visitor.credential else { return Ok(true) };
    let Some(share) = visit.gateway.share(digest) else { return Ok(false) };
    match share.target {
        Some(target) => Ok(machine.instance().await? == target.instance),
        None => Ok(true),
    }
}

/// Puts a request in the audit log, if its route calls for that.
fn record(visit: &Visit, route: Route, uri: &Uri) -> Result<(), ApiError> {
    let audit = &visit.gateway.records.audit;
    let entry = match route {
        Route::Thumbnail => {
            return audit.write_seldom(visit.entry("thumbnail")).map_err(internal_error);
        }
        Route::Copy => visit.entry("copy"),
        Route::Paste => visit.entry("paste"),
        Route::File => visit.entry("file").about(file_name(uri)),
        Route::Downloads => visit.entry("list").about(file_name(uri)),
        Route::Download => visit.entry("download").about(file_name(uri)),
        // A WebSocket goes on record when it opens.
        Route::About | Route::Session | Route::Pictures | Route::Sound | Route::Microphone => {
            return Ok(());
        }
    };
    charge(&visit.gateway, &visit.visitor.name)?;
    audit.write(entry).map_err(internal_error)
}

/// A file's name for the audit log: only its end if it is long, and without the characters that JSON makes long.
fn file_name(uri: &Uri) -> String {
    #[derive(Default, Deserialize)]
    struct File {
        name: String,
    }
    let Query(File { name }) = Query::try_from_uri(uri).unwrap_or_default();
    let name = name.replace(char::is_control, "?");
    let starts = name.len().saturating_sub(MAX_FILE_NAME_BYTES)..;
    starts.filter_map(|start| name.get(start..)).next().unwrap_or_default().into()
}

/// Has the body of `answer` break off when the visitor loses their right.
fn end_with_right(answer: Response, visit: Visit, protector: Option<Protector>) -> Response {
    let (mut head, body) = answer.into_parts();
    // With the length, a browser can tell a download that is whole.
    head.headers.extend(body.size_hint().exact().map(|length| (CONTENT_LENGTH, length.into())));
    let withdrawn = async move { visit.while_allowed(pending::<()>()).await };
    let pieces = body.into_data_stream().take_until(Protector::protect(protector, withdrawn));
    Response::from_parts(head, Body::from_stream(pieces))
}
