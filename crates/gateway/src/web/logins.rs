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

/// `GET /api/login`: the login methods on offer, and why this browser's last OpenID login has failed,
/// if it has.
pub async fn options(State(gateway): Shared, headers: HeaderMap) -> impl IntoResponse {
    let config = gateway.config();
    let has_users = !gateway.records.store.current().users.is_empty();
    let options = json!({
        "password": has_users,
        "openid": config.provider.as_ref().map(|provider| &provider.settings.label),
        "problem": cookies::OPENID_PROBLEM.get(&config, &headers),
    });
    (AppendHeaders([cookies::OPENID_PROBLEM.clear(&config)]), Json(options))
}

/// The body of `POST /api/login`.
#[derive(Deserialize)]
pub struct LoginForm {
    user: String,
    password: String,
}

/// `POST /api/login`: checks a user's password, and sets the cookie of a new login.
pub async fn with_password(
    State(gateway): Shared,
    Client(from): Client,
    headers: HeaderMap,
    JsonBody(form): JsonBody<LoginForm>,
) -> Result<impl IntoResponse, ApiError> {
    let config = gateway.config();
    // An invalid name becomes the empty one, which no user has, and fails like any unknown name.
    let name = password::parse_name(&form.user).unwrap_or_default();
    let hash = gateway.records.store.current().users.get(&name).map(|user| user.password.clone());

    // A browser that has logged in with this password before has a cookie to show for it. Its attempts
    // wait in the user's own queue, where a stranger's wrong guesses cannot delay them.
    let known_browser_mark = hash.as_deref().map(digest);
    let queue = match (cookies::KNOWN_BROWSER.get(&config, &headers), &known_browser_mark) {
        (Some(given), Some(mark)) if is_same(&given, mark) => QueueKey::User(name.clone()),
        _ => QueueKey::Host(from.host()),
    };
    // An unknown name may be a password typed into the wrong field, so it stays out of the audit log.
    let logged_name = if hash.is_some() { Some(name.clone()) } else { None };
    let actor = Actor::remote(logged_name, from);
    check_password(&gateway, queue, actor, form.password, hash.clone()).await?;

    let person = Person { name, groups: Vec::new() };
    let login_cookie = log_in(&gateway, person, hash, from).await?;
    let mark = known_browser_mark.unwrap_or_default();
    let known_browser_cookie = cookies::KNOWN_BROWSER.set(&config, &mark, MAX_DURATION);
    Ok((StatusCode::NO_CONTENT, AppendHeaders([login_cookie, known_browser_cookie])))
}

/// Waits for its turn in `queue`, and then checks `password` against `hash`, which is `None` for an
/// unknown user. A failed attempt goes in the audit log.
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
        // All who have not logged in share one budget of audit entries, under the empty name.
        if !is_right && audit.try_charge("") {
            audit.write_or_log(actor.entry("login-failed"));
        }
        is_right
    };
    match gateway.pacer.attempt(queue, check).await {
        Some(true) => Ok(()),
        Some(false) => Err(wrong_password()),
        None => {
            Err(ApiError::new(ErrorCode::RateLimited, "too many logins are waiting; try again"))
        }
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
    let lifetime = config.settings.login_time;
    let same_gateway = gateway.clone();
    let token = change_state(gateway, move |state, journal| {
        let current_hash = state.users.get(&person.name).map(|user| &user.password);
        if current_hash != checked_hash.as_ref() {
            return Err(wrong_password());
        }
        let actor = Actor::remote(Some(person.name.clone()), from);
        journal.grant(actor.entry("login"));
        // The person may have left a group on which the links that they have shared depend.
        state.update_groups(&person);
        same_gateway.config().policy().end_unsupported(state, journal);
        state.log_in(person, lifetime).map_err(internal_error)
    })
    .await?;
    Ok(cookies::LOGIN.set(&config, &token, lifetime))
}

/// `DELETE /api/login`: ends the visitor's stored login, if they have one, and marks the browser as
/// logged out.
pub async fn log_out(
    State(gateway): Shared,
    LoggedIn { visitor, .. }: LoggedIn,
) -> Result<impl IntoResponse, ApiError> {
    if let Credential::Login(token_digest) = visitor.credential.clone() {
        change_state(&gateway, move |state, journal| {
            journal.withdraw(visitor.actor().entry("logout"));
            state.logins.remove(&token_digest);
            Ok(())
        })
        .await?;
    }
    let config = gateway.config();
    let cookies =
        [cookies::LOGGED_OUT.set(&config, "yes", MAX_DURATION), cookies::LOGIN.clear(&config)];
    Ok((StatusCode::NO_CONTENT, AppendHeaders(cookies)))
}
