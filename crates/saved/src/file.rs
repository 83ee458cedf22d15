//! A saved VM in a file. Unlike a stream, it can be read at two places at once, so the guest's memory is loaded
//! while the processes that will take the rest are still starting.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::JoinHandle;

use crate::records::{GPU, HEAD_BYTES, Head, MEMORY};
use crate::{Error, Machine, Ram, Reader, Record, Writer};

/// A file whose beginning is that of a saved VM.
pub struct SavedVm {
    pub machine: Machine,
    /// It stands after the `Machine` record.
    records: Reader<Cursor>,
    /// The thread that loads the memory. It returns a reader that stands after that.
    loading: Option<JoinHandle<Result<Reader<Cursor>, Error>>>,
}

impl SavedVm {
    pub async fn open(file: Arc<File>) -> Result<Self, Error> {
        let mut records = Reader::new(Cursor { file, offset: 0 });
        let machine = records.read_machine().await?;
        Ok(Self { machine, records, loading: None })
    }

    /// Begins to load the guest's memory into `ram`, which must be all zeros. [`Self::send`] then leaves that out.
    pub fn preload(&mut self, ram: Arc<Ram>) {
        // The receiver of the other records says what is wrong with a VM of another size.
        if ram.bytes() == self.machine.memory_bytes {
            let loading = self.records.clone().load_memory(ram);
            let runtime = tokio::runtime::Handle::current();
            self.loading = Some(tokio::task::spawn_blocking(move || runtime.block_on(loading)));
        }
    }

    /// Writes the records to `out`, until their end or until `out` fails. The error is the file's.
    pub async fn send(self, out: impl AsyncWrite + Unpin) -> Result<(), Error> {
        let Self { machine, mut records, mut loading } = self;
        let mut out = Writer::new(out);
        let mut record = Record::Machine(machine);
        while out.write(&record).await.is_ok() && record != Record::End {
            // QEMU reads the guest's memory as it loads its devices, so its state must wait for that.
            if records.next_head()?.kind != GPU
                && let Some(loading) = loading.take()
            {
                records = loading.await.map_err(io::Error::other)??;
            }
            record = records.read().await?;
        }
        Ok(())
    }
}

impl Reader<Cursor> {
    /// The head of the record that would be read next. It has not been checked.
    fn next_head(&self) -> io::Result<Head> {
        let mut head = [0; HEAD_BYTES];
        self.input.file.read_exact_at(&mut head, self.input.offset)?;
        Ok(Head::parse(head))
    }

    /// Skips the GPU's records, and loads those of the memory.
    async fn load_memory(mut self, ram: Arc<Ram>) -> Result<Self, Error> {
        while let Head { kind: GPU, length, .. } = self.next_head()? {
            self.input.offset += (HEAD_BYTES + length) as u64;
            self.read += 1;
        }
        // Once the memory's owner has dropped it, nobody waits for the rest.
        while self.next_head()?.kind == MEMORY && Arc::strong_count(&ram) > 1 {
            let Record::Memory(block) = self.read().await? else { return Err(Error::Damaged) };
            ram.load(block)?;
        }
        Ok(self)
    }
}

/// A place in a file that others read too. Reads block, since to hand each to another thread costs more than
/// the read itself.
#[derive(Clone)]
struct Cursor {
    file: Arc<File>,
    offset: u64,
}

impl AsyncRead for Cursor {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let length = self.file.read_at(buffer.initialize_unfilled(), self.offset)?;
        buffer.advance(length);
        self.offset += length as u64;
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::ram::tests::empty_ram;

    const PAGES: usize = 200;
    const SECRET_OFFSET: u64 = 500_000;

    /// The bytes of a VM whose memory is that of `ram`, if there is one.
    async fn saved_bytes(ram: Option<&Ram>) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut out = Writer::new(&mut bytes);
        let machine = Machine { memory_bytes: empty_ram(PAGES).bytes(), ..Machine::default() };
        for record in [Record::Machine(machine), Record::Gpu(b"gpu"), Record::Gpu(&[])] {
            out.write(&record).await.unwrap();
        }
        if let Some(ram) = ram {
            ram.write_to(async |record| out.write(&record).await).await.unwrap();
        }
        for record in [Record::Vmm(b"vmm"), Record::End] {
            out.write(&record).await.unwrap();
        }
        bytes
    }

    async fn preload_and_send(bytes: &[u8], ram: &Arc<Ram>) -> Result<Vec<u8>, Error> {
        let mut file = empty_ram(0).file().try_clone().unwrap();
        file.write_all(bytes).unwrap();
        let mut saved = SavedVm::open(file.into()).await?;
        saved.preload(ram.clone());
        let mut sent = Vec::new();
        saved.send(&mut sent).await.map(|()| sent)
    }

    #[tokio::test]
    async fn the_memory_is_loaded_and_checked_and_the_rest_is_sent() {
        let source = empty_ram(PAGES);
        source.file().write_all_at(b"secret", SECRET_OFFSET).unwrap();
        let good = saved_bytes(Some(&source)).await;

        let target = Arc::new(empty_ram(PAGES));
        assert!(preload_and_send(&good, &target).await.unwrap() == saved_bytes(None).await);
        let mut secret = [0; 6];
        target.file().read_exact_at(&mut secret, SECRET_OFFSET).unwrap();
        assert_eq!(&secret, b"secret");

        let other_size = Arc::new(empty_ram(PAGES + 1));
        assert!(preload_and_send(&good, &other_size).await.unwrap() == good);

        for at in (0..good.len()).step_by(7) {
            let mut damaged = good.clone();
            damaged[at] ^= 2;
            assert!(preload_and_send(&damaged, &target).await.is_err(), "byte {at}");
            assert!(matches!(preload_and_send(&good[..at], &target).await, Err(Error::CutShort)));
        }
    }
}
