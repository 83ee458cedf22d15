//! Reading certificates from PEM into DER.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use virtgpud_base::files::read_text;

/// The certificates in a file, of which there must be at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<Vec<u8>>> {
    let read = || parse_certificates(read_text(path)?.as_bytes());
    read().with_context(|| format!("cannot read a PEM certificate from {}", path.display()))
}

pub fn parse_certificates(pem: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut certificates = Vec::new();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        certificates.push(certificate.ok().context("it is damaged")?.to_vec());
    }
    ensure!(!certificates.is_empty(), "it has none");
    Ok(certificates)
}
