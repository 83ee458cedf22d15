//! The URL that share links start with. A running gateway leaves it in its folder for `share add`,
//! which does not see that gateway's flags.

use std::path::{Path, PathBuf};

use log::warn;
use virtgpud_net::{Address, Site};

use crate::folder::FolderLock;

const FILE: &str = "url";

/// The URL at which other people find a gateway, without a slash at its end.
pub fn public_url(site: Option<&Site>, listen: &Address, has_tls: bool) -> String {
    let scheme = if has_tls { "https" } else { "http" };
    let host = host_name();
    match (site, listen) {
        (Some(site), _) => site.url.clone(),
        (None, Address::Tcp(address)) if address.ip().is_unspecified() => {
            format!("{scheme}://{host}:{}", address.port())
        }
        (None, Address::Tcp(address)) => format!("{scheme}://{address}"),
        (None, Address::Unix(_)) => format!("{scheme}://{host}"),
    }
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The URL of the gateway that runs with that folder, if one does.
pub(crate) fn of_running_gateway(folder: &Path) -> Option<String> {
    let site: Site = virtgpud_base::files::read_line(&folder.join(FILE)).ok()?.parse().ok()?;
    Some(site.url)
}

/// The file in which a running gateway leaves its URL. Dropping it removes the file.
pub struct UrlFile {
    pub folder: PathBuf,
}

impl UrlFile {
    /// Replaces the URL in the file. A failure is only logged.
    pub fn write(&self, url: &str) {
        let line = format!("{url}\n");
        let write = || FolderLock::acquire(&self.folder)?.replace(FILE, line.as_bytes());
        if let Err(cause) = write() {
            warn!("`share add` may print a wrong address: {cause:#}");
        }
    }
}

impl Drop for UrlFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.folder.join(FILE));
    }
}
