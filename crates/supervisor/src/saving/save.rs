//! The steps of saving a VM. Whatever fails, it goes on where it was.
//!
//! The guest is paused and our devices are stopped before any memory is read, so no page needs to follow.

use anyhow::{Context, Result};
use log::{info, warn};
use serde_json::json;
use virtgpud_ipc::saving::Request;
use virtgpud_saved::{Ram, Reader, Record};

use super::migration::Memory;
use super::sender::{Plan, Sender};
use super::{Accept, Vm, blocker, migration, pci};

/// With `should_end`, the VM is ended once the receiver has said that it has all of it.
pub async fn run(vm: Vm<'_>, should_end: bool, accept: impl Accept) -> Result<()> {
    let mut plan = Plan::new(vm).await?;
    let mut ram = None;
    if vm.can_leave_ram_out().await? {
        // Behind an IOMMU, the device may not have the file.
        ram = vm.ram(plan.machine.memory_bytes).await.ok();
    }
    plan.machine.has_memory_records = ram.is_some();
    let socket = vm.device.call(Request::Hold).await.and_then(|_| Ok(accept()?));
    if socket.is_err() {
        vm.go_on_or_warn(plan.was_running).await;
    }
    let (answers, out) = socket?.into_split();
    let sender = Sender::new(vm, out);
    let saving = async {
        write_all(&sender, &plan, ram).await?;
        if should_end {
            sender.write(Record::End).await?;
            // This has no deadline, since a slow disk may take minutes to store what it has been given.
            let answer = Reader::new(answers).expect(Record::End).await;
            answer.context("its receiver has not taken it")?;
        }
        anyhow::Ok(())
    };
    let outcome = saving.await;
    // Whoever gets the last record finds the VM running again.
    match should_end && outcome.is_ok() {
        true => vm.end().await,
        false => vm.go_on_or_warn(plan.was_running).await,
    }
    match &outcome {
        Ok(()) => info!("saved the VM"),
        Err(cause) => warn!("cannot save the VM: {cause:#}"),
    }
    sender.write_outcome(&outcome).await
}

/// Pauses the VM, and writes every record but the last.
async fn write_all(sender: &Sender<'_>, plan: &Plan, ram: Option<Ram>) -> Result<()> {
    let qemu = sender.vm.qemu;
    sender.vm.mark(plan).await?;
    qemu.run("stop", json!({})).await?;
    sender.write(Record::Machine(plan.machine.clone())).await?;
    let functions = sender.write_devices().await?;
    let memory = async {
        let Some(ram) = ram else { return Ok(()) };
        ram.write_to(async |record| sender.write(record).await).await
    };
    let (memory, pci) = tokio::join!(memory, pci::save(qemu));
    let pci = memory.and(pci)?;
    blocker::remove(qemu).await;
    let stream = migration::send(qemu, Memory::of(&plan.machine)).await?;
    sender.copy(stream, |it| Record::Vmm(it)).await?;
    sender.write_rest(plan, pci, functions, false).await
}
