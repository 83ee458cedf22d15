//! The steps of restoring a VM, or of taking one that migrates, into a QEMU that was started with
//! `-S -incoming defer`.
//!
//! The guest runs, and its disks are written to, only once all has been read and checked.

use anyhow::{Context, Result, bail, ensure};
use log::info;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use virtgpud_ipc::saving::Request;
use virtgpud_saved::{Error, Machine, Ram, Reader, Record, Rest, Writer};

use super::migration::Memory;
use super::{
    Accept, Vm, disks, machine, migration, pci, stream_pair, unless_stalled, write_outcome,
};

/// `is_live` says that the VM migrates. Returns whether it has arrived whole.
pub async fn run(vm: Vm<'_>, is_live: bool, accept: impl Accept) -> Result<bool> {
    ensure!(
        migration::run_state(vm.qemu).await? == "inmigrate",
        "this VM has started; use a new one, as `virtgpud qemu` does with --restore or --incoming"
    );
    let (input, out) = accept()?.into_split();
    let (mut input, mut out) = (Reader::new(input), Writer::new(out));
    let outcome = restore(vm, is_live, &mut input, &mut out).await;
    // Nothing changes if the other side has gone by now.
    let _ = write_outcome(&mut out, &outcome).await;
    Ok(outcome.is_ok())
}

async fn restore(
    vm: Vm<'_>,
    is_live: bool,
    input: &mut Reader<OwnedReadHalf>,
    out: &mut Writer<OwnedWriteHalf>,
) -> Result<()> {
    let Vm { qemu, device, .. } = vm;
    let machine = unless_stalled(input.read_machine()).await?;
    machine::check(qemu, &machine).await?;
    let disk_paths = disks::paths(qemu).await?;
    drop(qemu.qtest().await?);
    if is_live {
        out.write(&Record::Ready).await?;
    }
    let Rest { was_running, disks, pci, functions } = load(vm, &machine, input).await?;
    disks::check(&disks, &disks::describe(disk_paths, is_live).await?, is_live)?;
    pci::restore(qemu, &pci).await?;
    device.call(Request::RestoreFunctions(functions)).await?;
    if is_live {
        out.write(&Record::Ready).await?;
    }
    unless_stalled(input.expect(if is_live { Record::Run } else { Record::End })).await?;

    device.call(Request::Release).await?;
    if was_running {
        qemu.run("cont", json!({})).await?;
    }
    vm.blocker.install(qemu).await;
    info!("restored the VM");
    Ok(())
}

/// Gives QEMU and the device their states, and returns the record after those.
async fn load(vm: Vm<'_>, machine: &Machine, input: &mut Reader<OwnedReadHalf>) -> Result<Rest> {
    let Vm { qemu, device, .. } = vm;
    let ram = match machine.has_memory_records {
        true => Some(vm.ram(machine.memory_bytes).await?),
        false => None,
    };
    let vmm = migration::receive(qemu, Memory::of(machine)).await?;
    let (gpu, far_end) = stream_pair()?;
    let loading = async {
        let (outcome, next) = tokio::join!(
            device.call(Request::RestoreGpu(far_end)),
            copy_states(input, gpu, ram, vmm)
        );
        // A damaged file also fails the two that read it, and one of those that has failed stops reading.
        let next = next?;
        outcome?;
        unless_stalled(migration::finish(qemu)).await?;
        next.context(Error::Damaged)
    };
    let first_pages = match loading.await? {
        AfterStates::Pages(first_pages) => first_pages,
        AfterStates::Rest(rest) => return Ok(rest),
    };
    let (pages, far_end) = stream_pair()?;
    let (outcome, rest) = tokio::join!(
        device.call(Request::RestorePages(far_end)),
        copy_pages(input, &first_pages, pages)
    );
    outcome.and(rest)
}

enum AfterStates {
    Pages(Vec<u8>),
    Rest(Rest),
}

/// Returns the first record that is not the GPU's, the memory's or QEMU's. `None` if the GPU or QEMU has stopped
/// reading.
async fn copy_states(
    input: &mut Reader<OwnedReadHalf>,
    gpu: UnixStream,
    ram: Option<Ram>,
    mut vmm: UnixStream,
) -> Result<Option<AfterStates>> {
    let mut gpu = Some(gpu);
    // A launcher loads the memory itself, and then sends no record of it.
    let mut is_first_block = true;
    loop {
        let written = match (unless_stalled(input.read()).await?, &mut gpu) {
            (Record::Gpu([]), Some(_)) => {
                // The renderer loads the textures while the memory is loaded.
                gpu = None;
                continue;
            }
            (Record::Gpu(piece), Some(gpu)) => unless_stalled(gpu.write_all(piece)).await,
            (Record::Memory(block), None) => {
                let ram = ram.as_ref().context(Error::Damaged)?;
                if std::mem::take(&mut is_first_block) {
                    ram.clear()?;
                }
                ram.load(block)?;
                continue;
            }
            (Record::Vmm(piece), _) => unless_stalled(vmm.write_all(piece)).await,
            (Record::Pages(piece), None) => return Ok(Some(AfterStates::Pages(piece.into()))),
            (Record::Rest(rest), None) => return Ok(Some(AfterStates::Rest(rest))),
            _ => bail!(Error::Damaged),
        };
        if written.is_err() {
            return Ok(None);
        }
    }
}

/// Returns the record after the pages.
async fn copy_pages(
    input: &mut Reader<OwnedReadHalf>,
    first: &[u8],
    mut device: UnixStream,
) -> Result<Rest> {
    device.write_all(first).await?;
    loop {
        match unless_stalled(input.read()).await? {
            Record::Pages(piece) => device.write_all(piece).await?,
            Record::Rest(rest) => return Ok(rest),
            _ => bail!(Error::Damaged),
        }
    }
}
