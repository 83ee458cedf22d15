//! The steps of migrating a VM away. The memory and the GPU's state go ahead while the guest runs.
//!
//! Whatever fails, the VM goes on here, until the receiver is told to run it. If nothing comes back after that,
//! we cannot know whether it runs there. So it stays paused, for the user to decide.

use std::pin::pin;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use log::{info, warn};
use tokio::net::unix::OwnedReadHalf;
use tokio::time::timeout;
use virtgpud_ipc::saving::Request;
use virtgpud_saved::{Error, Function, PciSetup, Reader, Record};

use super::migration::Memory;
use super::sender::{Plan, Sender};
use super::{Accept, Vm, blocker, migration, pci, unless_stalled};
use crate::limits::{GPU_PASS_INTERVAL, GPU_PASS_REST_FACTOR, QEMU_START_DEADLINE, TRANSFER_STALL};

const IN_DOUBT: &str = "the link broke at the last step, so the VM may be running at the other end. \
    It stays paused here: end it if it runs there, and else run `virtgpud resume`";

pub async fn run(vm: Vm<'_>, accept: impl Accept) -> Result<()> {
    let plan = Plan::new(vm).await?;
    let (answers, out) = accept()?.into_split();
    let (sender, mut answers) = (Sender::new(vm, out), Reader::new(answers));
    let mut outcome = write_all(&sender, &plan, &mut answers).await;
    let mut is_in_doubt = false;
    if outcome.is_ok() {
        vm.unmark().await;
        // A record that fails to go may have gone all the same.
        let _ = sender.write(Record::Run).await;
        match timeout(TRANSFER_STALL, answers.expect(Record::End)).await {
            Ok(Ok(())) => {}
            Ok(Err(refusal @ Error::Failed(_))) => outcome = Err(explain(refusal)),
            _ => (outcome, is_in_doubt) = (Err(anyhow!(IN_DOUBT)), true),
        }
    }
    match &outcome {
        Ok(()) => info!("the VM has migrated"),
        Err(cause) => warn!("cannot migrate the VM: {cause:#}"),
    }
    if outcome.is_ok() {
        // The backend ends with QEMU, so the record goes first.
        let _ = sender.write_outcome(&outcome).await;
        vm.end().await;
        return Ok(());
    }
    if !is_in_doubt {
        vm.go_on_or_warn(plan.was_running).await;
    }
    sender.write_outcome(&outcome).await
}

fn explain(failure: Error) -> anyhow::Error {
    match failure {
        Error::Failed(_) => anyhow!("the other end refuses it: {failure}"),
        Error::CutShort | Error::Io(_) => anyhow!("the other end has gone"),
        _ => anyhow!("the other end is no virtgpud of this version or a later one"),
    }
}

/// Returns once the receiver has all of the VM, and is ready to run it.
async fn write_all(
    sender: &Sender<'_>,
    plan: &Plan,
    answers: &mut Reader<OwnedReadHalf>,
) -> Result<()> {
    sender.write(Record::Machine(plan.machine.clone())).await?;
    let is_ready = timeout(QEMU_START_DEADLINE, answers.expect(Record::Ready)).await;
    is_ready.context("the other end does not answer")?.map_err(explain)?;

    let mut is_loaded = pin!(async { answers.expect(Record::Ready).await.map_err(explain) });
    let mut sending = pin!(write_state(sender, plan));
    tokio::select! {
        biased;
        sent = &mut sending => sent?,
        too_early = &mut is_loaded => {
            sender.give_up();
            let _ = sending.await;
            return too_early.and(Err(explain(Error::Damaged)));
        }
    }
    unless_stalled(is_loaded).await
}

async fn write_state(sender: &Sender<'_>, plan: &Plan) -> Result<()> {
    let Vm { qemu, device, .. } = sender.vm;
    // This takes QEMU a while the first time, which the pause has no room for.
    drop(qemu.qtest().await?);
    write_gpu_pass(sender).await?;
    device.call(Request::TrackWrites).await?;
    sender.vm.mark(plan).await?;
    blocker::remove(qemu).await;
    let memory = sender.copy(migration::send(qemu, Memory::Live).await?, |it| Record::Vmm(it));
    let devices = async { write_devices(sender).await.inspect_err(|_| sender.give_up()) };
    let (memory, devices) = tokio::join!(memory, devices);
    let (pci, functions) = devices?;
    memory?;
    sender.write_rest(plan, pci, functions, true).await
}

async fn write_gpu_pass(sender: &Sender<'_>) -> Result<()> {
    sender.copy_from_device(Request::SaveAhead, |it| Record::Gpu(it)).await.map(drop)
}

/// Keeps the receiver's copy of the GPU's state fresh until QEMU pauses the guest, and then writes the rest of it.
async fn write_devices(sender: &Sender<'_>) -> Result<(Vec<PciSetup>, Vec<Function>)> {
    let qemu = sender.vm.qemu;
    let mut rest = GPU_PASS_INTERVAL;
    loop {
        if let Ok(outcome) = timeout(rest, migration::reach_switchover(qemu)).await {
            break outcome?;
        }
        let began = Instant::now();
        write_gpu_pass(sender).await?;
        rest = GPU_PASS_INTERVAL.max(began.elapsed() * GPU_PASS_REST_FACTOR);
    }
    let pci = async {
        let pci = pci::save(qemu).await?;
        migration::switch_over(qemu).await.map(|()| pci)
    };
    let (pci, functions) = tokio::join!(pci, sender.write_devices());
    Ok((pci?, functions?))
}
