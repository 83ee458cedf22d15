//! Requests to a registry, to its token service and to its storage.
//!
//! A registry names the other two itself. Redirects are followed here, so that each address is
//! checked: plain HTTP stays on loopback, and a login goes only to the server that it is meant for.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio_rustls::rustls::crypto::ring;
use ureq::http::header::{AUTHORIZATION, LOCATION};
use ureq::http::{Request, Response, StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::limits::{CONNECT_DEADLINE, MAX_REDIRECTS, SILENCE_DEADLINE};
use crate::quote::quote;

/// A server gave no answer, or said that it is out of order.
#[derive(Debug, thiserror::Error)]
#[error("cannot reach {host}: {cause}")]
pub struct Unreachable {
    host: String,
    cause: String,
    has_broken_off: bool,
}

impl Unreachable {
    /// Whether the connection broke at once, as it does when a server that expects TLS gets none.
    pub fn may_want_tls(&self) -> bool {
        self.has_broken_off
    }
}

pub struct Http {
    agent: Agent,
    /// Whether the registry is on loopback.
    is_local: bool,
}

impl Http {
    #[expect(deprecated, reason = "ring is the provider that all of virtgpud uses")]
    pub fn new(is_local: bool) -> Self {
        let roots = rustls_native_certs::load_native_certs().certs;
        let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::from(roots))
            .unversioned_rustls_crypto_provider(Arc::new(ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("virtgpud/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_DEADLINE))
            .timeout_connect(Some(CONNECT_DEADLINE))
            .timeout_per_read(Some(SILENCE_DEADLINE))
            .timeout_per_write(Some(SILENCE_DEADLINE));
        Self { agent: config.build().new_agent(), is_local }
    }

    /// Sends `request`, whose body may be empty. `time` covers its redirects and the answer's body.
    pub fn send(&self, mut request: Request<String>, time: Duration) -> Result<Response<Body>> {
        let deadline = Instant::now() + time;
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_once(&request, deadline)?;
            if !response.status().is_redirection() {
                return Ok(response);
            }
            let next = redirect_target(request.uri(), &response)?;
            if (next.scheme(), next.authority())
                != (request.uri().scheme(), request.uri().authority())
            {
                ensure!(request.body().is_empty(), "the token service redirects to another server");
                request.headers_mut().remove(AUTHORIZATION);
            }
            *request.uri_mut() = next;
        }
        bail!("the registry redirects more than {MAX_REDIRECTS} times")
    }

    fn send_once(&self, request: &Request<String>, deadline: Instant) -> Result<Response<Body>> {
        let uri = request.uri();
        check_address(uri, self.is_local)?;
        let time = Some(deadline.saturating_duration_since(Instant::now()));
        let proxy = self.agent.config().proxy().filter(|_| !is_loopback(uri)).cloned();
        let configured = self.agent.configure_request(request.clone());
        let request = configured.proxy(proxy).timeout_global(time).build();
        // Even an empty body would be announced in a header, which some servers refuse for GET.
        let response = if request.body().is_empty() {
            self.agent.run(request.map(drop))
        } else {
            self.agent.run(request)
        };
        let response = response.map_err(|cause| Unreachable {
            host: authority(uri),
            has_broken_off: matches!(cause, ureq::Error::Io(_) | ureq::Error::Protocol(_)),
            cause: explain(cause),
        })?;
        let status = response.status();
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            let cause = format!("it answers {status}");
            bail!(Unreachable { host: authority(uri), cause, has_broken_off: false });
        }
        Ok(response)
    }
}

pub fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn check_address(uri: &Uri, registry_is_local: bool) -> Result<()> {
    match uri.scheme_str() {
        Some("https") => Ok(()),
        Some("http") if registry_is_local && is_loopback(uri) => Ok(()),
        _ => bail!("the registry points to {} without HTTPS", authority(uri)),
    }
}

fn redirect_target(from: &Uri, response: &Response<Body>) -> Result<Uri> {
    let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
    let target = location.and_then(|location| {
        let (scheme, host) = (from.scheme()?, from.authority()?);
        match location.as_bytes() {
            [b'/', b'/', ..] => format!("{scheme}:{location}").parse().ok(),
            [b'/', ..] => format!("{scheme}://{host}{location}").parse().ok(),
            _ => location.parse().ok(),
        }
    });
    target.context("the registry redirects to an address that is not valid")
}

/// The host and the port. The rest of an address may hold a secret.
fn authority(uri: &Uri) -> String {
    let port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
    quote(format!("{}{port}", uri.host().unwrap_or_default()))
}

fn explain(cause: ureq::Error) -> String {
    let text = match cause {
        ureq::Error::Timeout(_) => return "it does not answer in time".into(),
        ureq::Error::Io(cause) => cause.to_string(),
        other => other.to_string(),
    };
    if text.contains("UnknownIssuer") {
        return "its certificate is not trusted; add its authority to the system's, \
                or name it in SSL_CERT_FILE"
            .into();
    }
    quote(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_stays_on_loopback() {
        let allowed = |uri: &str, is_local| check_address(&uri.parse().unwrap(), is_local).is_ok();
        assert!(allowed("https://registry.example/v2/", false));
        assert!(allowed("http://localhost:5000/v2/", true));
        assert!(allowed("http://127.0.0.2/v2/", true));
        assert!(allowed("http://[::1]/v2/", true));
        assert!(!allowed("http://localhost:5000/v2/", false));
        assert!(!allowed("http://registry.example/v2/", true));
        assert!(!allowed("http://localhost.example/v2/", true));
        assert!(!allowed("http://localhost@registry.example/v2/", true));
        assert!(!allowed("/v2/", true));
    }
}
