//! Saving and restoring a [bare template](crate::template::TemplateKind::Bare). It has none of our devices, so the
//! launcher does that through its own monitor, without the backend.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use virtgpud_saved::{Error, Machine, PIECE_BYTES, Ram, Reader, Record, SavedVm, Writer};

use crate::limits::MAX_BARE_STATE_BYTES;
use crate::monitor::Monitor;

/// The socket for QEMU's migration stream, in the private folder.
const SOCKET: &str = "migration";

/// Writes the guest to `file`. It does not run afterwards.
pub async fn save(folder: &Path, ram: &Ram, file: &File) -> Result<()> {
    let (mut qemu, uri) = prepare(folder).await?;
    let listener = UnixListener::bind(folder.join(SOCKET))?;
    qemu.run("migrate-set-parameters", json!({ "max-bandwidth": 1u64 << 50 })).await?;
    qemu.run("stop", json!({})).await?;
    qemu.run("migrate", json!({ "uri": uri })).await?;
    let mut state = Vec::new();
    listener.accept().await?.0.take(MAX_BARE_STATE_BYTES).read_to_end(&mut state).await?;
    let status = loop {
        let status = qemu.run("query-migrate", json!({})).await?["status"].take();
        if status != "active" && status != "device" {
            break status;
        }
    };
    ensure!(status == "completed", "QEMU has not saved the guest");

    let mut out = Writer::new(tokio::fs::File::from_std(file.try_clone()?));
    let machine =
        Machine { memory_bytes: ram.bytes(), has_memory_records: true, ..Machine::default() };
    out.write(&Record::Machine(machine)).await?;
    ram.write_to(async |record| out.write(&record).await).await?;
    for piece in state.chunks(PIECE_BYTES) {
        out.write(&Record::Vmm(piece)).await?;
    }
    Ok(out.write(&Record::End).await?)
}

/// Gives the guest to a QEMU that waits for one, plugs the `devices` in, and lets it run. Its memory must
/// have been preloaded.
pub async fn restore(folder: &Path, saved: SavedVm, devices: Vec<Value>) -> Result<()> {
    let (mut qemu, uri) = prepare(folder).await?;
    qemu.run("migrate-incoming", json!({ "uri": uri })).await?;
    let stream = UnixStream::connect(folder.join(SOCKET)).await?;
    let (records, far_end) = tokio::io::duplex(PIECE_BYTES);
    let (sent, loaded) = tokio::join!(saved.send(records), load(Reader::new(far_end), stream));
    sent?;
    loaded?;
    while qemu.run("query-status", json!({})).await?["status"] == "inmigrate" {}
    for device in devices {
        qemu.run("device_add", device).await?;
    }
    qemu.run("cont", json!({})).await.map(drop)
}

/// Passes QEMU's stream on, and returns when QEMU has read it.
async fn load(mut records: Reader<tokio::io::DuplexStream>, mut qemu: UnixStream) -> Result<()> {
    records.read_machine().await?;
    loop {
        match records.read().await? {
            Record::Vmm(piece) => qemu.write_all(piece).await?,
            Record::End => break,
            _ => bail!(Error::Damaged),
        }
    }
    qemu.shutdown().await?;
    // QEMU may close the socket before it has read the stream's last part, which only describes the rest.
    let _ = qemu.read_u8().await;
    Ok(())
}

/// Has QEMU leave the guest's memory out of its stream. Returns its monitor, and the address for that stream.
async fn prepare(folder: &Path) -> Result<(Monitor, String)> {
    let mut qemu = Monitor::connect(folder).await.context("QEMU has gone")?;
    let capabilities = json!([{ "capability": "x-ignore-shared", "state": true }]);
    qemu.run("migrate-set-capabilities", json!({ "capabilities": capabilities })).await?;
    Ok((qemu, format!("unix:{}", folder.join(SOCKET).display())))
}
