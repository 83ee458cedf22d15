//! The server's certificate.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
pub use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Both files are PEM. The first holds the chain, our own certificate first.
pub fn load(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| format!("cannot read a PEM certificate from {}", certificate.display()))?;
    let private = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read an unencrypted PEM key from {}", key.display()))?;
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds far sooner than aws-lc"
    )]
    let provider = Arc::new(ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private)
        .map_err(|cause| {
            anyhow!(
                "{} is not a usable certificate for the key in {}: {cause}",
                certificate.display(),
                key.display()
            )
        })?;
    // TigerVNC 1.12 hangs if a session ticket arrives together with the data after it.
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}
