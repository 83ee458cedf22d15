//! The routes for logging in with a password, and for logging out.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};
use serde::Deserialize;
use serde_json::json;
use virtgpud_base::secret::is_same;
use virtgpud_control::limits::MAX_DURATION;
use virtgpud_control::{ApiError, ErrorCode};
use virtgpud_net::Peer;

use super::cookies::{self, SetCookie};
use super::extract::{Client, JsonBody, LoggedIn, Shared};
use super::recording::{change_state, charge, internal_error};
use crate::access::Credential;
use crate::audit::Actor;
use crate::gateway::Gateway;
use crate::login::{QueueKey, password};
use crate::store::{Person, digest};

/// `GET /api/login`: the ways in which one can log in, and why the last OpenID login has failed.
pub async fn options(State(gateway): Shared, headers: HeaderMap) -> impl IntoResponse {
    let config = gateway.config();
    let options = json!({
        "password": !gateway.records.store.current().users.is_empty(),
        "openid": config.provider.as_ref().map(|provider| &provider.settings.label),
        "problem": cookies::OPENID_PROBLEM.get(&config, &headers),
    });
    (AppendHeaders([cookies::OPENID_PROBLEM.clear(&config)]), Json(options))
}

#[derive(Deserialize)]
pub struct LoginForm {
    user: String,
    password: String,
}

/// `POST /api/login`
pub async fn with_password(
    State(gateway): Shared,
    Client(from): Client,
    headers: HeaderMap,
    JsonBody(form): JsonBody<LoginForm>,
) -> Result<impl IntoResponse, ApiError> {
    let config = gateway.config();
    let name = password::parse_name(&form.user).unwrap_or_default();
    let hash = gateway.records.store.current().users.get(&name).map(|user| user.password.clone());

    let known_browser_mark = hash.as_deref().map(digest);
    let queue = match (cookies::KNOWN_BROWSER.get(&config, &headers), &known_browser_mark) {
        (Some(given), Some(mark)) if is_same(&given, mark) => QueueKey::User(name.clone()),
        _ => QueueKey::Host(from.host()),
    };
    // What is no user's name may be a password in the wrong field, so it stays out of the log.
    let actor = Actor::remote(hash.is_some().then(|| name.clone()), from);
    check_password(&gateway, queue, actor, form.password, hash.clone()).await?;

    let cookies = [
        log_in(&gateway, Person { name, groups: Vec::new() }, hash, from).await?,
        cookies::KNOWN_BROWSER.set(&config, &known_browser_mark.unwrap_or_default(), MAX_DURATION),
    ];
    Ok((StatusCode::NO_CONTENT, AppendHeaders(cookies)))
}

/// Waits in `queue`, and then checks a password. A wrong one goes in the audit log.
async fn check_password(
    gateway: &Arc<Gateway>,
    queue: QueueKey,
    actor: Actor,
    password: String,
    hash: Option<String>,
) -> Result<(), ApiError> {
    let same_gateway = gateway.clone();
    let check = move || {
        let audit = &same_gateway.records.audit;
        let is_right = password::is_right(&password, hash.as_deref());
        if !is_right && audit.try_charge("") {
            audit.write_or_log(actor.entry("login-failed"));
        }
        is_right
    };
    match gateway.pacer.attempt(queue, check).await {
        Some(true) => Ok(()),
        Some(false) => Err(wrong_password()),
        None => Err(ApiError::new(
            ErrorCode::RateLimited,
            "too many logins from your address are waiting; try again",
        )),
    }
}

fn wrong_password() -> ApiError {
    ApiError::new(ErrorCode::WrongPassword, "the name or the password is wrong")
}

/// Stores a login for someone who has proved who they are, and returns its cookie.
///
/// `checked_hash` is the hash that their password was checked against, if they gave one. The login
/// fails if the password has been changed while that check waited for its turn.
pub async fn log_in(
    gateway: &Arc<Gateway>,
    person: Person,
    checked_hash: Option<String>,
    from: Peer,
) -> Result<SetCookie, ApiError> {
    charge(gateway, &person.name)?;
    let config = gateway.config();
    let time = config.settings.login_time;
    let same_gateway = gateway.clone();
    let token = change_state(gateway, move |state, journal| {
        if state.users.get(&person.name).map(|user| &user.password) != checked_hash.as_ref() {
            return Err(wrong_password());
        }
        journal.grant(Actor::remote(Some(person.name.clone()), from).entry("login"));
        // The person may have left a group that their links depend on.
        state.update_groups(&person);
        same_gateway.config().policy().end_unsupported(state, journal);
        state.log_in(person, time).map_err(internal_error)
    });
    Ok(cookies::LOGIN.set(&config, &token.await?, time))
}

/// `DELETE /api/login`
pub async fn log_out(
    State(gateway): Shared,
    LoggedIn { visitor, .. }: LoggedIn,
) -> Result<impl IntoResponse, ApiError> {
    if let Credential::Login(digest) = visitor.credential.clone() {
        change_state(&gateway, move |state, journal| {
            journal.withdraw(visitor.actor().entry("logout"));
            state.logins.remove(&digest);
            Ok(())
        })
        .await?;
    }
    let config = gateway.config();
    let cookies =
        [cookies::LOGGED_OUT.set(&config, "yes", MAX_DURATION), cookies::LOGIN.clear(&config)];
    Ok((StatusCode::NO_CONTENT, AppendHeaders(cookies)))
}
