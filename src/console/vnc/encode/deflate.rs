//! A zlib stream that lasts for a whole connection, as RFB's do.

use std::io;

use flate2::{Compress, Compression, FlushCompress};

#[derive(Default)]
pub struct Deflater {
    /// Made at its first use, with the level that the viewer wanted then.
    stream: Option<Compress>,
    packed: Vec<u8>,
}

impl Deflater {
    /// The bytes from which the viewer can unpack all of `data`.
    pub fn compress(&mut self, mut data: &[u8], level: u32) -> io::Result<&[u8]> {
        let stream =
            self.stream.get_or_insert_with(|| Compress::new(Compression::new(level), true));
        self.packed.clear();
        loop {
            self.packed.reserve(data.len() / 2 + 256);
            let before = stream.total_in();
            stream.compress_vec(data, &mut self.packed, FlushCompress::Sync)?;
            data = &data[(stream.total_in() - before) as usize..];
            if data.is_empty() && self.packed.len() < self.packed.capacity() {
                return Ok(&self.packed);
            }
        }
    }
}
