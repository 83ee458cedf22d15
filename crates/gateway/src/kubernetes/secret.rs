//! Each Pod's own token and certificate.
//!
//! The chart gives every VM an empty Secret, and the gateway fills it in. So the chart's output holds
//! nothing random, and no Pod can reach another's viewer or pass for it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;
use virtgpud_base::secret::new_token;
use virtgpud_ipc::gateway::ViewerLogin;
use virtgpud_net::tls::{Trust, self_signed};

use super::api::Api;
use super::pod::Metadata;

/// Pods come and go, so their certificate has this name in place of an address.
pub const CERTIFIED_NAME: &str = "virtgpud-vm";

// The keys of a Secret's data.
const TOKEN: &str = "token";
const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";

#[derive(Deserialize)]
struct Secret {
    metadata: Metadata,
    /// The values are in Base64.
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl Secret {
    fn get(&self, key: &str) -> Result<Vec<u8>> {
        let value = self.data.get(key).and_then(|text| BASE64_STANDARD.decode(text).ok());
        value.with_context(|| format!("it has no {key}"))
    }
}

/// Reads the login in a Secret, and first fills the Secret in if it is empty.
pub async fn read_or_fill(api: &Api, name: &str) -> Result<ViewerLogin> {
    let path = format!("secrets/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
    let mut secret: Secret = api.get(&path).await?;
    if secret.data.is_empty() {
        let (certificate, key) = self_signed(CERTIFIED_NAME, vec![CERTIFIED_NAME.into()])?;
        // With the version, Kubernetes refuses this if another gateway has been quicker.
        let patch = json!({
            "metadata": { "resourceVersion": secret.metadata.resource_version },
            "stringData": { TOKEN: new_token()?, CERTIFICATE: certificate, KEY: key },
        });
        secret = api.patch(&path, &patch).await?;
    }
    Ok(ViewerLogin {
        token: String::from_utf8_lossy(&secret.get(TOKEN)?).trim().into(),
        trust: Trust::parse(&secret.get(CERTIFICATE)?).context("cannot read its certificate")?,
    })
}
