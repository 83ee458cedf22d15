//! The routes for the list of machines, and for share links.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use virtgpud_control::{ApiError, ErrorCode, Summary};

use super::guard::LoggedIn;
use super::{JsonBody, Shared, console};
use crate::access::{Credential, Policy};
use crate::limits::LIST_PATIENCE;
use crate::machines::{Machine, Machines};
use crate::store::{Right, Share, after, digest, share_id};

#[derive(Serialize)]
pub struct List {
    user: String,
    can_log_out: bool,
    /// Where other people find the gateway, if that is set.
    site: Option<String>,
    /// The longest link that this person may make.
    link_seconds: u64,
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
    let config = gateway.config();
    let (all, problem) = config.machines.all(LIST_PATIENCE).await;
    let cards = all.into_iter().filter_map(|(name, machine)| {
        let right = gateway.right_of(&person, &name)?;
        Some(async move { Card { name, right, summary: machine.summary(LIST_PATIENCE).await } })
    });
    Json(List {
        user: visitor.name,
        can_log_out: matches!(visitor.credential, Credential::Login(_)),
        site: config.settings.site.as_ref().map(|site| site.url.clone()),
        link_seconds: config.settings.link_time(&person).as_secs(),
        machines: join_all(cards).await,
        problem,
    })
}

#[derive(Serialize)]
pub struct Link {
    id: String,
    machine: String,
    right: Right,
    /// In seconds since 1970.
    expires: u64,
    /// The VM that it was made for is not running.
    is_stopped: bool,
    /// Relative to the list's page. It is known only when the link is made.
    path: Option<String>,
}

impl Link {
    fn new(digest: &str, Share { machine, right, expires, .. }: Share) -> Self {
        Self { id: share_id(digest).into(), machine, right, expires, is_stopped: false, path: None }
    }
}

/// The links that this person has made, and that have not ended.
pub async fn shares(State(gateway): Shared, LoggedIn(_, person): LoggedIn) -> Json<Vec<Link>> {
    let machines = &gateway.config().machines;
    let state = gateway.records.store.current();
    let own = state.shares.iter().filter(|(_, share)| share.is_by(&person.name));
    let links = own.filter_map(|(digest, _)| {
        let share = gateway.share(digest)?;
        Some(async {
            Link { is_stopped: is_stopped(machines, &share).await, ..Link::new(digest, share) }
        })
    });
    let mut links = join_all(links).await;
    links.sort_by_key(|link| link.expires);
    Json(links)
}

async fn is_stopped(machines: &Machines, share: &Share) -> bool {
    match (machines.find(&share.machine, LIST_PATIENCE).await, &share.target) {
        (None | Some(Machine::Pending(_)), _) => true,
        (Some(Machine::Backend(backend)), Some(target)) => {
            let status = backend.status(LIST_PATIENCE).await.and_then(Result::ok);
            status.is_some_and(|status| status.instance != target.instance)
        }
        _ => false,
    }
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
    let config = gateway.config();
    let longest = config.settings.link_time(&person);
    let forbidden = || {
        ApiError::new(ErrorCode::Forbidden, "only someone who may control a machine can share it")
    };
    if gateway.right_of(&person, &machine) != Some(Right::Control) {
        return Err(forbidden());
    } else if !(1..=longest.as_secs()).contains(&seconds) {
        let longest = humantime::format_duration(longest);
        return Err(ApiError::bad_request(format!("a link of yours lasts from 1s to {longest}")));
    }
    gateway.charge(&visitor.name)?;
    let target = config.machines.target(&machine).await;
    let target = target.map_err(|reason| ApiError::new(ErrorCode::MachineUnreachable, reason))?;
    let share = Share {
        machine,
        right,
        expires: after(Duration::from_secs(seconds)),
        maker: Some(person),
        target: Some(target.ok_or_else(console::not_running)?),
    };
    let current = gateway.clone();
    let link = gateway.change(move |state, journal| {
        // The right may have ended while the machine was asked.
        if !current.config().settings.supports(state, &share) {
            return Err(forbidden());
        }
        let token = state.share(share.clone()).map_err(ApiError::bad_request)?;
        let digest = digest(&token);
        journal.grant(visitor.entry("share").about_link(share_id(&digest), &share));
        Ok(Link { path: Some(format!("s/{token}/")), ..Link::new(&digest, share) })
    });
    Ok((StatusCode::CREATED, Json(link.await?)))
}

pub async fn revoke(
    State(gateway): Shared,
    LoggedIn(visitor, person): LoggedIn,
    Path(id): Path<String>,
) -> Result<StatusCode, ApiError> {
    let revoked = gateway.change(move |state, journal| {
        let share = state.revoke(&id, |share| share.is_by(&person.name));
        let share = share.map_err(|cause| ApiError::new(ErrorCode::NoSuchLink, cause))?;
        journal.withdraw(visitor.entry("revoke").about_link(&id, &share));
        Ok(StatusCode::NO_CONTENT)
    });
    revoked.await
}
