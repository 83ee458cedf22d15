//! Reading and writing records. Numbers are little-endian.
//!
//! The header is `virtgpud VM\n`, and the format's version in 32 bits. A record is its kind in 32 bits, the
//! length of its body in 32, a checksum in 64, and the body. The checksum is the body's XXH3, seeded with the
//! record's kind and its number, so no record can be lost, repeated or moved unnoticed.

use std::io::{self, ErrorKind};

use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use twox_hash::XxHash3_64;

use super::{Machine, Rest};
use crate::ram::MAX_BLOCK_RECORD_BYTES;

const MAGIC: [u8; 12] = *b"virtgpud VM\n";
const VERSION: u32 = 1;
/// The most that a record carries of a stream.
pub const PIECE_BYTES: usize = 256 << 10;
/// The longest body of a record.
const MAX_BODY_BYTES: usize = MAX_BLOCK_RECORD_BYTES;
/// The size of a [`Head`].
pub(crate) const HEAD_BYTES: usize = 16;

// The kinds of record.
const MACHINE: u32 = 1;
pub(crate) const GPU: u32 = 2;
const VMM: u32 = 3;
const REST: u32 = 4;
const END: u32 = 5;
const FAILED: u32 = 6;
const PAGES: u32 = 7;
const READY: u32 = 8;
const RUN: u32 = 9;
pub(crate) const MEMORY: u32 = 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Machine(Machine),
    Gpu(&'a [u8]),
    /// A block for [`Ram::load`](crate::Ram::load).
    Memory(&'a [u8]),
    Vmm(&'a [u8]),
    Pages(&'a [u8]),
    Rest(Rest),
    /// The receiver of a migration can take the VM, as far as it has come.
    Ready,
    /// The sender of a migration will not run the VM again.
    Run,
    /// All has been sent, or all that was asked for has been done.
    End,
}

impl Record<'_> {
    /// How many bytes of the VM's state it has, for a progress bar.
    pub fn bulk_bytes(&self) -> u64 {
        match self {
            Self::Gpu(piece) | Self::Memory(piece) | Self::Vmm(piece) | Self::Pages(piece) => {
                piece.len() as u64
            }
            _ => 0,
        }
    }
}

/// Why a record could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a saved VM")]
    Foreign,
    #[error("it has format {0}, from a later virtgpud")]
    Version(u32),
    #[error("it is damaged")]
    Damaged,
    #[error("it is cut short")]
    CutShort,
    /// The writer has given up, for this reason.
    #[error("{}", .0.replace(char::is_control, " "))]
    Failed(String),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::UnexpectedEof { Self::CutShort } else { Self::Io(error) }
    }
}

fn checksum(number: u64, kind: u32, body: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(number << u32::BITS | u64::from(kind), body)
}

/// Writes the header, and then records.
pub struct Writer<W> {
    out: W,
    written: u64,
}

impl<W: AsyncWrite + Unpin> Writer<W> {
    pub fn new(out: W) -> Self {
        Self { out, written: 0 }
    }

    pub async fn write(&mut self, record: &Record<'_>) -> io::Result<()> {
        match record {
            Record::Machine(machine) => self.write_body(MACHINE, &encode(machine)?).await,
            Record::Gpu(piece) => self.write_body(GPU, piece).await,
            Record::Memory(block) => self.write_body(MEMORY, block).await,
            Record::Vmm(piece) => self.write_body(VMM, piece).await,
            Record::Rest(rest) => self.write_body(REST, &encode(rest)?).await,
            Record::Pages(piece) => self.write_body(PAGES, piece).await,
            Record::Ready => self.write_body(READY, &[]).await,
            Record::Run => self.write_body(RUN, &[]).await,
            Record::End => self.write_body(END, &[]).await,
        }
    }

    /// Writes [`Record::End`], or a record that the reader gets as [`Error::Failed`].
    pub async fn write_outcome(&mut self, outcome: Result<(), &str>) -> io::Result<()> {
        match outcome {
            Ok(()) => self.write(&Record::End).await,
            Err(reason) => self.write_body(FAILED, reason.as_bytes()).await,
        }
    }

    /// Tells the reader that no more will come.
    pub async fn close(&mut self) -> io::Result<()> {
        self.out.shutdown().await
    }

    pub(crate) async fn write_body(&mut self, kind: u32, body: &[u8]) -> io::Result<()> {
        if body.len() > MAX_BODY_BYTES {
            return Err(io::Error::other("a part of the VM's state is too long"));
        }
        let mut head = Vec::new();
        if self.written == 0 {
            head.extend(MAGIC);
            head.extend(VERSION.to_le_bytes());
        }
        head.extend(kind.to_le_bytes());
        head.extend((body.len() as u32).to_le_bytes());
        head.extend(checksum(self.written, kind, body).to_le_bytes());
        self.written += 1;
        self.out.write_all(&head).await?;
        self.out.write_all(body).await?;
        self.out.flush().await
    }
}

fn encode(part: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(part).map_err(io::Error::other)
}

/// What precedes a record's body.
pub(crate) struct Head {
    pub kind: u32,
    pub length: usize,
    sum: u64,
}

impl Head {
    pub fn parse(bytes: [u8; HEAD_BYTES]) -> Self {
        let head = u128::from_le_bytes(bytes);
        Self { kind: head as u32, length: (head >> 32) as u32 as usize, sum: (head >> 64) as u64 }
    }
}

/// Reads the header, and then records. None of it is trusted.
#[derive(Clone)]
pub struct Reader<R> {
    pub(crate) input: R,
    /// How many records have been read.
    pub(crate) read: u64,
    body: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, read: 0, body: Vec::new() }
    }

    pub async fn read(&mut self) -> Result<Record<'_>, Error> {
        if self.read == 0 {
            self.read_header().await?;
        }
        let mut head = [0; HEAD_BYTES];
        self.input.read_exact(&mut head).await?;
        let Head { kind, length, sum } = Head::parse(head);
        if length > MAX_BODY_BYTES {
            return Err(Error::Damaged);
        }
        if self.body.len() < length {
            self.body.resize(length, 0);
        }
        let body = &mut self.body[..length];
        self.input.read_exact(body).await?;
        if checksum(self.read, kind, body) != sum {
            return Err(Error::Damaged);
        }
        self.read += 1;
        match kind {
            MACHINE => decode(body).map(Record::Machine),
            GPU => Ok(Record::Gpu(body)),
            MEMORY => Ok(Record::Memory(body)),
            VMM => Ok(Record::Vmm(body)),
            REST => decode(body).map(Record::Rest),
            PAGES => Ok(Record::Pages(body)),
            READY => Ok(Record::Ready),
            RUN => Ok(Record::Run),
            END => Ok(Record::End),
            FAILED => Err(Error::Failed(String::from_utf8_lossy(body).into())),
            _ => Err(Error::Damaged),
        }
    }

    /// Reads the record with which a saved VM begins.
    pub async fn read_machine(&mut self) -> Result<Machine, Error> {
        match self.read().await? {
            Record::Machine(machine) => Ok(machine),
            _ => Err(Error::Damaged),
        }
    }

    /// Reads a record that must be this one.
    pub async fn expect(&mut self, record: Record<'_>) -> Result<(), Error> {
        if self.read().await? == record { Ok(()) } else { Err(Error::Damaged) }
    }

    async fn read_header(&mut self) -> Result<(), Error> {
        let mut magic = [0; MAGIC.len()];
        self.input.read_exact(&mut magic).await?;
        if magic != MAGIC {
            return Err(Error::Foreign);
        }
        match self.input.read_u32_le().await? {
            VERSION => Ok(()),
            other => Err(Error::Version(other)),
        }
    }
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    match postcard::take_from_bytes(body) {
        Ok((part, [])) => Ok(part),
        _ => Err(Error::Damaged),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block_on<T>(future: impl Future<Output = T>) -> T {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
    }

    fn records() -> [Record<'static>; 5] {
        let machine = Machine { machine_type: "pc".into(), memory_bytes: 1, ..Machine::default() };
        let [one, two] = [Record::Vmm(b"one"), Record::Vmm(b"two")];
        [Record::Machine(machine), Record::Gpu(b"gpu"), one, two, Record::End]
    }

    fn file() -> Vec<u8> {
        let mut writer = Writer::new(Vec::new());
        records().iter().for_each(|record| block_on(writer.write(record)).unwrap());
        writer.out
    }

    fn read_all(file: &[u8]) -> Result<(), Error> {
        let mut reader = Reader::new(file);
        for expected in records() {
            assert_eq!(block_on(reader.read())?, expected);
        }
        Ok(())
    }

    #[test]
    fn any_changed_bit_and_any_cut_is_noticed() {
        let good = file();
        read_all(&good).unwrap();
        for at in 0..good.len() {
            assert!(matches!(read_all(&good[..at]), Err(Error::CutShort)));
            for bit in 0..u8::BITS {
                let mut damaged = good.clone();
                damaged[at] ^= 1 << bit;
                assert!(read_all(&damaged).is_err(), "bit {bit} of byte {at}");
            }
        }
    }

    #[test]
    fn records_cannot_change_places() {
        const VMM_RECORD_BYTES: usize = 19;
        let mut file = file();
        let end = file.len() - 16;
        file[end - 2 * VMM_RECORD_BYTES..end].rotate_left(VMM_RECORD_BYTES);
        assert!(matches!(read_all(&file), Err(Error::Damaged)));
    }
}
