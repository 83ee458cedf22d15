//! Logging in at an OpenID Connect provider, by the code flow with PKCE.
//!
//! Providers bend the types of their fields in many ways, so only the fields that we use are read.

mod claims;
mod token;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::request::Builder;
use axum::http::{Request, header};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use log::warn;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use virtgpud_base::secret::{is_same, new_token};
use virtgpud_ipc::gateway::OpenId;

use self::claims::{Claims, GOOGLE};
use crate::cached::Cached;
use crate::dial::{Server, reason};
use crate::limits::{DIAL_DEADLINE, MAX_ANSWER_BYTES, OPENID_CACHE};
use crate::store::Person;

/// The characters that a form encodes. The client's id and secret are sent so (RFC 6749, 2.3.1).
const FORM_ENCODED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'*').remove(b'-').remove(b'.').remove(b'_');

/// A login that has begun. The browser keeps it, so that strangers can fill no table of ours.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    state: String,
    nonce: String,
    /// PKCE's code verifier.
    verifier: String,
    /// The machine that the person wants.
    pub next: Option<String>,
}

/// What the provider says of itself.
#[derive(Clone, Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    userinfo_endpoint: Option<String>,
    jwks_uri: String,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: String,
}

/// A client of one OpenID provider.
pub struct Provider {
    pub settings: OpenId,
    metadata: Cached<Result<Metadata, String>>,
}

impl Provider {
    /// Checks the settings. The provider is not asked until the first login.
    pub fn new(settings: OpenId) -> Result<Self> {
        let issuer = settings.issuer.parse().ok().context("its issuer is not a URL")?;
        Server::of(&issuer, || settings.trust.connector())?;
        Ok(Self { settings, metadata: Cached::default() })
    }

    /// Begins a login, and returns the URL to send the browser to. The provider sends it back to
    /// `callback`. With `must_ask`, the provider asks who is there even if it has a session in that
    /// browser.
    pub async fn begin(
        self: &Arc<Self>,
        callback: &str,
        next: Option<String>,
        must_ask: bool,
    ) -> Result<(String, Attempt)> {
        let endpoint = self.metadata().await?.authorization_endpoint;
        let verifier = new_token()? + &new_token()?;
        let attempt = Attempt { state: new_token()?, nonce: new_token()?, verifier, next };
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&attempt.verifier));
        let mut scopes = vec!["openid"];
        scopes.extend(
            self.settings.scopes.iter().map(String::as_str).filter(|scope| *scope != "openid"),
        );
        // Google has no `login`.
        let prompt = if self.settings.issuer == GOOGLE { "select_account" } else { "login" };
        let query = serde_urlencoded::to_string([
            ("response_type", Some("code")),
            ("client_id", Some(&self.settings.client_id)),
            ("redirect_uri", Some(callback)),
            ("scope", Some(&scopes.join(" "))),
            ("state", Some(&attempt.state)),
            ("nonce", Some(&attempt.nonce)),
            ("code_challenge", Some(&challenge)),
            ("code_challenge_method", Some("S256")),
            ("prompt", must_ask.then_some(prompt)),
        ])?;
        let separator = if endpoint.contains('?') { '&' } else { '?' };
        Ok((format!("{endpoint}{separator}{query}"), attempt))
    }

    /// Finishes a login with the `state` and the `code` that the browser has brought back.
    pub async fn finish(
        self: &Arc<Self>,
        callback: &str,
        attempt: Attempt,
        state: &str,
        code: &str,
    ) -> Result<Person> {
        ensure!(is_same(state, &attempt.state), "this browser has begun another login since");
        let metadata = self.metadata().await?;
        let tokens = self.redeem(&metadata, code, callback, &attempt.verifier).await;
        let tokens = tokens.context("the provider has given no token")?;
        // The keys are fetched for each login, so that it does not matter when they change.
        let keys = self.fetch(Request::get(&metadata.jwks_uri), String::new()).await;
        let keys = keys.context("cannot fetch the provider's keys")?;
        let signed = token::verify(&tokens.id_token, &keys, &self.settings, &attempt.nonce)?;

        let mut claims = Claims::new(&self.settings, signed);
        if let Some(endpoint) = metadata.userinfo_endpoint
            && !claims.are_complete()
        {
            let bearer = format!("Bearer {}", tokens.access_token);
            let request = Request::get(endpoint).header(header::AUTHORIZATION, bearer);
            match self.fetch(request, String::new()).await {
                Ok(user_info) => claims.add(user_info)?,
                Err(cause) => warn!("the provider's UserInfo has failed: {}", reason(&cause)),
            }
        }
        claims.person()
    }

    /// Exchanges an authorization code for tokens.
    async fn redeem(
        &self,
        metadata: &Metadata,
        code: &str,
        callback: &str,
        verifier: &str,
    ) -> Result<Tokens> {
        let OpenId { client_id, client_secret, .. } = &self.settings;
        let mut request = Request::post(&metadata.token_endpoint)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", callback),
            ("code_verifier", verifier),
        ];
        match client_secret {
            Some(secret) => {
                let [id, secret] =
                    [client_id, secret].map(|text| utf8_percent_encode(text, FORM_ENCODED));
                let basic = BASE64_STANDARD.encode(format!("{id}:{secret}"));
                request = request.header(header::AUTHORIZATION, format!("Basic {basic}"));
            }
            None => form.push(("client_id", client_id)),
        }
        self.fetch(request, serde_urlencoded::to_string(form)?).await
    }

    /// The provider's metadata, from the cache if that is recent.
    async fn metadata(self: &Arc<Self>) -> Result<Metadata> {
        let provider = self.clone();
        let discover = async move { provider.discover().await.map_err(|cause| reason(&cause)) };
        let max_age =
            |found: &Result<_, _>| if found.is_ok() { OPENID_CACHE } else { Duration::ZERO };
        let metadata = self.metadata.get(max_age, DIAL_DEADLINE, discover).await;
        let metadata = metadata.unwrap_or(Err("it does not answer".into()));
        metadata.map_err(|cause| anyhow!("cannot reach the provider: {cause}"))
    }

    async fn discover(&self) -> Result<Metadata> {
        let issuer = &self.settings.issuer;
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let metadata: Metadata = self.fetch(Request::get(url), String::new()).await?;
        ensure!(
            metadata.issuer == *issuer,
            "it calls itself {}, and not {issuer}",
            metadata.issuer
        );
        Ok(metadata)
    }

    /// Sends a request to the provider, and parses its JSON answer.
    async fn fetch<T: DeserializeOwned>(&self, request: Builder, body: String) -> Result<T> {
        let request = request.header(header::ACCEPT, "application/json").body(body.into())?;
        let server = Server::of(request.uri(), || self.settings.trust.connector())?;
        let answer = server.fetch(request, MAX_ANSWER_BYTES).await?;
        let content: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        match content["error"].as_str() {
            Some("invalid_client") => bail!("it has refused the client-id or the client's secret"),
            Some(code) => {
                bail!("it answers {}", content["error_description"].as_str().unwrap_or(code))
            }
            None => ensure!(answer.status().is_success(), "it answers {}", answer.status()),
        }
        serde_json::from_value(content).ok().context("its answer is not that of an OpenID provider")
    }
}
