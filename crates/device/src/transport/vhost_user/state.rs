//! Saved state on its way to or from the VMM, which reads or writes it only once we have answered.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use log::{error, info};
use vhost::vhost_user::message::VhostTransferStateDirection as Direction;
use virtgpud_base::sync::{lock, spawn};

use crate::gpu::Gpu;
use crate::limits::STATE_OVERHEAD_BYTES;

#[derive(Default)]
pub struct StateTransfer(Mutex<Option<JoinHandle<io::Result<()>>>>);

impl StateTransfer {
    pub fn start(&self, gpu: Arc<Gpu>, direction: Direction, file: File) -> io::Result<()> {
        let mut current = lock(&self.0);
        if current.as_ref().is_some_and(|transfer| !transfer.is_finished()) {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        *current = Some(spawn("state", move || {
            let (verb, outcome) = match direction {
                Direction::SAVE => ("save", save(&gpu, file)),
                Direction::LOAD => ("restore", restore(&gpu, file)),
            };
            outcome
                .inspect(|()| info!("{verb}d the device's state"))
                .inspect_err(|cause| error!("cannot {verb} the device's state: {cause}"))
        })?);
        Ok(())
    }

    pub fn finish(&self) -> io::Result<()> {
        let transfer = lock(&self.0).take().ok_or(io::ErrorKind::NotFound)?;
        transfer.join().unwrap_or(Err(io::ErrorKind::Other.into()))
    }
}

fn save(gpu: &Gpu, mut file: File) -> io::Result<()> {
    file.write_all(&gpu.save().map_err(io::Error::other)?)
}

fn restore(gpu: &Gpu, file: File) -> io::Result<()> {
    let (mut bytes, limit) = (Vec::new(), gpu.max_memory().saturating_add(STATE_OVERHEAD_BYTES));
    if file.take(limit).read_to_end(&mut bytes)? as u64 == limit {
        return Err(io::Error::other("it is larger than --max-memory allows"));
    }
    gpu.restore(&bytes).map_err(io::Error::other)
}
