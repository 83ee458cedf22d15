//! QEMU's own migration stream, into or out of a socket of ours.

use std::os::fd::AsFd;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio::net::UnixStream;
use virtgpud_saved::Machine;

use super::stream_pair;
use crate::limits::MIGRATION_DOWNTIME;
use crate::qmp::Connection;

/// QEMU's name for its end of the socket.
const DESCRIPTOR: &str = "virtgpud-migration";

/// What QEMU's monitor calls the VM's state, such as `running` or `inmigrate`.
pub async fn run_state(qemu: &Connection) -> Result<String> {
    let status = qemu.run("query-status", json!({})).await?;
    Ok(status["status"].as_str().unwrap_or_default().into())
}

/// QEMU's reasons for which it would refuse to migrate.
pub async fn blockers(qemu: &Connection) -> Result<Vec<String>> {
    let status = qemu.run("query-migrate", json!({})).await?;
    let reasons = status["blocked-reasons"].as_array().into_iter().flatten();
    Ok(reasons.filter_map(Value::as_str).map(String::from).collect())
}

/// How the stream carries the guest's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    /// In one pass.
    Whole,
    /// Not at all, since it has records of its own.
    LeftOut,
    /// While the guest runs. QEMU slows down a guest that writes to its memory faster than that is sent. It pauses
    /// the guest once little is left, and then waits; see [`reach_switchover`].
    Live,
}

impl Memory {
    /// For a paused guest, and for the receiver of any.
    pub fn of(machine: &Machine) -> Self {
        if machine.has_memory_records { Self::LeftOut } else { Self::Whole }
    }
}

/// Has QEMU write its state. The socket ends when that has ended, well or not; see [`finish`].
pub async fn send(qemu: &Connection, memory: Memory) -> Result<UnixStream> {
    set_capabilities(qemu, memory).await?;
    // The default bandwidth is 128 MiB a second.
    let downtime = MIGRATION_DOWNTIME.as_millis() as u64;
    let parameters = json!({ "max-bandwidth": 1u64 << 50, "downtime-limit": downtime });
    qemu.run("migrate-set-parameters", parameters).await?;
    let stream = pass_socket(qemu).await?;
    qemu.run("migrate", json!({ "uri": format!("fd:{DESCRIPTOR}") })).await?;
    Ok(stream)
}

async fn set_capabilities(qemu: &Connection, memory: Memory) -> Result<()> {
    let states = [
        ("events", true),
        ("pause-before-switchover", memory == Memory::Live),
        ("auto-converge", memory == Memory::Live),
        ("x-ignore-shared", memory == Memory::LeftOut),
    ];
    let capabilities = states.map(|(name, state)| json!({ "capability": name, "state": state }));
    qemu.run("migrate-set-capabilities", json!({ "capabilities": capabilities })).await.map(drop)
}

/// Has a QEMU that was started with `-incoming defer` read its state.
pub async fn receive(qemu: &Connection, memory: Memory) -> Result<UnixStream> {
    set_capabilities(qemu, memory).await?;
    let stream = pass_socket(qemu).await?;
    let arguments = json!({ "uri": format!("fd:{DESCRIPTOR}"), "exit-on-error": false });
    qemu.run("migrate-incoming", arguments).await?;
    Ok(stream)
}

async fn pass_socket(qemu: &Connection) -> Result<UnixStream> {
    let (ours, theirs) = stream_pair()?;
    qemu.run_with("getfd", json!({ "fdname": DESCRIPTOR }), &[theirs.0.as_fd()]).await?;
    Ok(ours)
}

/// Waits until QEMU has paused the guest for the end of a live migration.
pub async fn reach_switchover(qemu: &Connection) -> Result<()> {
    reach(qemu, "pre-switchover").await
}

/// Has QEMU send what is left.
pub async fn switch_over(qemu: &Connection) -> Result<()> {
    qemu.run("migrate-continue", json!({ "state": "pre-switchover" })).await.map(drop)
}

/// Waits until QEMU is done with its stream, and returns how that went.
pub async fn finish(qemu: &Connection) -> Result<()> {
    reach(qemu, "completed").await
}

/// Ends a migration that is under way, if any.
pub async fn cancel(qemu: &Connection) -> Result<()> {
    qemu.run("migrate_cancel", json!({})).await?;
    if !qemu.run("query-migrate", json!({})).await?["status"].is_null() {
        let _ = finish(qemu).await;
    }
    Ok(())
}

async fn reach(qemu: &Connection, wanted: &str) -> Result<()> {
    let mut events = qemu.events();
    loop {
        events.mark_unchanged();
        let migration = qemu.run("query-migrate", json!({})).await?;
        match migration["status"].as_str() {
            Some(status) if status == wanted => return Ok(()),
            Some("failed" | "cancelled") => {
                let reason = migration["error-desc"].as_str();
                bail!("QEMU says: {}", reason.unwrap_or("it was cancelled"))
            }
            // If QEMU has gone, the next command fails.
            _ => drop(events.changed().await),
        }
    }
}
