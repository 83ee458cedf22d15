//! The routes for logging in and out.

use std::sync::Arc;

use anyhow::{Context, bail};
use axum::Json;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use log::warn;
use serde::Deserialize;
use serde_json::{Value, json};
use virtgpud_base::secret::is_same;
use virtgpud_control::limits::MAX_DURATION;
use virtgpud_control::{ApiError, ErrorCode};
use virtgpud_net::Peer;

use super::guard::{Client, LOGIN_COOKIE, LoggedIn};
use super::{JsonBody, Shared, internal};
use crate::access::{Credential, Policy, entry_from};
use crate::audit::Entry;
use crate::dial::reason;
use crate::limits::OPENID_DEADLINE;
use crate::login::{Attempt, Line, Provider, password};
use crate::store::{Person, digest};
use crate::{Config, Gateway};

/// Shows that a browser has had a user's present password. It is the digest of that password's hash.
const KNOWN_COOKIE: &str = "virtgpud-known";
const ATTEMPT_COOKIE: &str = "virtgpud-attempt";
/// Tells the page why a login at the provider has failed. Another site could write into a URL.
const PROBLEM_COOKIE: &str = "virtgpud-problem";
/// Shows that this browser has logged out. Its session at the provider must not log it in again unasked.
const LOGGED_OUT_COOKIE: &str = "virtgpud-logged-out";
const MAX_PROBLEM_CHARACTERS: usize = 300;

pub async fn ways(
    State(gateway): Shared,
    headers: HeaderMap,
) -> (AppendHeaders<[(HeaderName, String); 1]>, Json<Value>) {
    let config = gateway.config();
    let ways = json!({
        "password": !gateway.records.store.current().users.is_empty(),
        "openid": config.provider.as_ref().map(|provider| &provider.settings.label),
        "problem": config.cookie(&headers, PROBLEM_COOKIE),
    });
    (AppendHeaders([config.set_cookie(PROBLEM_COOKIE, "", 0)]), Json(ways))
}

#[derive(Deserialize)]
pub struct Credentials {
    user: String,
    password: String,
}

pub async fn with_password(
    State(gateway): Shared,
    Client(from): Client,
    headers: HeaderMap,
    JsonBody(Credentials { user, password }): JsonBody<Credentials>,
) -> Result<impl IntoResponse, ApiError> {
    let name = password::parse_name(&user).unwrap_or_default();
    let hash = gateway.records.store.current().users.get(&name).map(|user| user.password.clone());
    // What is no user's name may be a password in the wrong field.
    let failure =
        Entry { who: hash.as_ref().map(|_| name.clone()), ..entry_from(from, "login-failed") };
    let (checked, recorder) = (hash.clone(), gateway.clone());
    let check = move || {
        let is_right = password::is_right(&password, checked.as_deref());
        if !is_right && recorder.records.audit.has_room_for("") {
            recorder.records.audit.note(failure);
        }
        is_right
    };
    let (config, mark) = (gateway.config(), hash.as_deref().map(digest));
    let line = match config.cookie(&headers, KNOWN_COOKIE).zip(mark.as_ref()) {
        Some((given, mark)) if is_same(&given, mark) => Line::User(name.clone()),
        _ => Line::Host(from.host()),
    };
    let crowded = "too many logins from your address are waiting; try again";
    let is_right = gateway.pacer.attempt(line, check).await;
    if !is_right.ok_or_else(|| ApiError::new(ErrorCode::RateLimited, crowded))? {
        return Err(wrong());
    }
    let cookies = [
        log_in(&gateway, Person { name, groups: Vec::new() }, hash, from).await?,
        config.set_cookie(KNOWN_COOKIE, &mark.unwrap_or_default(), MAX_DURATION.as_secs()),
    ];
    Ok((StatusCode::NO_CONTENT, AppendHeaders(cookies)))
}

fn wrong() -> ApiError {
    ApiError::new(ErrorCode::WrongPassword, "the name or the password is wrong")
}

/// `hash` is the password that was checked, which may have been changed while that waited its turn.
async fn log_in(
    gateway: &Arc<Gateway>,
    person: Person,
    hash: Option<String>,
    from: Peer,
) -> Result<(HeaderName, String), ApiError> {
    gateway.charge(&person.name)?;
    let config = gateway.config();
    let time = config.settings.login_time;
    let current = gateway.clone();
    let token = gateway.change(move |state, journal| {
        if state.users.get(&person.name).map(|it| &it.password) != hash.as_ref() {
            return Err(wrong());
        }
        journal.grant(Entry { who: Some(person.name.clone()), ..entry_from(from, "login") });
        state.update_groups(&person);
        current.config().settings.end_unsupported(state, journal);
        state.log_in(person, time).map_err(internal)
    });
    Ok(config.set_cookie(LOGIN_COOKIE, &token.await?, time.as_secs()))
}

pub async fn log_out(
    State(gateway): Shared,
    LoggedIn(visitor, _): LoggedIn,
) -> Result<impl IntoResponse, ApiError> {
    if let Credential::Login(digest) = visitor.credential.clone() {
        let removed = gateway.change(move |state, journal| {
            journal.withdraw(visitor.entry("logout"));
            Ok(state.logins.remove(&digest))
        });
        removed.await?;
    }
    let config = gateway.config();
    let cookies = [
        config.set_cookie(LOGGED_OUT_COOKIE, "yes", MAX_DURATION.as_secs()),
        config.set_cookie(LOGIN_COOKIE, "", 0),
    ];
    Ok((StatusCode::NO_CONTENT, AppendHeaders(cookies)))
}

fn provider(config: &Config) -> anyhow::Result<&Arc<Provider>> {
    config.provider.as_ref().context("the gateway has no OpenID provider")
}

fn callback(config: &Config, headers: &HeaderMap) -> String {
    format!("{}/openid/callback", config.site(headers))
}

fn back_with_problem(config: &Config, cause: anyhow::Error) -> Response {
    let problem = reason(&cause);
    warn!("a login through OpenID has failed: {problem}");
    let problem: String = problem.chars().take(MAX_PROBLEM_CHARACTERS).collect();
    ([config.set_cookie(PROBLEM_COOKIE, &problem, OPENID_DEADLINE.as_secs())], Redirect::to("../"))
        .into_response()
}

#[derive(Deserialize)]
pub struct Wish {
    next: Option<String>,
}

pub async fn start_openid(
    State(gateway): Shared,
    headers: HeaderMap,
    Query(Wish { next }): Query<Wish>,
) -> Response {
    let config = gateway.config();
    let must_ask = config.cookie(&headers, LOGGED_OUT_COOKIE).is_some();
    let begin = async {
        let (url, attempt) =
            provider(&config)?.begin(&callback(&config, &headers), next, must_ask).await?;
        let cookie = config.set_cookie(
            ATTEMPT_COOKIE,
            &serde_json::to_string(&attempt)?,
            OPENID_DEADLINE.as_secs(),
        );
        Ok(([cookie], Redirect::to(&url)).into_response())
    };
    begin.await.unwrap_or_else(|cause| back_with_problem(&config, cause))
}

#[derive(Deserialize)]
pub struct Return {
    #[serde(default)]
    state: String,
    code: Option<String>,
    error: Option<String>,
}

pub async fn finish_openid(
    State(gateway): Shared,
    Client(from): Client,
    headers: HeaderMap,
    Query(answer): Query<Return>,
) -> Response {
    let config = gateway.config();
    let finish = async {
        let attempt =
            config.cookie(&headers, ATTEMPT_COOKIE).and_then(|it| serde_json::from_str(&it).ok());
        let attempt: Attempt = attempt.context("the login has taken too long; try again")?;
        let next = serde_urlencoded::to_string([("next", &attempt.next)])?;
        let Some(code) = answer.code else {
            let is_code = |error: &String| {
                error.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
            };
            bail!("the provider has refused: {}", answer.error.filter(is_code).unwrap_or_default());
        };
        let person = provider(&config)?
            .finish(&callback(&config, &headers), attempt, &answer.state, &code)
            .await?;
        let cookies = [
            log_in(&gateway, person, None, from).await?,
            config.set_cookie(ATTEMPT_COOKIE, "", 0),
            config.set_cookie(LOGGED_OUT_COOKIE, "", 0),
        ];
        Ok((AppendHeaders(cookies), Redirect::to(format!("../?{next}").trim_end_matches('?')))
            .into_response())
    };
    finish.await.unwrap_or_else(|cause| back_with_problem(&config, cause))
}
