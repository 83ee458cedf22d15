//! The sites that users allow to reach a page, and the checks that keep all others out.

use std::net::IpAddr;
use std::str::FromStr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri, header};
use serde::{Deserialize, Serialize};

/// A site such as `https://console.example.org`, as browsers name it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    /// As in a browser's `Origin` header: in lower case, and without the scheme's default port.
    pub text: String,
    pub host: String,
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text)
            .ok_or_else(|| "expected a site, such as https://vm.example.org:8443".into())
    }
}

impl Origin {
    fn parse(text: &str) -> Option<Self> {
        let uri: Uri = text.trim().to_lowercase().parse().ok()?;
        if uri.path() != "/" {
            return None;
        }
        let scheme = uri.scheme_str()?;
        let host = uri.host()?.to_owned();
        let default_port = if scheme == "https" { 443 } else { 80 };
        let text = match uri.port_u16() {
            Some(port) if port != default_port => format!("{scheme}://{host}:{port}"),
            _ => format!("{scheme}://{host}"),
        };
        Some(Self { text, host })
    }
}

/// Where browsers find a gateway: a site, and perhaps a path under which a proxy shows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Site {
    pub origin: Origin,
    /// The whole address, without a slash at its end.
    pub url: String,
}

impl Site {
    /// Whether browsers reach the site over TLS, be it ours or a proxy's.
    pub fn is_https(&self) -> bool {
        self.url.starts_with("https:")
    }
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
    /// Whether the request's `Host` is one of ours, which defeats DNS rebinding. Another site can point
    /// its own name at us, but never an address or `localhost`.
    pub fn knows_host(&self, headers: &HeaderMap) -> bool {
        let Some(authority) = host_of(headers) else { return false };
        let name = authority.host();
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name == "localhost"
            || self.0.iter().any(|known| known.host == name)
    }

    /// Whether the request's `Origin` is the site that it is addressed to, or an allowed one. A request
    /// that names no origin is not from another site's script, so it passes.
    pub fn allows_origin(&self, headers: &HeaderMap) -> bool {
        let Some(origin) = headers.get(header::ORIGIN) else { return true };
        let origin = origin.to_str().unwrap_or_default();
        let is_same_site = match (origin.split_once("://"), host_of(headers)) {
            (Some((_scheme, authority)), Some(host)) => authority == host,
            _ => false,
        };
        is_same_site || self.0.iter().any(|known| known.text == origin)
    }
}

/// A request's `Host` header, in lower case.
pub fn host_of(headers: &HeaderMap) -> Option<Authority> {
    headers.get(header::HOST)?.to_str().ok()?.to_lowercase().parse().ok()
}
