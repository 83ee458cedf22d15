//! What the user can choose about a guest image.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

/// The packages and the Debian release that an image is built from.
pub struct Recipe {
    /// The packages beyond those that every image has.
    pub packages: BTreeSet<String>,
    /// The Debian release.
    pub suite: String,
}

impl Recipe {
    /// Checks the names, which will be part of mmdebstrap's command line and of a folder's name.
    pub fn new(packages: impl IntoIterator<Item = String>, suite: &str) -> Result<Self> {
        let packages: BTreeSet<_> =
            packages.into_iter().map(|name| name.trim().to_owned()).collect();
        if let Some(name) = packages.iter().find(|name| !is_debian_name(name)) {
            bail!("`{name}` is not the name of a Debian package");
        }
        if !is_debian_name(suite) {
            bail!("`{suite}` is not the name of a Debian release");
        }
        Ok(Self { packages, suite: suite.into() })
    }
}

fn is_debian_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "+-.".contains(c);
    name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_allowed)
}
