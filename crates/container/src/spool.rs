//! Keeping contents in an unnamed file, which the kernel removes however the process ends.

use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::FileExt;

use crate::decompress::BUFFER_BYTES;

/// A range of bytes in a file.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub offset: u64,
    pub size: u64,
}

impl Extent {
    pub fn reader(self, file: &File) -> ExtentReader<'_> {
        ExtentReader { file, left: self }
    }
}

pub struct ExtentReader<'a> {
    file: &'a File,
    left: Extent,
}

impl Read for ExtentReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.left.size.min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let count = self.file.read_at(&mut buffer[..wanted], self.left.offset)?;
        if count == 0 {
            return Err(io::Error::other("the file is cut short"));
        }
        self.left.offset += count as u64;
        self.left.size -= count as u64;
        Ok(count)
    }
}

pub struct Spool {
    writer: BufWriter<File>,
    size: u64,
}

impl Spool {
    pub fn new(file: File) -> Self {
        Self { writer: BufWriter::with_capacity(BUFFER_BYTES, file), size: 0 }
    }

    pub fn append(&mut self, mut contents: impl Read) -> io::Result<Extent> {
        let extent = Extent { offset: self.size, size: io::copy(&mut contents, &mut self.writer)? };
        self.size += extent.size;
        Ok(extent)
    }

    pub fn finish(self) -> io::Result<File> {
        Ok(self.writer.into_inner()?)
    }
}
