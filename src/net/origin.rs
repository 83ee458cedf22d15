//! The sites that users allow to reach the web viewer.

use std::str::FromStr;

use axum::http::Uri;
use serde::{Deserialize, Serialize};

/// A site such as `https://console.example.org`, as browsers name it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub text: String,
    pub host: String,
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let uri = text.trim().to_lowercase().parse::<Uri>().ok().filter(|uri| uri.path() == "/");
        let origin = uri.and_then(|uri| {
            let (scheme, host) = (uri.scheme_str()?, uri.host()?.to_owned());
            let usual_port = if scheme == "https" { 443 } else { 80 };
            let port =
                uri.port_u16().filter(|&port| port != usual_port).map(|port| format!(":{port}"));
            Some(Self { text: format!("{scheme}://{host}{}", port.unwrap_or_default()), host })
        });
        origin.ok_or_else(|| "expected a site, such as https://vm.example.org:8443".into())
    }
}
