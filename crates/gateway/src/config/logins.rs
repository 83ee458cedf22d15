//! The config file's tables `[openid]` and `[proxy]`. In both, `link-time` defaults to `login_time`.

use std::time::Duration;

use anyhow::{Result, ensure};
use virtgpud_base::secret::read_password;
use virtgpud_ipc::gateway::{OpenId, Proxy};
use virtgpud_net::Address;
use virtgpud_net::tls::Trust;

use super::file::{self, Paths};

/// Fills in the defaults of `[openid]`, and reads the files that it names.
pub fn openid(table: &file::OpenId, paths: &Paths, login_time: Duration) -> Result<OpenId> {
    let client_secret = paths.read(&table.client_secret_file, read_password)?;
    Ok(OpenId {
        label: table.label.clone().unwrap_or("OpenID".into()),
        issuer: table.issuer.trim().into(),
        client_id: table.client_id.clone(),
        client_secret: client_secret.map(|secret| secret.trim().into()),
        scopes: table.scopes.clone().unwrap_or(vec!["email".into(), "profile".into()]),
        user_claim: table.user_claim.clone().unwrap_or("email".into()),
        groups_claim: table.groups_claim.clone().unwrap_or("groups".into()),
        link_time: table.link_time.map_or(login_time, Duration::from),
        trust: paths.read(&table.ca_file, Trust::load)?.unwrap_or_default(),
    })
}

/// Checks `[proxy]` for a gateway that listens on `listen`.
pub fn proxy(table: &file::Proxy, listen: &Address, login_time: Duration) -> Result<Proxy> {
    let is_unix = matches!(listen, Address::Unix(_));
    ensure!(is_unix || !table.from.is_empty(), "[proxy] needs `from`, with the proxy's addresses");
    Ok(Proxy {
        networks: table.from.iter().map(|network| network.0).collect(),
        user_header: table.user_header.as_deref().map(ToString::to_string),
        groups_header: table.groups_header.as_deref().map(ToString::to_string),
        link_time: table.link_time.map_or(login_time, Duration::from),
    })
}
