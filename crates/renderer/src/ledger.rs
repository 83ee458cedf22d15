//! Which context the renderer's memory belongs to.
//!
//! The device counts resources, but a context can hold far more: shaders, state objects,
//! sub-contexts, and textures that the guest has freed. No library tells how much. So the process
//! measures itself after each request, and charges the change to the context that it was for. What
//! remains after a context's live resources are taken off is its overhead.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use virtgpud_base::sys::{page_bytes, trim_heap};

/// The accounts of the contexts. All amounts are in bytes.
pub struct Ledger {
    /// `/proc/self/statm`, kept open because it is read after nearly every request.
    statm: File,
    /// The process's private memory when the ledger was made.
    at_start: i64,
    /// The process's private memory at the last measurement.
    last: i64,
    /// The overhead of each context that exists.
    overheads: HashMap<u32, i64>,
    resources: HashMap<u32, Resource>,
}

struct Resource {
    /// What the device counts for the resource.
    cost: i64,
    /// How much the process really grew when the resource was made.
    growth: i64,
    /// The first context that the resource was attached to.
    owner: Option<u32>,
}

impl Ledger {
    /// Starts the accounts. What the process holds by now is charged to nobody.
    pub fn new() -> io::Result<Self> {
        let mut ledger = Self {
            statm: File::open("/proc/self/statm")?,
            at_start: 0,
            last: 0,
            overheads: HashMap::new(),
            resources: HashMap::new(),
        };
        ledger.at_start = ledger.measure_change();
        Ok(ledger)
    }

    /// Whether the process has grown by more than `limit` since the start.
    ///
    /// This goes by the last measurement, and so costs nothing unless that was over the limit. Then it
    /// returns free memory to the kernel and measures again.
    pub fn exceeds(&mut self, limit: u64) -> bool {
        if self.growth() <= limit {
            return false;
        }
        self.trim();
        self.growth() > limit
    }

    /// Returns free memory to the kernel, without crediting any context for it.
    pub fn trim(&mut self) {
        trim_heap();
        self.measure_change();
    }

    fn growth(&self) -> u64 {
        (self.last - self.at_start).max(0).cast_unsigned()
    }

    /// The context with the largest overhead, and that overhead.
    pub fn largest(&self) -> Option<(u32, u64)> {
        let (&context, &bytes) = self.overheads.iter().max_by_key(|&(_, bytes)| bytes)?;
        Some((context, bytes.max(0).cast_unsigned()))
    }

    /// Whether `context` has an account: it has been made, and not yet destroyed.
    pub fn has(&self, context: u32) -> bool {
        self.overheads.contains_key(&context)
    }

    /// Charges the change since the last measurement to `context`, which has just been made, or has run.
    pub fn charge(&mut self, context: u32) {
        let change = self.measure_change();
        *self.overheads.entry(context).or_default() += change;
    }

    /// Closes the account of a context that has just been destroyed.
    pub fn forget(&mut self, context: u32) {
        self.measure_change();
        self.overheads.remove(&context);
    }

    /// Notes a resource that has just been made, for which the device counts `cost`.
    pub fn created(&mut self, resource: u32, cost: u64) {
        let entry =
            Resource { cost: cost.cast_signed(), growth: self.measure_change(), owner: None };
        self.resources.insert(resource, entry);
    }

    /// Makes `context` the owner of a resource that has none. The owner is charged what the resource
    /// took beyond its cost.
    pub fn attached(&mut self, context: u32, resource: u32) {
        if let Some(entry) = self.resources.get_mut(&resource)
            && entry.owner.is_none()
        {
            entry.owner = Some(context);
            self.overheads.entry(context).and_modify(|bytes| *bytes += entry.growth - entry.cost);
        }
    }

    /// Notes a resource that has just been destroyed. The device counts it no more, so whatever of it
    /// was not freed is now its owner's overhead.
    pub fn destroyed(&mut self, resource: u32) {
        let change = self.measure_change();
        if let Some(Resource { cost, owner: Some(context), .. }) = self.resources.remove(&resource)
        {
            self.overheads.entry(context).and_modify(|bytes| *bytes += change + cost);
        }
    }

    /// Measures the process, and returns how much it has grown since the last measurement.
    fn measure_change(&mut self) -> i64 {
        let Some(now) = self.private_bytes() else { return 0 };
        now - std::mem::replace(&mut self.last, now)
    }

    /// The process's resident memory, without what is shared, as guest memory and libraries are.
    fn private_bytes(&self) -> Option<i64> {
        let mut line = [0; 128];
        let length = self.statm.read_at(&mut line, 0).ok()?;
        // The line begins with the total, the resident and the shared pages.
        let mut fields = str::from_utf8(&line[..length]).ok()?.split(' ').skip(1);
        let resident: i64 = fields.next()?.parse().ok()?;
        let shared: i64 = fields.next()?.parse().ok()?;
        Some((resident - shared) * page_bytes().cast_signed())
    }
}
