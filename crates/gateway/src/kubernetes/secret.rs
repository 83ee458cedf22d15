//! Each Pod's own token and certificate.
//!
//! The chart gives every VM an empty Secret, and the gateway fills it in. So the chart's output holds
//! nothing random, and no Pod can reach another's viewer or pass for it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use axum::http::Method;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;
use virtgpud_base::secret::new_token;
use virtgpud_ipc::gateway::ViewerLogin;
use virtgpud_net::tls::{Trust, self_signed};

use super::pod::Metadata;
use super::{CERTIFIED_NAME, Cluster};

const TOKEN: &str = "token";
const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";

#[derive(Deserialize)]
struct Secret {
    metadata: Metadata,
    /// In Base64.
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl Secret {
    fn get(&self, key: &str) -> Result<Vec<u8>> {
        let value = self.data.get(key).and_then(|text| BASE64_STANDARD.decode(text).ok());
        value.with_context(|| format!("it has no {key}"))
    }
}

impl Cluster {
    /// Reads a Secret, and first fills it in if it is empty.
    pub(super) async fn login_from(&self, name: &str) -> Result<ViewerLogin> {
        let path = format!("secrets/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
        let mut secret: Secret = self.ask(Method::GET, &path, String::new()).await?;
        if secret.data.is_empty() {
            let (certificate, key) = self_signed(CERTIFIED_NAME, vec![CERTIFIED_NAME.into()])?;
            // With the version, Kubernetes refuses this if another has been quicker.
            let patch = json!({
                "metadata": { "resourceVersion": secret.metadata.resource_version },
                "stringData": { TOKEN: new_token()?, CERTIFICATE: certificate, KEY: key },
            });
            secret = self.ask(Method::PATCH, &path, patch.to_string()).await?;
        }
        Ok(ViewerLogin {
            token: String::from_utf8_lossy(&secret.get(TOKEN)?).trim().into(),
            trust: Trust::parse(&secret.get(CERTIFICATE)?)
                .context("cannot read its certificate")?,
        })
    }
}
