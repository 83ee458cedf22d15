//! RFB's zlib streams, each of which lasts for a whole connection.
//!
//! Such a stream is a header and then deflate's blocks, and it never gets to its checksum. So several
//! compressors can take turns at one, as long as none refers back across another's blocks.

use std::io;

use flate2::{Compress, Compression, FlushCompress};

/// The zlib header for deflate with a window of 32 KiB.
const HEADER: [u8; 2] = [0x78, 0x9c];
const STREAM_COUNT: usize = ZlibStream::Zrle as usize + 1;

/// One of a connection's zlib streams. Tight's have the numbers by which Tight names them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ZlibStream {
    TightFullColour = 0,
    TightTwoColours = 1,
    TightPalette = 2,
    Zlib,
    Zrle,
}

/// Deflate blocks that end with a flush, so that the viewer can inflate all that went into them.
pub struct Deflated {
    pub stream: ZlibStream,
    pub blocks: Vec<u8>,
}

/// Records which of a viewer's streams have begun.
#[derive(Default)]
pub struct ZlibStreams {
    has_begun: [bool; STREAM_COUNT],
}

impl ZlibStreams {
    /// Appends a length, and then the blocks. The first blocks of a stream get its header. Call this
    /// in the order in which the viewer gets the rectangles.
    pub fn put(&mut self, Deflated { stream, blocks }: &Deflated, out: &mut Vec<u8>) {
        let has_begun = std::mem::replace(&mut self.has_begun[*stream as usize], true);
        let header: &[u8] = if has_begun { &[] } else { &HEADER };
        let length = header.len() + blocks.len();
        match stream {
            ZlibStream::Zlib | ZlibStream::Zrle => out.extend((length as u32).to_be_bytes()),
            _ => put_compact_length(length, out),
        }
        out.extend_from_slice(header);
        out.extend_from_slice(blocks);
    }
}

/// Appends a length in Tight's compact form: seven bits in each of the first two bytes, whose top bit
/// says that another follows, and eight bits in the third.
pub fn put_compact_length(length: usize, out: &mut Vec<u8>) {
    const MORE: u8 = 0x80;
    match length {
        ..0x80 => out.push(length as u8),
        0x80..0x4000 => out.extend([length as u8 | MORE, (length >> 7) as u8]),
        _ => out.extend([length as u8 | MORE, (length >> 7) as u8 | MORE, (length >> 14) as u8]),
    }
}

/// A compressor for one stream. It is made at its first use, and keeps the level that it got then.
#[derive(Default)]
pub struct Deflater(Option<Compress>);

impl Deflater {
    /// Makes the next blocks refer to no earlier ones.
    pub fn reset(&mut self) {
        if let Some(compressor) = &mut self.0
            && compressor.total_in() > 0
        {
            compressor.reset();
        }
    }

    /// Compresses all of `plain`. `stream` must be the same in each call.
    pub fn deflate(
        &mut self,
        stream: ZlibStream,
        mut plain: &[u8],
        level: u32,
    ) -> io::Result<Deflated> {
        let compressor =
            self.0.get_or_insert_with(|| Compress::new(Compression::new(level), false));
        let mut blocks = Vec::new();
        loop {
            blocks.reserve(plain.len() / 2 + 256);
            let before = compressor.total_in();
            compressor.compress_vec(plain, &mut blocks, FlushCompress::Sync)?;
            plain = &plain[(compressor.total_in() - before) as usize..];
            // The flush is complete only if it has left some of the buffer unused.
            if plain.is_empty() && blocks.len() < blocks.capacity() {
                return Ok(Deflated { stream, blocks });
            }
        }
    }
}
