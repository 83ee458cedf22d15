//! The certificate that a gateway makes for itself when it is given none.

use std::path::Path;

use anyhow::Result;
use log::info;
use virtgpud_net::Site;
use virtgpud_net::tls::{Identity, self_signed};

use crate::folder::FolderLock;
use crate::url::host_name;

/// The file holds the key too, so that one step replaces both.
const FILE: &str = "certificate.pem";

/// Loads the gateway's own certificate from its folder, and makes one if there is none. It is kept,
/// since browsers remember the one that their user has accepted.
pub fn load_or_make(folder: &Path, site: Option<&Site>) -> Result<Identity> {
    let file = folder.join(FILE);
    let lock = FolderLock::acquire(folder)?;
    if !file.exists() {
        lock.replace(FILE, make(site)?.as_bytes())?;
    }
    let identity = Identity::load(&file, &file)?;
    info!(
        "browsers will warn of the gateway's own certificate; its SHA-256 is {}",
        identity.fingerprint()
    );
    Ok(identity)
}

/// A certificate and its key in PEM, for every name by which a browser may reach this host.
fn make(site: Option<&Site>) -> Result<String> {
    let mut names = Vec::new();
    if let Some(site) = site {
        names.push(site.origin.host.trim_matches(['[', ']']).to_owned());
    }
    names.push(host_name());
    names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
    names.retain(|name| name.is_ascii());
    let (certificate, key) = self_signed("virtgpud gateway", names)?;
    Ok(certificate + &key)
}
