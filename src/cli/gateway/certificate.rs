//! The certificate that a gateway makes for itself when it is given none.

use std::path::Path;

use anyhow::Result;
use log::info;
use rcgen::{CertificateParams, DnType, KeyPair};

use crate::gateway::store::{in_turn, replace};
use crate::net::Origin;
use crate::net::tls::Identity;

/// With its key, so that one step replaces both.
const FILE: &str = "certificate.pem";

/// It is kept, since browsers remember the one that their user has accepted.
pub fn own(state: &Path, sites: &[Origin]) -> Result<Identity> {
    let file = state.join(FILE);
    in_turn(state, || {
        if file.exists() { Ok(()) } else { replace(state, FILE, make(sites)?.as_bytes()) }
    })?;
    let identity = Identity::load(&file, &file)?;
    info!(
        "browsers will warn of the gateway's own certificate; its SHA-256 is {}",
        identity.fingerprint()
    );
    Ok(identity)
}

fn make(sites: &[Origin]) -> Result<String> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let sites = sites.iter().map(|site| site.host.trim_matches(['[', ']']));
    let names =
        sites.chain([&host, "localhost", "127.0.0.1", "::1"]).filter(|name| name.is_ascii());
    let mut certificate = CertificateParams::new(names.map(String::from).collect::<Vec<_>>())?;
    certificate.distinguished_name.push(DnType::CommonName, "virtgpud gateway");
    let key = KeyPair::generate()?;
    Ok(certificate.self_signed(&key)?.pem() + &key.serialize_pem())
}
