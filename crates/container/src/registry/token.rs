//! Answering a registry's challenge: with the login itself, or with a token from its token service.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use docker_credential::DockerCredential;
use http_auth::{ChallengeRef, parse_challenges};
use serde::Deserialize;
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use ureq::http::{HeaderMap, Request};
use virtgpud_base::files::read_all;

use super::http::Http;
use crate::limits::MAX_DOCUMENT_BYTES;

/// The registry wants a login that the user does not have.
#[derive(Debug, thiserror::Error)]
#[error("the registry refuses access")]
pub struct Refused;

#[derive(Deserialize)]
struct TokenAnswer {
    token: Option<String>,
    access_token: Option<String>,
}

/// The `Authorization` header that meets the challenge in `headers`, for pulling from `repository`.
pub fn authorization(
    http: &Http,
    headers: &HeaderMap,
    repository: &str,
    credential: Option<&DockerCredential>,
    time: Duration,
) -> Result<String> {
    let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|it| it.to_str().ok());
    let challenges: Vec<_> = values.filter_map(|it| parse_challenges(it).ok()).flatten().collect();
    let offered = |scheme| challenges.iter().find(|it| it.scheme.eq_ignore_ascii_case(scheme));
    if let Some(challenge) = offered("Bearer") {
        let request = token_request(challenge, repository, credential)?;
        return Ok(format!("Bearer {}", fetch_token(http, request, time)?));
    }
    match credential {
        Some(DockerCredential::UsernamePassword(name, password)) if offered("Basic").is_some() => {
            Ok(basic(name, password))
        }
        _ => bail!(Refused),
    }
}

fn token_request(
    challenge: &ChallengeRef,
    repository: &str,
    credential: Option<&DockerCredential>,
) -> Result<Request<String>> {
    let parameter = |wanted| {
        let found = challenge.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        found.map(|(_, value)| value.to_unescaped())
    };
    let realm = parameter("realm").context("the registry names no token service")?;
    let mut fields = vec![("scope", format!("repository:{repository}:pull"))];
    fields.extend(parameter("service").map(|service| ("service", service)));

    let request = if let Some(DockerCredential::IdentityToken(token)) = credential {
        fields.push(("grant_type", "refresh_token".into()));
        fields.push(("client_id", "virtgpud".into()));
        fields.push(("refresh_token", token.clone()));
        let request =
            Request::post(realm).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        request.body(serde_urlencoded::to_string(fields)?)
    } else {
        let separator = if realm.contains('?') { '&' } else { '?' };
        let query = serde_urlencoded::to_string(fields)?;
        let mut request = Request::get(format!("{realm}{separator}{query}"));
        if let Some(DockerCredential::UsernamePassword(name, password)) = credential {
            request = request.header(AUTHORIZATION, basic(name, password));
        }
        request.body(String::new())
    };
    request.context("the address of the registry's token service is not valid")
}

fn fetch_token(http: &Http, request: Request<String>, time: Duration) -> Result<String> {
    let response = http.send(request, time)?;
    ensure!(response.status().is_success(), Refused);
    let body = read_all(response.into_body().into_reader(), MAX_DOCUMENT_BYTES)
        .context("cannot read the registry's token")?;
    // A message about the JSON might repeat the token.
    let answer = serde_json::from_slice::<TokenAnswer>(&body).ok();
    let token = answer.and_then(|it| it.token.filter(|it| !it.is_empty()).or(it.access_token));
    token.context("the registry's token service gives no token")
}

fn basic(name: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}")))
}
