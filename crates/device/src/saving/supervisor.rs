//! The supervisor's requests, while it saves, restores or migrates a VM under QEMU.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use anyhow::{Context, Result};
use virtgpud_base::descriptor::Fd;
use virtgpud_ipc::saving::{Answer, Request};
use virtgpud_ipc::{Endpoint, is_hangup};
use virtgpud_memory::{Memory, Pages};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryRegion};

use super::Saver;
use crate::gpu::Sent;
use crate::limits::{MAX_MOVE_DELAY, STATE_BUFFER_BYTES};

/// Answers requests until the supervisor has gone.
pub fn serve_supervisor(saver: Saver, supervisor: Endpoint<Answer, Request>) -> io::Result<()> {
    let (mut answers, mut requests) = supervisor.split();
    let mut progress = Progress::default();
    loop {
        let request = match requests.receive_blocking() {
            Err(error) if is_hangup(&error) => return Ok(()),
            received => received?,
        };
        let outcome = progress.carry_out(&saver, request);
        answers
            .send_blocking(&outcome.unwrap_or_else(|error| Answer::Failed(error.to_string())))?;
    }
}

/// What is kept from one request to the next.
#[derive(Default)]
struct Progress {
    sent: Sent,
    written: Pages,
}

impl Progress {
    fn carry_out(&mut self, saver: &Saver, request: Request) -> Result<Answer> {
        let memory = || saver.functions.last().map(|it| it.memory()).unwrap_or_default();
        match request {
            Request::Hold => saver.gpu.hold(MAX_MOVE_DELAY)?,
            Request::SaveAhead(out) => drop(saver.gpu.save(File::from(out.0), &mut self.sent)?),
            Request::TrackWrites => saver.track_writes(true),
            Request::Save(out) => {
                let (functions, written) = saver.save(File::from(out.0), &mut self.sent)?;
                self.written = written;
                return Ok(Answer::Functions(functions));
            }
            Request::SavePages(out) => save_pages(&memory(), &self.written, out.0.into())?,
            Request::RestoreGpu(input) => saver.gpu.restore(File::from(input.0))?,
            Request::RestorePages(input) => restore_pages(&memory(), input.0.into())?,
            Request::RestoreFunctions(saved) => saver.restore_registers(&saved)?,
            Request::Release => {
                *self = Self::default();
                saver.release();
            }
            Request::RamFile => return Ok(Answer::RamFile(Fd(ram_file(&memory())?.into()))),
        }
        Ok(Answer::Done)
    }
}

fn ram_file(memory: &Memory) -> Result<File> {
    let first = memory.find_region(GuestAddress(0)).and_then(|region| region.file_offset());
    Ok(first.context("QEMU has not shared the guest's memory")?.file().try_clone()?)
}

/// Writes each page's address in 64 bits, little-endian, and then its bytes.
fn save_pages(memory: &Memory, pages: &Pages, out: File) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(STATE_BUFFER_BYTES, out);
    let mut page = [0; Pages::BYTES as usize];
    for address in pages.addresses() {
        // The guest may have lost that memory since.
        if memory.read_slice(&mut page, GuestAddress(address)).is_ok() {
            out.write_all(&address.to_le_bytes())?;
            out.write_all(&page)?;
        }
    }
    out.flush()
}

fn restore_pages(memory: &Memory, input: File) -> Result<()> {
    let mut input = BufReader::with_capacity(STATE_BUFFER_BYTES, input);
    let (mut address, mut page) = ([0; size_of::<u64>()], [0; Pages::BYTES as usize]);
    while !input.fill_buf()?.is_empty() {
        input.read_exact(&mut address)?;
        input.read_exact(&mut page)?;
        memory.write_slice(&page, GuestAddress(u64::from_le_bytes(address)))?;
    }
    Ok(())
}
