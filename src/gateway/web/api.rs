//! The routes for the list of machines, and for share links.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::guard::LoggedIn;
use super::{JsonBody, Shared, console, internal};
use crate::control::{ApiError, Summary};
use crate::gateway::access::Credential;
use crate::gateway::audit::Entry;
use crate::gateway::store::{Right, Share, after, digest, share_id};
use crate::limits::{GLANCE_DEADLINE, LIST_PATIENCE, MAX_DURATION};

#[derive(Serialize)]
pub struct List {
    user: String,
    can_log_out: bool,
    machines: Vec<Card>,
    /// Why some may be missing.
    problem: Option<String>,
}

#[derive(Serialize)]
struct Card {
    name: String,
    right: Right,
    #[serde(flatten)]
    summary: Summary,
}

pub async fn machines(State(gateway): Shared, LoggedIn(visitor, person): LoggedIn) -> Json<List> {
    let (all, problem) = gateway.config().machines.all(LIST_PATIENCE).await;
    let cards = all.into_iter().filter_map(|(name, machine)| {
        let right = gateway.right_of(&person, &name)?;
        Some(async move { Card { name, right, summary: machine.summary(LIST_PATIENCE).await } })
    });
    let can_log_out = matches!(visitor.credential, Credential::Login(_));
    Json(List { user: visitor.name, can_log_out, machines: join_all(cards).await, problem })
}

#[derive(Serialize)]
pub struct Link {
    id: String,
    machine: String,
    right: Right,
    /// In seconds since 1970.
    expires: u64,
    /// Relative to the list's page. It is known only when the link is made.
    path: Option<String>,
}

impl Link {
    fn new(digest: &str, Share { machine, right, expires, .. }: Share) -> Self {
        Self { id: share_id(digest).into(), machine, right, expires, path: None }
    }
}

/// Those that this person has made, and that work.
pub async fn shares(State(gateway): Shared, LoggedIn(_, person): LoggedIn) -> Json<Vec<Link>> {
    let state = gateway.store.current();
    let own = state.shares.iter().filter(|(_, share)| share.is_by(&person.name));
    let mut links: Vec<_> =
        own.filter_map(|(digest, _)| Some(Link::new(digest, gateway.share(digest)?))).collect();
    links.sort_by_key(|link| link.expires);
    Json(links)
}

#[derive(Deserialize)]
pub struct Order {
    machine: String,
    right: Right,
    seconds: u64,
}

pub async fn share(
    State(gateway): Shared,
    LoggedIn(visitor, person): LoggedIn,
    JsonBody(Order { machine, right, seconds }): JsonBody<Order>,
) -> Result<(StatusCode, Json<Link>), ApiError> {
    if gateway.right_of(&person, &machine) != Some(Right::Control) {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "only someone who may control a machine can share it",
        ));
    } else if !(1..=MAX_DURATION.as_secs()).contains(&seconds) {
        return Err(ApiError::bad_request("a link lasts from a second to a year"));
    }
    gateway
        .config()
        .machines
        .find(&machine, GLANCE_DEADLINE)
        .await
        .ok_or_else(console::not_running)?;
    let share =
        Share { machine, right, expires: after(Duration::from_secs(seconds)), maker: Some(person) };
    let stored = share.clone();
    let token = gateway.change(|state| state.share(stored).map_err(ApiError::bad_request)).await?;
    let link = Link { path: Some(format!("s/{token}/")), ..Link::new(&digest(&token), share) };
    let entry =
        Entry { machine: Some(link.machine.clone()), right: Some(right), ..visitor.entry("share") };
    gateway.audit.write(entry.about(&link.id)).map_err(internal)?;
    Ok((StatusCode::CREATED, Json(link)))
}

pub async fn revoke(
    State(gateway): Shared,
    LoggedIn(visitor, person): LoggedIn,
    Path(id): Path<String>,
) -> Result<StatusCode, ApiError> {
    let entry = visitor.entry("revoke").about(&id);
    let revoked = gateway.change(move |state| {
        state
            .revoke(&id, |share| share.is_by(&person.name))
            .map_err(|cause| ApiError::new(StatusCode::NOT_FOUND, cause))
    });
    gateway.audit.note(Entry { machine: Some(revoked.await?.machine), ..entry });
    Ok(StatusCode::NO_CONTENT)
}
