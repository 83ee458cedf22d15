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

pub struct Ledger {
    statm: File,
    /// The process's private memory at its start, and at the last look.
    first: i64,
    last: i64,
    overheads: HashMap<u32, i64>,
    resources: HashMap<u32, Resource>,
}

struct Resource {
    cost: i64,
    /// What making it really took.
    growth: i64,
    /// The first context that it was attached to.
    owner: Option<u32>,
}

impl Ledger {
    pub fn new() -> io::Result<Self> {
        let statm = File::open("/proc/self/statm")?;
        let (overheads, resources) = Default::default();
        let mut ledger = Self { statm, first: 0, last: 0, overheads, resources };
        ledger.first = ledger.change();
        Ok(ledger)
    }

    /// Since the start, as of the last look.
    pub fn growth(&self) -> u64 {
        (self.last - self.first).max(0).cast_unsigned()
    }

    /// The same, once all that is free has gone back to the kernel.
    pub fn trimmed_growth(&mut self) -> u64 {
        virtgpud_base::sys::trim_heap();
        self.change();
        self.growth()
    }

    /// The context with the largest overhead, and its bytes.
    pub fn largest(&self) -> Option<(u32, u64)> {
        let (&context, &bytes) = self.overheads.iter().max_by_key(|&(_, bytes)| bytes)?;
        Some((context, bytes.max(0).cast_unsigned()))
    }

    pub fn has(&self, context: u32) -> bool {
        self.overheads.contains_key(&context)
    }

    /// The context has been made, or has run.
    pub fn charge(&mut self, context: u32) {
        let change = self.change();
        *self.overheads.entry(context).or_default() += change;
    }

    pub fn forget(&mut self, context: u32) {
        self.change();
        self.overheads.remove(&context);
    }

    pub fn created(&mut self, resource: u32, cost: u64) {
        let entry = Resource { cost: cost.cast_signed(), growth: self.change(), owner: None };
        self.resources.insert(resource, entry);
    }

    pub fn attached(&mut self, context: u32, resource: u32) {
        if let Some(entry) = self.resources.get_mut(&resource).filter(|it| it.owner.is_none()) {
            entry.owner = Some(context);
            self.overheads.entry(context).and_modify(|bytes| *bytes += entry.growth - entry.cost);
        }
    }

    pub fn destroyed(&mut self, resource: u32) {
        let change = self.change();
        if let Some(Resource { cost, owner: Some(context), .. }) = self.resources.remove(&resource)
        {
            self.overheads.entry(context).and_modify(|bytes| *bytes += change + cost);
        }
    }

    /// Since the last call. Guest memory and libraries are shared, and do not count.
    fn change(&mut self) -> i64 {
        let mut line = [0; 128];
        let length = self.statm.read_at(&mut line, 0).unwrap_or(0);
        let fields = str::from_utf8(&line[..length]).unwrap_or_default().split(' ');
        let mut pages = fields.skip(1).map_while(|field| field.parse::<i64>().ok());
        let (Some(resident), Some(shared)) = (pages.next(), pages.next()) else { return 0 };
        let now = (resident - shared) * virtgpud_base::sys::page_bytes();
        now - std::mem::replace(&mut self.last, now)
    }
}
