//! Passing the GPU's saved state to or from the VMM.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::thread::JoinHandle;

use log::{error, info};
use vhost::vhost_user::message::VhostTransferStateDirection as Direction;
use virtgpud_base::sync::spawn;

use crate::gpu::Gpu;
use crate::limits::STATE_OVERHEAD_BYTES;

/// One save or restore. It has a thread of its own, because the VMM uses its end of the file only
/// once we have answered its request.
pub struct StateTransfer(JoinHandle<io::Result<()>>);

impl StateTransfer {
    pub fn start(gpu: Arc<Gpu>, direction: Direction, file: File) -> io::Result<Self> {
        let thread = spawn("state", move || {
            let (verb, outcome) = match direction {
                Direction::SAVE => ("save", save(&gpu, file)),
                Direction::LOAD => ("restore", restore(&gpu, file)),
            };
            match &outcome {
                Ok(()) => info!("{verb}d the device's state"),
                Err(cause) => error!("cannot {verb} the device's state: {cause}"),
            }
            outcome
        })?;
        Ok(Self(thread))
    }

    pub fn is_running(&self) -> bool {
        !self.0.is_finished()
    }

    /// Waits for the transfer to end, and returns how it went.
    pub fn finish(self) -> io::Result<()> {
        self.0.join().unwrap_or(Err(io::ErrorKind::Other.into()))
    }
}

fn save(gpu: &Gpu, mut file: File) -> io::Result<()> {
    let bytes = gpu.save().map_err(io::Error::other)?;
    file.write_all(&bytes)
}

fn restore(gpu: &Gpu, file: File) -> io::Result<()> {
    let limit = gpu.max_memory().saturating_add(STATE_OVERHEAD_BYTES);
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == limit {
        return Err(io::Error::other("it is larger than --max-memory allows"));
    }
    gpu.restore(&bytes).map_err(io::Error::other)
}
