//! The guest's memory as `Memory` records, straight out of and into the file that holds it.
//!
//! QEMU would read every page, and reading makes the kernel allocate the pages of a shared file. Here only the
//! pages that the guest has used are touched.
//!
//! A record has one block of 64 pages: the block's offset in the file in 64 bits, a bit for each page that is not
//! all zeros, and then those pages.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;

use crate::{Error, Record};

const PAGE_BYTES: usize = 4096;
const BLOCK_BYTES: usize = PAGE_BYTES * u64::BITS as usize;
const HEAD_BYTES: usize = 2 * size_of::<u64>();
/// The longest body of a `Memory` record.
pub(crate) const MAX_BLOCK_RECORD_BYTES: usize = HEAD_BYTES + BLOCK_BYTES;

/// The file that holds a guest's memory.
pub struct Ram {
    file: File,
    bytes: u64,
}

impl Ram {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { bytes: file.metadata()?.len(), file })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Gives `write` a record for each block that the guest has used. Nothing may change the memory meanwhile.
    pub async fn write_to<E: From<io::Error>>(
        &self,
        mut write: impl AsyncFnMut(Record<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut buffer = vec![0; MAX_BLOCK_RECORD_BYTES];
        let mut offset = 0;
        while let Some(start) = self.next_used_block(offset)? {
            write(Record::Memory(self.read_block(start, &mut buffer)?)).await?;
            offset = start + BLOCK_BYTES as u64;
        }
        Ok(())
    }

    /// The offset of the first block from `offset` on that has any page allocated.
    fn next_used_block(&self, offset: u64) -> io::Result<Option<u64>> {
        match seek(&self.file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => Ok(None),
            data => Ok(Some(data? / BLOCK_BYTES as u64 * BLOCK_BYTES as u64)),
        }
    }

    /// Makes the body of a block's record in `buffer`.
    fn read_block<'a>(&self, start: u64, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let (head, block) = buffer.split_at_mut(HEAD_BYTES);
        let block = &mut block[..self.bytes.saturating_sub(start).min(BLOCK_BYTES as u64) as usize];
        self.file.read_exact_at(block, start)?;
        let (mut present, mut kept_bytes) = (0u64, 0);
        for number in 0..block.len() / PAGE_BYTES {
            let page = number * PAGE_BYTES..(number + 1) * PAGE_BYTES;
            if block[page.clone()] != [0; PAGE_BYTES] {
                block.copy_within(page, kept_bytes);
                present |= 1 << number;
                kept_bytes += PAGE_BYTES;
            }
        }
        head.copy_from_slice([start, present].map(u64::to_le_bytes).as_flattened());
        Ok(&buffer[..HEAD_BYTES + kept_bytes])
    }

    /// Fills all of the memory with zeros.
    pub fn clear(&self) -> io::Result<()> {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(fallocate(&self.file, punch, 0, self.bytes)?)
    }

    /// Writes the pages of one record. The memory must have been all zeros before the first.
    pub fn load(&self, record: &[u8]) -> Result<(), Error> {
        let (head, mut pages) = record.split_first_chunk().ok_or(Error::Damaged)?;
        let head = u128::from_le_bytes(*head);
        let (mut offset, mut present) = (head as u64, head >> u64::BITS);
        let extent = u64::from(u128::BITS - present.leading_zeros()) * PAGE_BYTES as u64;
        if pages.len() != present.count_ones() as usize * PAGE_BYTES
            || offset.saturating_add(extent) > self.bytes
        {
            return Err(Error::Damaged);
        }
        while present != 0 {
            let absent = present.trailing_zeros();
            let in_a_row = (present >> absent).trailing_ones();
            let (row, rest) = pages.split_at(in_a_row as usize * PAGE_BYTES);
            offset += u64::from(absent) * PAGE_BYTES as u64;
            self.file.write_all_at(row, offset)?;
            offset += row.len() as u64;
            pages = rest;
            present >>= absent + in_a_row;
        }
        Ok(())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::os::unix::fs::MetadataExt;

    use rustix::fs::{MemfdFlags, memfd_create};

    use super::*;

    pub fn empty_ram(pages: usize) -> Ram {
        let file = File::from(memfd_create("ram", MemfdFlags::CLOEXEC).unwrap());
        file.set_len((pages * PAGE_BYTES) as u64).unwrap();
        Ram::new(file).unwrap()
    }

    fn contents(ram: &Ram) -> Vec<u8> {
        let mut bytes = vec![0; ram.bytes as usize];
        ram.file.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    #[tokio::test]
    async fn used_pages_are_copied_and_no_other_is_allocated() {
        const PAGES: usize = 100 * 64 + 2;
        let [source, target] = [PAGES; 2].map(empty_ram);
        let whole_block = 128..192;
        let used: Vec<_> = [0, 2, 3, 63, 64, PAGES - 1].into_iter().chain(whole_block).collect();
        for page in &used {
            let last_byte = (page + 1) * PAGE_BYTES - 1;
            source.file.write_all_at(&[*page as u8 | 1], last_byte as u64).unwrap();
        }
        source.file.write_all_at(&[0], 1000 * PAGE_BYTES as u64).unwrap();
        let allocated = source.file.metadata().unwrap().blocks();

        let mut sent = 0;
        let copying = source.write_to(async |record| {
            let Record::Memory(block) = record else { panic!("{record:?}") };
            sent += block.len() - HEAD_BYTES;
            target.load(block)
        });
        copying.await.unwrap();
        assert_eq!(sent, used.len() * PAGE_BYTES);
        assert!(contents(&target) == contents(&source));
        assert_eq!(source.file.metadata().unwrap().blocks(), allocated);
    }

    #[test]
    fn a_record_must_fit_its_bits_and_the_memory() {
        let ram = empty_ram(65);
        let load = |offset: u64, present: u64, pages: usize| {
            let head = [offset, present].map(u64::to_le_bytes);
            ram.load(&[head.as_flattened(), &vec![1; pages * PAGE_BYTES]].concat())
        };
        let last_page = BLOCK_BYTES as u64;
        load(last_page, 0b1, 1).unwrap();
        for (offset, present, pages) in [(last_page, 0b10, 1), (u64::MAX, 1, 1), (0, 0b11, 1)] {
            assert!(matches!(load(offset, present, pages), Err(Error::Damaged)));
        }
        assert!(matches!(ram.load(&[0; HEAD_BYTES - 1]), Err(Error::Damaged)));
    }
}
