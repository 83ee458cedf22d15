//! The URL that share links start with. A running gateway leaves it in its folder for `share add`,
//! which does not see that gateway's flags.

use std::path::{Path, PathBuf};

use log::warn;
use virtgpud_net::{Address, Site};

use super::store::{in_turn, replace};

const FILE: &str = "url";

/// Without a slash at its end.
pub fn of(site: Option<&Site>, listen: &Address, has_tls: bool) -> String {
    let scheme = if has_tls { "https" } else { "http" };
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    match (site, listen) {
        (Some(site), _) => site.url.clone(),
        (None, Address::Tcp(address)) if address.ip().is_unspecified() => {
            format!("{scheme}://{host}:{}", address.port())
        }
        (None, Address::Tcp(address)) => format!("{scheme}://{address}"),
        (None, Address::Unix(_)) => format!("{scheme}://{host}"),
    }
}

/// The URL of the gateway that runs with that folder, if one does.
pub fn read(folder: &Path) -> Option<String> {
    let site: Site = virtgpud_base::files::read_line(&folder.join(FILE)).ok()?.parse().ok()?;
    Some(site.url)
}

/// Dropping it removes the file.
pub struct UrlFile {
    pub folder: PathBuf,
}

impl UrlFile {
    pub fn write(&self, url: &str) {
        let line = format!("{url}\n");
        if let Err(cause) = in_turn(&self.folder, || replace(&self.folder, FILE, line.as_bytes())) {
            warn!("`share add` may print a wrong address: {cause:#}");
        }
    }
}

impl Drop for UrlFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.folder.join(FILE));
    }
}
