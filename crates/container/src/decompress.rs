//! Decompressing a layer or an archive. Its first bytes say how, since `docker save` gives no media types.

use std::io::{BufReader, Cursor, Read};

use anyhow::{Result, bail};
use flate2::bufread::MultiGzDecoder;

/// The size of the buffers for layers and archives.
pub const BUFFER_BYTES: usize = 256 << 10;
/// How many bytes [`Compression::detect`] needs.
pub const MAGIC_BYTES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn detect(start: &[u8]) -> Result<Self> {
        match start {
            [0x1f, 0x8b, 8, ..] => Ok(Self::Gzip),
            // The second is a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Ok(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..]
            | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y', ..] => {
                bail!("it is compressed with xz or bzip2; only gzip and zstd are supported")
            }
            _ => Ok(Self::None),
        }
    }
}

/// The decompressed contents of `source`. Reading them to their end reads `source` to its end.
pub fn decompressed<'a>(mut source: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    source.by_ref().take(MAGIC_BYTES as u64).read_to_end(&mut start)?;
    let compression = Compression::detect(&start)?;
    let source = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(start).chain(source));
    Ok(match compression {
        Compression::None => Box::new(source),
        Compression::Gzip => Box::new(MultiGzDecoder::new(source)),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(source)?),
    })
}
