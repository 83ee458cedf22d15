//! RFB's zlib streams, which last for a whole connection.
//!
//! Such a stream is a header and then deflate's blocks, and it never gets to its checksum. So several
//! compressors can take turns at one, as long as none refers back across another's blocks.

use std::io;

use flate2::{Compress, Compression, FlushCompress};

/// Deflate, with a window of 32 KiB.
const HEADER: [u8; 2] = [0x78, 0x9c];
const STREAMS: usize = Stream::Zrle as usize + 1;

/// Tight's three come first, under its own numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    FullColour,
    TwoColours,
    Palette,
    Zlib,
    Zrle,
}

/// Blocks from which the viewer can unpack all that went into them.
pub struct Packed {
    pub stream: Stream,
    pub data: Vec<u8>,
}

/// Which of a viewer's streams have begun.
#[derive(Default)]
pub struct Streams([bool; STREAMS]);

impl Streams {
    /// What must go before the next blocks of `stream`.
    pub fn header_due(&mut self, stream: Stream) -> &'static [u8] {
        if std::mem::replace(&mut self.0[stream as usize], true) { &[] } else { &HEADER }
    }
}

/// Each is made at its first use, with the level that the viewer wanted then.
#[derive(Default)]
pub struct Deflaters([Option<Compress>; STREAMS]);

impl Deflaters {
    pub fn forget(&mut self) {
        self.0.iter_mut().flatten().filter(|it| it.total_in() > 0).for_each(Compress::reset);
    }

    pub fn pack(&mut self, stream: Stream, mut plain: &[u8], level: u32) -> io::Result<Packed> {
        let deflater = self.0[stream as usize]
            .get_or_insert_with(|| Compress::new(Compression::new(level), false));
        let mut data = Vec::new();
        loop {
            data.reserve(plain.len() / 2 + 256);
            let before = deflater.total_in();
            deflater.compress_vec(plain, &mut data, FlushCompress::Sync)?;
            plain = &plain[(deflater.total_in() - before) as usize..];
            if plain.is_empty() && data.len() < data.capacity() {
                return Ok(Packed { stream, data });
            }
        }
    }
}
