//! The server's certificate.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
pub use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

const VERSION_1: &str = "it is of X.509 version 1, and version 3 is needed. Make it again with the \
    host's name as an extension: give `openssl req` the option `-addext subjectAltName=DNS:HOST`, \
    and `openssl x509 -req`, if you use that, `-copy_extensions copy`";

/// A certificate chain and its key, in DER.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    chain: Vec<Vec<u8>>,
    key: Vec<u8>,
}

impl Identity {
    /// Both files are PEM. The first holds the chain, our own certificate first.
    pub fn load(certificate: &Path, key: &Path) -> Result<Self> {
        let read = |path| crate::files::read_text(path).map_err(anyhow::Error::from);
        let chain = read(certificate)
            .and_then(|text| {
                let chain = CertificateDer::pem_slice_iter(text.as_bytes());
                Ok(chain.map(|der| der.map(|der| der.to_vec())).collect::<Result<_, _>>()?)
            })
            .with_context(|| {
                format!("cannot read a PEM certificate from {}", certificate.display())
            })?;
        let private = read(key)
            .and_then(|text| Ok(PrivateKeyDer::from_pem_slice(text.as_bytes())?))
            .with_context(|| {
                format!("cannot read an unencrypted PEM key from {}", key.display())
            })?;
        let identity = Self { chain, key: private.secret_der().to_vec() };
        identity.acceptor().map_err(|cause| {
            // rustls passes this one on only as an opaque error.
            let is_old = format!("{cause:?}").contains("UnsupportedCertVersion");
            let cause = if is_old { VERSION_1.into() } else { cause.to_string() };
            anyhow!(
                "{} is not a usable certificate for the key in {}: {cause}",
                certificate.display(),
                key.display()
            )
        })?;
        Ok(identity)
    }

    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let chain = self.chain.iter().cloned().map(CertificateDer::from).collect();
        let key = PrivateKeyDer::try_from(self.key.clone()).map_err(anyhow::Error::msg)?;
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds far sooner than aws-lc"
        )]
        let provider = Arc::new(ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        // TigerVNC 1.12 hangs if a session ticket arrives together with the data after it.
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}
