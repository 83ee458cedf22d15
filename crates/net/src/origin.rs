//! The sites that users allow to reach a page, and the checks that keep all others out.

use std::net::IpAddr;
use std::str::FromStr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri, header};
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

/// Where browsers find a gateway: a site, and perhaps a path under which a proxy shows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Site {
    pub origin: Origin,
    /// The whole address, without a slash at its end.
    pub url: String,
}

impl FromStr for Site {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_end_matches('/');
        let uri = text.parse::<Uri>().ok().filter(|uri| uri.query().is_none());
        let path = uri.as_ref().map_or("", |uri| uri.path().trim_end_matches('/'));
        let origin: Origin = text.strip_suffix(path).unwrap_or(text).parse()?;
        Ok(Self { url: format!("{}{path}", origin.text), origin })
    }
}

/// The sites that are allowed, beside the one that a request is addressed to.
pub struct Sites<'a>(pub &'a [Origin]);

impl Sites<'_> {
    /// Another site can point its own name at us, but never an address or `localhost`.
    pub fn knows_host(&self, headers: &HeaderMap) -> bool {
        host_of(headers).is_some_and(|authority| {
            let name = authority.host();
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || name == "localhost"
                || self.0.iter().any(|known| known.host == name)
        })
    }

    /// A request that names no origin is not from another site's script.
    pub fn allows_origin(&self, headers: &HeaderMap) -> bool {
        headers.get(header::ORIGIN).is_none_or(|origin| {
            let origin = origin.to_str().unwrap_or_default();
            let pair = origin.split_once("://").zip(host_of(headers));
            pair.is_some_and(|((_, site), host)| site == host)
                || self.0.iter().any(|known| known.text == origin)
        })
    }
}

pub fn host_of(headers: &HeaderMap) -> Option<Authority> {
    headers.get(header::HOST)?.to_str().ok()?.to_lowercase().parse().ok()
}
