//! The routes for the list of machines, and for share links.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use virtgpud_control::{ApiError, ErrorCode, Summary};

use super::console;
use super::extract::{JsonBody, LoggedIn, Shared};
use super::recording::{change_state, charge, internal_error};
use crate::access::Credential;
use crate::limits::STATUS_TIMEOUT;
use crate::links::{self, LinkError};
use crate::machines::{Listing, Machine, Machines, TargetError};
use crate::store::{Right, Share, digest, expiry_after, share_id};

/// All that the page shows to one person.
#[derive(Serialize)]
pub struct MachineList {
    user: String,
    can_log_out: bool,
    /// Where other people find the gateway, if that is set.
    site: Option<String>,
    /// The longest link that this person may make.
    link_seconds: u64,
    machines: Vec<MachineCard>,
    /// Why some machines may be missing.
    problem: Option<String>,
}

#[derive(Serialize)]
struct MachineCard {
    name: String,
    right: Right,
    #[serde(flatten)]
    summary: Summary,
}

/// `GET /api/machines`: the machines that this person may see.
pub async fn list_machines(
    State(gateway): Shared,
    LoggedIn { visitor, person }: LoggedIn,
) -> Json<MachineList> {
    let config = gateway.config();
    let Listing { machines, problem } = config.machines.all(STATUS_TIMEOUT).await;
    let cards =
        machines.into_iter().filter_map(|(name, machine)| {
            let right = gateway.right_of(&person, &name)?;
            Some(async move {
                MachineCard { name, right, summary: machine.summary(STATUS_TIMEOUT).await }
            })
        });
    Json(MachineList {
        user: visitor.name,
        can_log_out: matches!(visitor.credential, Credential::Login(_)),
        site: config.settings.site.as_ref().map(|site| site.url.clone()),
        link_seconds: config.policy().max_link_time(&person).as_secs(),
        machines: join_all(cards).await,
        problem,
    })
}

/// A share link, as its maker sees it.
#[derive(Serialize)]
pub struct ShareLink {
    id: String,
    machine: String,
    right: Right,
    /// In seconds since 1970.
    expires: u64,
    /// The VM that the link was made for is not running.
    is_stopped: bool,
    /// The link's path, relative to the list's page. It is known only when the link is made.
    path: Option<String>,
}

impl ShareLink {
    fn new(digest: &str, Share { machine, right, expires, .. }: Share) -> Self {
        Self { id: share_id(digest).into(), machine, right, expires, is_stopped: false, path: None }
    }
}

/// `GET /api/shares`: the links that this person has made, and that have not ended.
pub async fn list_links(
    State(gateway): Shared,
    LoggedIn { person, .. }: LoggedIn,
) -> Json<Vec<ShareLink>> {
    let machines = &gateway.config().machines;
    let own = gateway.records.store.current().find_shares(|share| share.is_by(&person.name));
    let links = own.iter().filter_map(|digest| {
        let share = gateway.share(digest)?;
        Some(async {
            let is_stopped = is_stopped(machines, &share).await;
            ShareLink { is_stopped, ..ShareLink::new(digest, share) }
        })
    });
    let mut links = join_all(links).await;
    links.sort_by_key(|link| link.expires);
    Json(links)
}

/// Whether the VM that a link was made for is known to have stopped.
async fn is_stopped(machines: &Machines, share: &Share) -> bool {
    match (machines.find(&share.machine, STATUS_TIMEOUT).await, &share.target) {
        (None | Some(Machine::Pending(_)), _) => true,
        (Some(Machine::Backend(backend)), Some(target)) => {
            let status = backend.status(STATUS_TIMEOUT).await.and_then(Result::ok);
            status.is_some_and(|status| status.instance != target.instance)
        }
        _ => false,
    }
}

/// The link that a person asks for.
#[derive(Deserialize)]
pub struct LinkRequest {
    machine: String,
    right: Right,
    seconds: u64,
}

/// `POST /api/shares`: makes a link to a machine that this person controls.
pub async fn create_link(
    State(gateway): Shared,
    LoggedIn { visitor, person }: LoggedIn,
    JsonBody(LinkRequest { machine, right, seconds }): JsonBody<LinkRequest>,
) -> Result<(StatusCode, Json<ShareLink>), ApiError> {
    let forbidden = || {
        ApiError::new(ErrorCode::Forbidden, "only someone who may control a machine can share it")
    };
    let config = gateway.config();
    if gateway.right_of(&person, &machine) != Some(Right::Control) {
        return Err(forbidden());
    }
    let longest = config.policy().max_link_time(&person);
    if !(1..=longest.as_secs()).contains(&seconds) {
        let longest = humantime::format_duration(longest);
        return Err(ApiError::bad_request(format!("a link of yours lasts from 1s to {longest}")));
    }
    charge(&gateway, &visitor.name)?;
    let target = config.machines.target(&machine).await.map_err(|cause| match cause {
        TargetError::NotRunning(_) => console::not_running(),
        TargetError::Unreachable { .. } => ApiError::new(ErrorCode::MachineUnreachable, cause),
    })?;
    let share = Share {
        machine,
        right,
        expires: expiry_after(Duration::from_secs(seconds)),
        maker: Some(person),
        target: Some(target),
    };
    let same_gateway = gateway.clone();
    let link = change_state(&gateway, move |state, journal| {
        // The right may have ended while the machine was asked.
        if !same_gateway.config().policy().allows_link(state, &share) {
            return Err(forbidden());
        }
        let token =
            links::create(state, journal, &visitor.actor(), share.clone()).map_err(refusal)?;
        Ok(ShareLink { path: Some(links::path(&token)), ..ShareLink::new(&digest(&token), share) })
    });
    Ok((StatusCode::CREATED, Json(link.await?)))
}

/// `DELETE /api/shares/ID`: revokes a link that this person has made.
pub async fn revoke_link(
    State(gateway): Shared,
    LoggedIn { visitor, person }: LoggedIn,
    Path(id): Path<String>,
) -> Result<StatusCode, ApiError> {
    change_state(&gateway, move |state, journal| {
        links::revoke(state, journal, &visitor.actor(), &id, Some(&person.name)).map_err(refusal)
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

fn refusal(cause: LinkError) -> ApiError {
    match cause {
        LinkError::TooMany => ApiError::bad_request(cause),
        LinkError::NoSuchLink(_) => ApiError::new(ErrorCode::NoSuchLink, cause),
        LinkError::NoToken(cause) => internal_error(cause.into()),
    }
}
