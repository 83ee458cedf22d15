//! Images in a registry, by the OCI distribution specification.

mod client;
mod http;
mod login;
mod token;

use anyhow::{Context, Result};
use oci_spec::distribution::Reference;

use crate::cache::Cache;
use crate::digest::{sha256, verify};
use crate::manifest::Image;
use crate::progress::Reporter;
use crate::{CachedTag, RootImage};
use client::Client;
use http::Unreachable;
pub use login::LoginFiles;

pub fn open(
    reference: &Reference,
    tag: CachedTag,
    logins: &LoginFiles,
    cache: &Cache,
    reporter: &Reporter,
) -> Result<RootImage> {
    let source = reference.whole();
    let is_settled = reference.digest().is_some() || tag == CachedTag::Trust;
    let known = match cache.recall(&source) {
        Some(known) if is_settled => return Ok(known.image),
        other => other,
    };
    let client = Client::new(reference, logins);
    let name = reference.digest().or(reference.tag()).unwrap_or("latest");
    if let Some(known) = known {
        match client.digest_of_tag(name) {
            Ok(digest) if digest.as_ref() == Some(&known.version) => return Ok(known.image),
            Ok(_) => {}
            Err(failure) if failure.is::<Unreachable>() => {
                let registry_failure = Some(format!("{failure:#}"));
                return Ok(RootImage { registry_failure, ..known.image });
            }
            Err(failure) => return Err(failure),
        }
    }
    let manifest = client.manifest_named(name)?;
    if let Some(digest) = reference.digest() {
        verify(&manifest, &digest.parse()?).context("cannot use its manifest")?;
    }
    let image = Image::find(&manifest, &client)?;
    let root = cache.get_or_flatten(&image, &client, &source, reporter)?;
    cache.remember(&source, sha256(&manifest).as_ref(), &image.id)?;
    Ok(root)
}
