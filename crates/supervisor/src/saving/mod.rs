//! Saving, restoring and migrating a whole VM under QEMU.
//!
//! QEMU writes the guest's memory and its own devices as a migration stream, but nothing of a vfio-user
//! device. So the device process adds its state, and `pci` what QEMU itself holds of those devices.
//!
//! | Module | Job |
//! |---|---|
//! | `save`, `migrate`, `restore` | The steps of each |
//! | `sender` | The steps that the first two share |
//! | `machine`, `disks` | What must be the same on both sides |
//! | `pci` | The BARs and the interrupts of our devices |
//! | `migration` | QEMU's own stream |
//! | `ram` | The guest's memory, where that stream can leave it out |
//! | `blocker` | Keeping QEMU from saving the VM without us |

mod blocker;
mod disks;
mod machine;
mod migrate;
mod migration;
mod pci;
mod ram;
mod restore;
mod save;
mod sender;

use std::io;
use std::rc::{Rc, Weak};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;
use virtgpud_base::descriptor::Fd;
use virtgpud_ipc::console::Event;
use virtgpud_ipc::saving::{Answer, Request, Transfer};
use virtgpud_ipc::{AsyncReceiver, AsyncSender, Endpoint};
use virtgpud_saved::Writer;

pub use self::blocker::Blocker;
use crate::limits::{QEMU_START_DEADLINE, TRANSFER_STALL};
use crate::qmp::{Connection, Qmp};

/// A console's request, and where its answer goes.
pub type TransferCall = (Transfer, AsyncSender<Event>);

/// Carries out one transfer of a VM after another.
pub struct Transfers<'a> {
    qmp: Option<&'a Qmp>,
    /// It is there if the GPU is attached over vfio-user.
    blocker: Option<Blocker>,
    device: DeviceLink,
    /// The backend's `instance`.
    instance: String,
    /// This QEMU has a part of a VM, or one that runs elsewhere. To run that would corrupt its disks.
    failed_to_restore: Weak<Connection>,
}

/// The two processes that hold a VM's state.
#[derive(Clone, Copy)]
struct Vm<'a> {
    qemu: &'a Connection,
    device: &'a DeviceLink,
    blocker: &'a Blocker,
    instance: &'a str,
}

/// It is called once nothing is known to stand in the way of a transfer, and gives the socket for that.
trait Accept: FnOnce() -> io::Result<UnixStream> {}
impl<F: FnOnce() -> io::Result<UnixStream>> Accept for F {}

impl<'a> Transfers<'a> {
    pub fn new(
        qmp: Option<&'a Qmp>,
        blocker: Option<Blocker>,
        device: Endpoint<Request, Answer>,
        instance: String,
    ) -> io::Result<Self> {
        let (requests, answers) = device.split_async()?;
        let device = DeviceLink { requests, answers: Mutex::new(answers) };
        Ok(Self { qmp, blocker, device, instance, failed_to_restore: Weak::new() })
    }

    /// Serves the consoles' calls forever. Between them, QEMU refuses to save the VM by itself.
    pub async fn run(mut self, mut calls: mpsc::Receiver<TransferCall>) -> ! {
        let mut arrivals = self.qmp.map(Qmp::arrivals);
        loop {
            tokio::select! {
                Some((transfer, console)) = calls.recv() => self.serve(transfer, &console).await,
                Some(Ok(())) = async { Some(arrivals.as_mut()?.changed().await) } => {
                    if let Some((blocker, qemu)) = self.blocker.as_ref().zip(self.qmp.and_then(Qmp::qemu)) {
                        blocker.install(&qemu).await;
                    }
                }
                else => std::future::pending().await,
            }
        }
    }

    /// Gives the console a socket and carries the transfer out on that, or tells it why not.
    async fn serve(&mut self, transfer: Transfer, console: &AsyncSender<Event>) {
        let mut is_accepted = false;
        let accept = || {
            let (ours, theirs) = stream_pair()?;
            console.post(&Event::Transfer(Ok(theirs)));
            is_accepted = true;
            Ok(ours)
        };
        if let Err(cause) = self.carry_out(transfer, accept).await
            && !is_accepted
        {
            console.post(&Event::Transfer(Err(format!("{cause:#}"))));
        }
    }

    async fn carry_out(&mut self, transfer: Transfer, accept: impl Accept) -> Result<()> {
        let blocker = self.blocker.as_ref().context(
            "QEMU cannot save a GPU that is attached over vhost-user; vfio-user takes QEMU 10.1",
        )?;
        const NO_MONITOR: &str = "this takes QEMU's monitor, which `virtgpud qemu` connects";
        let qmp = self.qmp.context(NO_MONITOR)?;
        if matches!(transfer, Transfer::Restore | Transfer::MigrateIn) {
            let _ = timeout(QEMU_START_DEADLINE, qmp.wait_for_qemu()).await;
        }
        let qemu = &qmp.qemu().context(NO_MONITOR)?;
        ensure!(
            !self.failed_to_restore.ptr_eq(&Rc::downgrade(qemu)),
            "this VM has not arrived whole, so end its QEMU"
        );
        let vm = Vm { qemu, blocker, device: &self.device, instance: &self.instance };
        match transfer {
            Transfer::Copy => save::run(vm, false, accept).await,
            Transfer::Handover => save::run(vm, true, accept).await,
            Transfer::MigrateOut => migrate::run(vm, accept).await,
            Transfer::Restore | Transfer::MigrateIn => {
                let is_live = transfer == Transfer::MigrateIn;
                if !restore::run(vm, is_live, accept).await? {
                    self.failed_to_restore = Rc::downgrade(qemu);
                }
                Ok(())
            }
            Transfer::Resume => {
                ensure!(migration::run_state(qemu).await? != "inmigrate", "no VM has arrived yet");
                vm.go_on(true).await?;
                write_outcome(&mut Writer::new(accept()?.into_split().1), &Ok(())).await
            }
        }
    }
}

/// The channel to the device's thread for saving.
struct DeviceLink {
    requests: AsyncSender<Request>,
    answers: Mutex<AsyncReceiver<Answer>>,
}

impl DeviceLink {
    /// The wait must not be cancelled, or the next call would get this one's answer.
    async fn call(&self, request: Request) -> Result<Answer> {
        let mut answers = self.answers.lock().await;
        self.requests.post(&request);
        // The far end of a socket in the request must be the device's alone.
        drop(request);
        match answers.receive().await.context("the device has gone")? {
            Answer::Failed(cause) => Err(anyhow!(cause)),
            answer => Ok(answer),
        }
    }
}

async fn write_outcome(out: &mut Writer<OwnedWriteHalf>, outcome: &Result<()>) -> Result<()> {
    let cause = outcome.as_ref().err().map(|cause| format!("{cause:#}"));
    unless_stalled(out.write_outcome(cause.as_deref().map_or(Ok(()), Err))).await
}

/// A socket for this process, and its far end for another, in blocking mode.
fn stream_pair() -> io::Result<(UnixStream, Fd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, Fd(theirs.into())))
}

/// Fails if one step of a transfer takes too long, so that a stuck peer does not keep the VM paused.
async fn unless_stalled<T, E: Into<anyhow::Error>>(
    step: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let outcome = timeout(TRANSFER_STALL, step).await;
    outcome.map_err(|_| anyhow!("nothing has moved for {TRANSFER_STALL:?}"))?.map_err(Into::into)
}
