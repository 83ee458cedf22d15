//! What a VM must be like to take a saved state. QEMU notices some differences itself, but only late, and
//! others not at all.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use virtgpud_ipc::saving::GUEST_OPTIONS;
use virtgpud_saved::Machine;

use super::pci;
use crate::qmp::Connection;

pub async fn describe(qemu: &Connection, instance: &str) -> Result<Machine> {
    let class = qemu.property("/machine", "type").await?.context("QEMU has no machine")?;
    let memory = qemu.run("query-memory-size-summary", json!({})).await?;
    let guest_options = qemu.property(&format!("/objects/{GUEST_OPTIONS}"), "data").await?;
    Ok(Machine {
        machine_type: class.trim_end_matches("-machine").into(),
        memory_bytes: memory["base-memory"].as_u64().unwrap_or_default(),
        has_memory_records: false,
        devices: pci::our_devices(qemu).await?.into_keys().collect(),
        instance: instance.into(),
        guest_options: guest_options.unwrap_or_default().lines().map(String::from).collect(),
    })
}

/// Fails, with the first difference, unless this VM is like the one that was saved.
pub async fn check(qemu: &Connection, saved: &Machine) -> Result<()> {
    let Machine { machine_type, memory_bytes, devices, guest_options, .. } =
        describe(qemu, "").await?;
    check_guest_options(&saved.guest_options, &guest_options)?;
    ensure!(
        machine_type == saved.machine_type,
        "its machine type is {:?}, and this one's is {machine_type:?}",
        saved.machine_type
    );
    ensure!(
        memory_bytes == saved.memory_bytes,
        "it has {} MiB of memory, and this VM has {}",
        saved.memory_bytes >> 20,
        memory_bytes >> 20
    );
    ensure!(
        devices == saved.devices,
        "it has the devices {:?}, and this VM has {devices:?}; give the options that it had",
        saved.devices
    );
    Ok(())
}

/// A guest that went on with other folders than its own would write into those.
fn check_guest_options(saved: &[String], present: &[String]) -> Result<()> {
    match (saved, present) {
        ([], [_, ..]) => bail!("it is a VM of `virtgpud qemu`, so restore it with that"),
        ([_, ..], []) => bail!("it is a throw-away guest, so restore it with `virtgpud start`"),
        _ => {}
    }
    if let Some(option) = saved.iter().find(|it| !present.contains(it)) {
        bail!(
            "it has {option:?}, and this guest has not; start it in its folder, with the options that it had"
        );
    }
    match present.iter().find(|it| !saved.contains(it)) {
        Some(option) => bail!("this guest has {option:?}, and the saved one has not"),
        None => Ok(()),
    }
}
