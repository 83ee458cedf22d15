//! The certificate that a gateway makes for itself when it is given none.

use std::path::Path;

use anyhow::Result;
use log::info;
use virtgpud_gateway::store::{in_turn, replace};
use virtgpud_net::Site;
use virtgpud_net::tls::{Identity, self_signed};

/// With its key, so that one step replaces both.
const FILE: &str = "certificate.pem";

/// It is kept, since browsers remember the one that their user has accepted.
pub fn own(state: &Path, site: Option<&Site>) -> Result<Identity> {
    let file = state.join(FILE);
    in_turn(state, || {
        if file.exists() { Ok(()) } else { replace(state, FILE, make(site)?.as_bytes()) }
    })?;
    let identity = Identity::load(&file, &file)?;
    info!(
        "browsers will warn of the gateway's own certificate; its SHA-256 is {}",
        identity.fingerprint()
    );
    Ok(identity)
}

fn make(site: Option<&Site>) -> Result<String> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let sites = site.into_iter().map(|site| site.origin.host.trim_matches(['[', ']']));
    let names =
        sites.chain([&host, "localhost", "127.0.0.1", "::1"]).filter(|name| name.is_ascii());
    let (certificate, key) = self_signed("virtgpud gateway", names.map(String::from).collect())?;
    Ok(certificate + &key)
}
