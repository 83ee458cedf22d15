//! The renderer's memory, as the kernel counts it in `/proc`.
//!
//! The procfs crate does not fit here. It fails on a process whose name is not UTF-8, and a renderer
//! chooses its own name, so it could hide from its limit. It also parses every field of `status`,
//! where we need three, up to every 4 ms.

use std::cell::Cell;
use std::fs;

use crate::child::Child;

/// The fields of `status` that count for the renderer. Its shared memory is the guest's own RAM.
const RENDERER_FIELDS: &[&str] = &["RssAnon", "VmSwap"];
/// The fields that count for a Vulkan context, whose shared memory is its host blobs.
const CONTEXT_FIELDS: &[&str] = &["RssAnon", "RssShmem", "VmSwap"];

/// Measures the memory that the current renderer has gained since it started, and that of Vulkan's contexts.
#[derive(Default)]
pub struct MemoryMeter {
    /// The renderer, with what it held when it had started.
    baseline: Cell<Option<ProcessMemory>>,
    /// The process id of the Vulkan renderer.
    vulkan: Cell<Option<u32>>,
}

/// The memory that one process holds.
#[derive(Clone, Copy)]
pub struct ProcessMemory {
    pub pid: u32,
    pub bytes: u64,
}

/// The memory that a renderer holds.
pub struct Usage {
    /// What the renderer's own process has gained since it started.
    pub own_bytes: u64,
    /// The process of each Vulkan context.
    pub contexts: Vec<ProcessMemory>,
}

impl MemoryMeter {
    /// What a renderer that has just started holds.
    pub fn baseline(renderer: &Child) -> ProcessMemory {
        measure(renderer.pid(), RENDERER_FIELDS)
    }

    /// Counts what a renderer has gained since its [`Self::baseline`]. `None` stops the counting.
    pub fn follow(&self, baseline: Option<ProcessMemory>) {
        self.baseline.set(baseline);
    }

    pub fn follow_vulkan(&self, renderer: Option<u32>) {
        self.vulkan.set(renderer);
    }

    pub fn read(&self) -> Usage {
        // The Vulkan renderer starts a render server, which starts the contexts.
        let contexts = self.vulkan.get().into_iter().flat_map(children).flat_map(children);
        let gain = |baseline: ProcessMemory| {
            measure(baseline.pid, RENDERER_FIELDS).bytes.saturating_sub(baseline.bytes)
        };
        Usage {
            contexts: contexts.map(|pid| measure(pid, CONTEXT_FIELDS)).collect(),
            own_bytes: self.baseline.get().map_or(0, gain),
        }
    }
}

impl Usage {
    /// The bytes of all Vulkan contexts together.
    pub fn context_bytes(&self) -> u64 {
        self.contexts.iter().map(|context| context.bytes).sum()
    }

    pub fn total_bytes(&self) -> u64 {
        self.own_bytes + self.context_bytes()
    }
}

/// A process that has gone holds nothing.
fn measure(pid: u32, fields: &[&str]) -> ProcessMemory {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    ProcessMemory { pid, bytes: sum_fields(&status, fields) }
}

/// Adds up some fields of a `status` file, in bytes.
fn sum_fields(status: &[u8], fields: &[&str]) -> u64 {
    let mut kibibytes = 0;
    for line in String::from_utf8_lossy(status).lines() {
        if let Some((name, value)) = line.split_once(':')
            && fields.contains(&name)
        {
            kibibytes += value.trim_end_matches("kB").trim().parse().unwrap_or(0);
        }
    }
    kibibytes * 1024
}

/// The processes that the main thread of a process has started.
fn children(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_hide_its_memory_behind_its_name() {
        let status = b"Name:\t\xff\xfe\nRssAnon:\t   3 kB\nRssShmem:\t 40 kB\nVmSwap:\t 500 kB\n";
        assert_eq!(sum_fields(status, RENDERER_FIELDS), 503 << 10);
        assert_eq!(sum_fields(status, CONTEXT_FIELDS), 543 << 10);
    }
}
