//! Logging in at an OpenID Connect provider, by the code flow with PKCE.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use axum::body::Body;
use log::warn;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreGenderClaim, CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm, CoreProviderMetadata,
};
use openidconnect::{
    AdditionalClaims, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IdToken, IssuerUrl, Nonce,
    OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::gateway::access::OPENID;
use crate::gateway::cached::Cached;
use crate::gateway::dial::Server;
use crate::gateway::store::Person;
use crate::ipc::gateway::OpenId;
use crate::limits::{DIAL_DEADLINE, MAX_ANSWER_BYTES, OPENID_CACHE};
use crate::secret::is_same;

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;
type Token = IdToken<
    OtherClaims,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;

#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims(Map<String, Value>);

impl AdditionalClaims for OtherClaims {}

/// A login that has begun. The browser keeps it, so that strangers can fill no table of ours.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    state: String,
    nonce: String,
    verifier: String,
    /// The machine that the person wants.
    pub next: Option<String>,
}

pub struct Provider {
    pub settings: OpenId,
    metadata: Cached<Result<CoreProviderMetadata, String>>,
}

impl Provider {
    pub fn new(settings: OpenId) -> Result<Self> {
        Server::of(&settings.issuer.parse()?, || settings.trust.connector())?;
        Ok(Self { settings, metadata: Cached::default() })
    }

    /// Returns where to send the browser. The provider sends it back to `callback`.
    pub async fn begin(
        self: &Arc<Self>,
        callback: String,
        next: Option<String>,
    ) -> Result<(String, Attempt)> {
        let (client, (challenge, verifier)) =
            (self.client(callback).await?, PkceCodeChallenge::new_random_sha256());
        let (url, state, nonce) = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(
                self.settings.scopes.iter().filter(|it| *it != "openid").cloned().map(Scope::new),
            )
            .set_pkce_challenge(challenge)
            .url();
        let (state, nonce, verifier) =
            (state.into_secret(), nonce.secret().clone(), verifier.into_secret());
        Ok((url.into(), Attempt { state, nonce, verifier, next }))
    }

    pub async fn finish(
        self: &Arc<Self>,
        callback: String,
        attempt: Attempt,
        state: &str,
        code: String,
    ) -> Result<Person> {
        ensure!(is_same(state, &attempt.state), "this browser has begun another login since");
        let client = self.client(callback).await?;
        let http = |request| self.clone().fetch(request);
        let exchange = client.exchange_code(AuthorizationCode::new(code))?;
        let tokens = exchange
            .set_pkce_verifier(PkceCodeVerifier::new(attempt.verifier))
            .request_async(&http)
            .await?;
        let token: Token =
            tokens.id_token().context("the provider has sent no ID token")?.to_string().parse()?;
        let signed = token.into_claims(&client.id_token_verifier(), &Nonce::new(attempt.nonce))?;
        let mut claims = vec![serde_json::to_value(&signed)?];
        // Some providers keep all but the subject out of the token.
        let OpenId { user_claim, groups_claim, .. } = &self.settings;
        if (claims[0][user_claim].is_null() || claims[0][groups_claim].is_null())
            && let Ok(request) =
                client.user_info(tokens.access_token().clone(), Some(signed.subject().clone()))
        {
            match request.request_async::<OtherClaims, _, CoreGenderClaim>(&http).await {
                Ok(more) => claims.push(serde_json::to_value(more)?),
                Err(cause) => warn!("the provider's UserInfo has failed: {:#}", anyhow!(cause)),
            }
        }
        self.person(&claims)
    }

    fn person(&self, claims: &[Value]) -> Result<Person> {
        let OpenId { user_claim, groups_claim, .. } = &self.settings;
        let claim = |name: &str| claims.iter().find_map(|claims| claims.get(name));
        let name = claim(user_claim).and_then(Value::as_str).filter(|name| !name.is_empty());
        let name = name.with_context(|| format!("the provider has sent no claim {user_claim}"))?;
        // Anyone can write another's address into their profile.
        ensure!(
            user_claim != "email" || claim("email_verified") == Some(&Value::Bool(true)),
            "the provider has not verified the address {name}"
        );
        let groups = claim(groups_claim)
            .map_or(&[][..], |it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        let groups = groups.iter().filter_map(Value::as_str).map(String::from).collect();
        Ok(Person { name: format!("{OPENID}{name}"), groups })
    }

    async fn client(self: &Arc<Self>, callback: String) -> Result<Client> {
        let (provider, issuer) = (self.clone(), IssuerUrl::new(self.settings.issuer.clone())?);
        let discover = async move {
            let http = |request| provider.clone().fetch(request);
            let found = CoreProviderMetadata::discover_async(issuer, &http).await;
            found.map_err(|cause| format!("{:#}", anyhow!(cause)))
        };
        let life = |found: &Result<_, _>| if found.is_ok() { OPENID_CACHE } else { Duration::ZERO };
        let metadata = self.metadata.get(life, DIAL_DEADLINE, discover).await;
        let metadata = metadata.unwrap_or(Err("it does not answer".into()));
        let metadata = metadata.map_err(|cause| anyhow!("cannot reach the provider: {cause}"))?;
        let (id, secret) = (self.settings.client_id.clone(), self.settings.client_secret.clone());
        let client = CoreClient::from_provider_metadata(
            metadata,
            ClientId::new(id),
            secret.map(ClientSecret::new),
        );
        Ok(client.set_redirect_uri(RedirectUrl::new(callback)?))
    }

    async fn fetch(self: Arc<Self>, request: HttpRequest) -> io::Result<HttpResponse> {
        let answer = async {
            let server = Server::of(request.uri(), || self.settings.trust.connector())?;
            server.fetch(request.map(Body::from), MAX_ANSWER_BYTES).await
        };
        answer
            .await
            .map(|answer| answer.map(Vec::from))
            .map_err(|cause| io::Error::other(format!("{cause:#}")))
    }
}
