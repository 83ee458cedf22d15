//! Finding the file that holds the guest's memory, so that QEMU's stream can leave that memory out.

use anyhow::{Result, bail};
use serde_json::json;
use virtgpud_ipc::saving::{Answer, RAM_ID, Request};
use virtgpud_saved::Ram;

use super::Vm;

impl Vm<'_> {
    /// Whether `x-ignore-shared` leaves out the memory that our launcher has made, and no other. It applies to
    /// every shared memory backend that is a file.
    pub async fn can_leave_ram_out(self) -> Result<bool> {
        let backends = self.qemu.run("query-memdev", json!({})).await?;
        let mut left_out = Vec::new();
        for backend in backends.as_array().into_iter().flatten() {
            let id = backend["id"].as_str().unwrap_or_default();
            let class = self.qemu.property(&format!("/objects/{id}"), "type").await?;
            if backend["share"] == true && class.as_deref() == Some("memory-backend-file") {
                left_out.push(id);
            }
        }
        Ok(left_out == [RAM_ID])
    }

    /// Fails unless the file has the `bytes` of all of the guest's memory.
    pub async fn ram(self, bytes: u64) -> Result<Ram> {
        if let Answer::RamFile(file) = self.device.call(Request::RamFile).await? {
            let ram = Ram::new(file.0.into())?;
            if ram.bytes() == bytes {
                return Ok(ram);
            }
        }
        bail!("the guest's memory is not in one file; give QEMU the memory that the VM had")
    }
}
