//! Noticing that a gateway's certificate has been renewed.

use anyhow::Result;
use log::warn;
use virtgpud_base::files::read_text;
use virtgpud_net::tls::{CertificateFiles, Identity};

/// Polls the files of one certificate. Make a new watch whenever the certificate in use changes.
#[derive(Default)]
pub struct CertificateWatch {
    /// Texts of the chain and the key that are known to hold the certificate in use. While the files
    /// still have these, they are not parsed again.
    known_texts: Option<[String; 2]>,
    /// Why the last poll has failed, so that the log says it only once.
    last_failure: Option<String>,
}

impl CertificateWatch {
    /// The certificate in `files`, if it is usable and is not `in_use`.
    pub fn poll(&mut self, files: &CertificateFiles, in_use: &Identity) -> Option<Identity> {
        match self.look_for_renewal(files, in_use) {
            Ok(renewed) => {
                self.last_failure = None;
                renewed
            }
            Err(cause) => {
                let cause = format!("{cause:#}");
                if self.last_failure.as_ref() != Some(&cause) {
                    warn!("the old certificate still holds: {cause}");
                }
                self.last_failure = Some(cause);
                None
            }
        }
    }

    fn look_for_renewal(
        &mut self,
        files: &CertificateFiles,
        in_use: &Identity,
    ) -> Result<Option<Identity>> {
        // A pipe can be read only once.
        if !files.chain.is_file() || !files.key.is_file() {
            return Ok(None);
        }
        let texts = read_texts(files);
        if texts.is_some() && texts == self.known_texts {
            return Ok(None);
        }
        let identity = Identity::load(&files.chain, &files.key)?;
        if identity != *in_use {
            return Ok(Some(identity));
        }
        self.known_texts = texts;
        Ok(None)
    }
}

fn read_texts(files: &CertificateFiles) -> Option<[String; 2]> {
    Some([read_text(&files.chain).ok()?, read_text(&files.key).ok()?])
}

#[cfg(test)]
mod tests {
    use std::fs;

    use virtgpud_net::tls::self_signed;

    use super::*;

    #[test]
    fn only_a_new_certificate_with_its_own_key_counts_as_a_renewal() {
        let folder = tempfile::tempdir().unwrap();
        let files =
            CertificateFiles { chain: folder.path().join("chain"), key: folder.path().join("key") };
        let make = || self_signed("test", vec!["localhost".into()]).unwrap();
        let (chain, key) = make();
        fs::write(&files.chain, chain).unwrap();
        fs::write(&files.key, key).unwrap();
        let in_use = Identity::load(&files.chain, &files.key).unwrap();
        let mut watch = CertificateWatch::default();
        assert!(watch.poll(&files, &in_use).is_none());
        assert!(watch.known_texts.is_some());

        let (chain, key) = make();
        fs::write(&files.chain, chain).unwrap();
        assert!(watch.poll(&files, &in_use).is_none());
        assert!(watch.last_failure.is_some());

        // The renewal is offered until it is in use, since the gateway may die before it has it.
        fs::write(&files.key, key).unwrap();
        for _ in 0..2 {
            assert!(watch.poll(&files, &in_use).is_some_and(|renewed| renewed != in_use));
        }
    }
}
