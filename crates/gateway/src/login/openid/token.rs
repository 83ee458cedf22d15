//! Checking an ID token, as in OpenID Connect Core, section 3.1.3.7.

use anyhow::{Context, Result, anyhow, ensure};
use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation, decode, decode_header};
use serde::Deserialize;
use serde_json::Value;
use virtgpud_base::secret::is_same;
use virtgpud_ipc::gateway::OpenId;

const BAD_SIGNATURE: &str = "the ID token is not signed with a key of the provider";

/// The provider's public keys. They are parsed one by one, so that an odd one spoils no other.
#[derive(Deserialize)]
pub struct KeySet {
    keys: Vec<Value>,
}

/// Checks an ID token's signature, issuer, audience, expiry and nonce, and returns its claims.
pub fn verify(token: &str, keys: &KeySet, settings: &OpenId, nonce: &str) -> Result<Value> {
    let header = decode_header(token).map_err(|_| anyhow!(BAD_SIGNATURE))?;
    let mut validation = Validation::new(header.alg);
    validation.set_required_spec_claims(&["iss", "sub", "aud", "exp"]);
    validation.set_issuer(&[&settings.issuer]);
    validation.set_audience(&[&settings.client_id]);
    let mut outcomes =
        candidates(&header, keys, settings).into_iter().map(|key| decode(token, &key, &validation));
    let is_other_key = |cause: &Error| *cause.kind() == ErrorKind::InvalidSignature;
    let outcome = outcomes.find(|outcome| !outcome.as_ref().is_err_and(is_other_key));
    let claims: Value = outcome.context(BAD_SIGNATURE)?.map_err(explain)?.claims;

    // Zitadel names its project as a second audience. `azp` then says whose token it is.
    let has_others = claims["aud"].as_array().is_some_and(|audiences| audiences.len() > 1);
    ensure!(
        !has_others || claims["azp"] == settings.client_id,
        "the ID token is for another client"
    );
    let is_ours = claims["nonce"].as_str().is_some_and(|given| is_same(given, nonce));
    ensure!(is_ours, "the ID token is from another login");
    Ok(claims)
}

/// The keys with which a token with that header may be signed.
fn candidates(header: &Header, keys: &KeySet, settings: &OpenId) -> Vec<DecodingKey> {
    let family = header.alg.family();
    // A published key must never pass for a shared secret.
    if family == AlgorithmFamily::Hmac {
        let secret = settings.client_secret.iter();
        return secret.flat_map(|secret| DecodingKey::from_secret(secret.as_bytes())).collect();
    }
    let published = keys.keys.iter().flat_map(Jwk::deserialize);
    let named = published.filter(|key| header.kid.is_none() || key.common.key_id == header.kid);
    named.flat_map(|key| DecodingKey::from_jwk(&key)).filter(|key| key.family() == family).collect()
}

fn explain(cause: Error) -> anyhow::Error {
    match cause.kind() {
        ErrorKind::ExpiredSignature => {
            anyhow!("the ID token has expired; check the gateway's clock")
        }
        ErrorKind::InvalidIssuer => anyhow!("the ID token is from another issuer"),
        ErrorKind::InvalidAudience => anyhow!("the ID token is for another client"),
        ErrorKind::MissingRequiredClaim(name) => anyhow!("the ID token has no claim {name}"),
        _ => anyhow!("the ID token is malformed"),
    }
}
