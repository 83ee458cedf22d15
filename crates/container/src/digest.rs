//! Computing and checking digests. They come from ring, whose SHA-256 is fast on CPUs without SHA
//! instructions too.

use std::io::{self, Read};

use anyhow::{Result, bail};
use oci_spec::image::{Digest, DigestAlgorithm};
use ring::digest::{Context, SHA256, SHA384, SHA512};

pub fn sha256(bytes: &[u8]) -> Digest {
    let text = format!("sha256:{}", hex(ring::digest::digest(&SHA256, bytes).as_ref()));
    text.parse().expect("64 hexadecimal digits are a digest")
}

/// Fails unless `bytes` have the digest `expected`.
pub fn verify(bytes: &[u8], expected: &Digest) -> Result<()> {
    io::copy(&mut Verified::new(bytes, expected)?, &mut io::sink())?;
    Ok(())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A reader that fails at its end, unless what it has read has the expected digest.
pub struct Verified<R> {
    source: R,
    hash: Context,
    expected: Digest,
}

impl<R: Read> Verified<R> {
    pub fn new(source: R, expected: &Digest) -> Result<Self> {
        let algorithm = match expected.algorithm() {
            DigestAlgorithm::Sha256 => &SHA256,
            DigestAlgorithm::Sha384 => &SHA384,
            DigestAlgorithm::Sha512 => &SHA512,
            _ => bail!("it has a digest that is not SHA-256, SHA-384 or SHA-512"),
        };
        Ok(Self { source, hash: Context::new(algorithm), expected: expected.clone() })
    }
}

impl<R: Read> Read for Verified<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.hash.update(&buffer[..count]);
        let has_ended = count == 0 && !buffer.is_empty();
        if has_ended && hex(self.hash.clone().finish().as_ref()) != self.expected.digest() {
            let message = format!("it is damaged: its digest is not {}", self.expected);
            return Err(io::Error::other(message));
        }
        Ok(count)
    }
}
