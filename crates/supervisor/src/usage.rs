//! The renderer's memory, as the kernel counts it in `/proc`.

use std::cell::Cell;
use std::fs;

/// A renderer's process id, and what it held when it had started.
#[derive(Default)]
pub struct Meter(Cell<Option<(u32, u64)>>);

/// In bytes.
#[derive(Default)]
pub struct Usage {
    pub own: u64,
    /// The process of each Vulkan context.
    pub contexts: Vec<(u32, u64)>,
}

impl Meter {
    /// Counts what that renderer gains from now on. `None` stops the counting.
    pub fn follow(&self, renderer: Option<u32>) {
        self.0.set(renderer.map(|pid| (pid, private_bytes(pid))));
    }

    pub fn read(&self) -> Usage {
        let Some((renderer, at_start)) = self.0.get() else { return Usage::default() };
        // A context's shared memory is its host blobs. The renderer's is the guest's own RAM.
        let measure = |pid| (pid, bytes(pid, &["RssAnon", "RssShmem", "VmSwap"]));
        let contexts = children(renderer).into_iter().flat_map(children).map(measure).collect();
        Usage { own: private_bytes(renderer).saturating_sub(at_start), contexts }
    }
}

impl Usage {
    pub fn total(&self) -> u64 {
        self.own + self.contexts.iter().map(|(_, bytes)| bytes).sum::<u64>()
    }
}

fn private_bytes(pid: u32) -> u64 {
    bytes(pid, &["RssAnon", "VmSwap"])
}

fn bytes(pid: u32, fields: &[&str]) -> u64 {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let kibibytes = |line: &str| {
        let (_, value) = line.split_once(':').filter(|(name, _)| fields.contains(name))?;
        value.trim_end_matches("kB").trim().parse::<u64>().ok()
    };
    String::from_utf8_lossy(&status).lines().filter_map(kibibytes).sum::<u64>() << 10
}

/// Those of its main thread.
fn children(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}
