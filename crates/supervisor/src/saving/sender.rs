//! The steps that saving a VM and migrating it have in common.

use anyhow::{Context, Result, bail, ensure};
use log::warn;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use virtgpud_base::descriptor::Fd;
use virtgpud_ipc::saving::{Answer, Request, TRANSFER_MARK};
use virtgpud_saved::{Function, Machine, PIECE_BYTES, PciSetup, Record, Rest, Writer};

use super::{Vm, blocker, disks, machine, migration, stream_pair, unless_stalled};

/// What is found out before anything is changed.
pub struct Plan {
    pub machine: Machine,
    pub was_running: bool,
    disks: Vec<String>,
}

impl Plan {
    /// Fails if QEMU cannot save this VM.
    pub async fn new(Vm { qemu, instance, .. }: Vm<'_>) -> Result<Self> {
        ensure!(cfg!(target_arch = "x86_64"), "only a PC can be saved");
        let mut blockers = migration::blockers(qemu).await?;
        blockers.retain(|reason| !reason.contains(blocker::NODE));
        ensure!(blockers.is_empty(), "QEMU cannot save this VM: {}", blockers.join("; "));
        let was_running = match migration::run_state(qemu).await?.as_str() {
            "running" => true,
            "paused" => false,
            other => bail!("the VM is neither running nor paused, but {other:?}"),
        };
        let machine = machine::describe(qemu, instance).await?;
        Ok(Self { machine, was_running, disks: disks::paths(qemu).await? })
    }
}

/// Writes the records of a VM. Its parts may be written side by side.
pub struct Sender<'a> {
    pub vm: Vm<'a>,
    out: Mutex<Writer<OwnedWriteHalf>>,
    given_up: CancellationToken,
}

impl<'a> Sender<'a> {
    pub fn new(vm: Vm<'a>, out: OwnedWriteHalf) -> Self {
        Self { vm, out: Mutex::new(Writer::new(out)), given_up: CancellationToken::new() }
    }

    /// Has every copy fail. To drop a step's future in place of that would leave half a record, or half an access
    /// to the guest's ports.
    pub fn give_up(&self) {
        self.given_up.cancel();
    }

    pub async fn write(&self, record: Record<'_>) -> Result<()> {
        unless_stalled(self.out.lock().await.write(&record)).await
    }

    pub async fn write_outcome(self, outcome: &Result<()>) -> Result<()> {
        super::write_outcome(&mut self.out.into_inner(), outcome).await
    }

    /// Writes all that comes from `source`, in records of one kind.
    pub async fn copy(&self, mut source: UnixStream, kind: fn(&[u8]) -> Record) -> Result<()> {
        let mut piece = vec![0; PIECE_BYTES];
        loop {
            let read = self.given_up.run_until_cancelled(source.read(&mut piece)).await;
            match read.context("it was given up")?? {
                0 => return Ok(()),
                length => self.write(kind(&piece[..length])).await?,
            }
        }
    }

    /// Gives the device a request with a socket, and writes all that it sends there.
    pub async fn copy_from_device(
        &self,
        request: fn(Fd) -> Request,
        kind: fn(&[u8]) -> Record,
    ) -> Result<Answer> {
        let (source, far_end) = stream_pair()?;
        let (answer, copied) =
            tokio::join!(self.vm.device.call(request(far_end)), self.copy(source, kind));
        copied.and(answer)
    }

    /// Stops the devices, and writes the end of the GPU's state. Returns their registers. The guest must be paused.
    pub async fn write_devices(&self) -> Result<Vec<Function>> {
        let answer = self.copy_from_device(Request::Save, |it| Record::Gpu(it)).await?;
        let Answer::Functions(functions) = answer else {
            bail!("the device has sent no registers")
        };
        self.write(Record::Gpu(&[])).await?;
        Ok(functions)
    }

    /// Writes what follows QEMU's stream, which must have ended.
    pub async fn write_rest(
        &self,
        plan: &Plan,
        pci: Vec<PciSetup>,
        functions: Vec<Function>,
        is_live: bool,
    ) -> Result<()> {
        let is_known = |function: &&Function| pci.iter().any(|setup| setup.id == function.id);
        if let Some(Function { id, .. }) = functions.iter().find(|it| !is_known(it)) {
            bail!("QEMU has no device with the id {id:?}, which `virtgpud qemu` gives it");
        }
        unless_stalled(migration::finish(self.vm.qemu)).await?;
        self.copy_from_device(Request::SavePages, |it| Record::Pages(it)).await?;
        let disks = disks::describe(plan.disks.clone(), is_live).await?;
        self.write(Record::Rest(Rest { was_running: plan.was_running, disks, pci, functions }))
            .await
    }
}

impl Vm<'_> {
    /// Sets the [`TRANSFER_MARK`], unless the user has paused the VM.
    pub async fn mark(self, plan: &Plan) -> Result<()> {
        if plan.was_running {
            let backend = json!({ "type": "null", "data": {} });
            self.qemu
                .run("chardev-add", json!({ "id": TRANSFER_MARK, "backend": backend }))
                .await?;
        }
        Ok(())
    }

    /// It is no error if there is no mark.
    pub async fn unmark(self) {
        let _ = self.qemu.run("chardev-remove", json!({ "id": TRANSFER_MARK })).await;
    }

    /// Takes back each step that has been taken.
    pub async fn go_on(self, should_run: bool) -> Result<()> {
        let Self { qemu, device, .. } = self;
        unless_stalled(migration::cancel(qemu)).await?;
        device.call(Request::Release).await?;
        // A QEMU that has migrated has let go of its disks, and takes them back only to run.
        if should_run || migration::run_state(qemu).await? == "postmigrate" {
            qemu.run("cont", json!({})).await?;
        }
        if !should_run {
            qemu.run("stop", json!({})).await?;
        }
        self.unmark().await;
        self.blocker.install(qemu).await;
        Ok(())
    }

    pub async fn go_on_or_warn(self, should_run: bool) {
        if let Err(cause) = self.go_on(should_run).await {
            warn!("cannot have the VM go on: {cause:#}");
        }
    }

    pub async fn end(self) {
        // QEMU may close its monitor before it has answered.
        let _ = self.qemu.run("quit", json!({})).await;
    }
}
