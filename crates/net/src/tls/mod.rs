//! TLS: our own certificate, and those of the servers that we trust.

mod identity;
mod trust;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

pub use self::identity::{Identity, self_signed};
pub use self::trust::{Connector, Trust, load_system_roots};

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds far sooner than aws-lc"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// From PEM to DER.
fn read_certificates(path: &Path) -> Result<Vec<Vec<u8>>> {
    let read = || parse_certificates(virtgpud_base::files::read_text(path)?.as_bytes());
    read().with_context(|| format!("cannot read a PEM certificate from {}", path.display()))
}

fn parse_certificates(pem: &[u8]) -> Result<Vec<Vec<u8>>> {
    let all = CertificateDer::pem_slice_iter(pem).map(|der| der.map(|der| der.to_vec()));
    let all = all.collect::<Result<Vec<_>, _>>().ok().context("it is damaged")?;
    ensure!(!all.is_empty(), "it has none");
    Ok(all)
}
