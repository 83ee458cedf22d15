//! The routes that send a browser to the OpenID provider, and take it back.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use log::warn;
use serde::Deserialize;
use virtgpud_net::host_of;

use super::cookies;
use super::extract::{Client, Shared};
use super::logins::log_in;
use crate::dial::reason;
use crate::gateway::LiveConfig;
use crate::limits::OPENID_DEADLINE;
use crate::login::{Attempt, Provider};

/// A failure's text goes into a cookie, so it is cut to this length.
const MAX_PROBLEM_CHARACTERS: usize = 300;

#[derive(Deserialize)]
pub struct StartQuery {
    /// The machine to open after the login.
    next: Option<String>,
}

/// `GET /openid/start`: sends the browser to the provider.
pub async fn start(
    State(gateway): Shared,
    headers: HeaderMap,
    Query(query): Query<StartQuery>,
) -> Response {
    let config = gateway.config();
    let must_ask = cookies::LOGGED_OUT.get(&config, &headers).is_some();
    let begin = async {
        let callback = callback_url(&config, &headers);
        let (url, attempt) = provider(&config)?.begin(&callback, query.next, must_ask).await?;
        let attempt = serde_json::to_string(&attempt)?;
        let cookie = cookies::OPENID_ATTEMPT.set(&config, &attempt, OPENID_DEADLINE);
        Ok(([cookie], Redirect::to(&url)).into_response())
    };
    begin.await.unwrap_or_else(|cause| back_with_problem(&config, cause))
}

/// What the provider sends back: an authorization code, or the code of an error.
#[derive(Deserialize)]
pub struct CallbackQuery {
    #[serde(default)]
    state: String,
    code: Option<String>,
    error: Option<String>,
}

/// `GET /openid/callback`: logs in whom the provider names, and sends the browser to the page.
pub async fn finish(
    State(gateway): Shared,
    Client(from): Client,
    headers: HeaderMap,
    Query(query): Query<CallbackQuery>,
) -> Response {
    let config = gateway.config();
    let finish = async {
        let attempt = cookies::OPENID_ATTEMPT.get(&config, &headers);
        let attempt = attempt.and_then(|text| serde_json::from_str(&text).ok());
        let attempt: Attempt = attempt.context("the login has taken too long; try again")?;
        let next = serde_urlencoded::to_string([("next", &attempt.next)])?;
        let Some(code) = query.code else {
            let error = query.error.filter(|error| is_error_code(error));
            bail!("the provider has refused: {}", error.unwrap_or_default());
        };
        let callback = callback_url(&config, &headers);
        let person = provider(&config)?.finish(&callback, attempt, &query.state, &code).await?;
        let cookies = [
            log_in(&gateway, person, None, from).await?,
            cookies::OPENID_ATTEMPT.clear(&config),
            cookies::LOGGED_OUT.clear(&config),
        ];
        let page = if next.is_empty() { "../".into() } else { format!("../?{next}") };
        Ok((AppendHeaders(cookies), Redirect::to(&page)).into_response())
    };
    finish.await.unwrap_or_else(|cause| back_with_problem(&config, cause))
}

/// Anybody can write a callback's URL, so the page shows its error only if that cannot be a sentence.
fn is_error_code(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
}

fn provider(config: &LiveConfig) -> Result<&Arc<Provider>> {
    config.provider.as_ref().context("the gateway has no OpenID provider")
}

/// The URL of [`finish`], as the browser that has sent `headers` reaches it.
fn callback_url(config: &LiveConfig, headers: &HeaderMap) -> String {
    let site = match &config.settings.site {
        Some(site) => site.url.clone(),
        None => {
            let scheme = if config.is_secure() { "https" } else { "http" };
            let host = host_of(headers).map_or("localhost".into(), |host| host.to_string());
            format!("{scheme}://{host}")
        }
    };
    format!("{site}/openid/callback")
}

/// Sends the browser back to the page, which will show why the login has failed.
fn back_with_problem(config: &LiveConfig, cause: anyhow::Error) -> Response {
    let problem = reason(&cause);
    warn!("a login through OpenID has failed: {problem}");
    let problem: String = problem.chars().take(MAX_PROBLEM_CHARACTERS).collect();
    let cookie = cookies::OPENID_PROBLEM.set(config, &problem, OPENID_DEADLINE);
    ([cookie], Redirect::to("../")).into_response()
}
