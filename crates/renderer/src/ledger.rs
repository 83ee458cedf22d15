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

use crate::limits::CROWD_FACTOR;

/// The accounts of the contexts. All amounts are in bytes.
pub struct Ledger {
    /// `/proc/self/statm`, kept open because it is read after nearly every request.
    statm: File,
    /// The process's private memory when the ledger was made.
    at_start: i64,
    /// The process's private memory at the last measurement.
    last: i64,
    /// Memory is short once the process has grown by more than this.
    short_at: u64,
    /// The account of each context that exists, the oldest first.
    accounts: Vec<Account>,
    resources: HashMap<u32, Resource>,
}

struct Account {
    context: u32,
    overhead: i64,
    /// How much of the overhead has come since memory is short.
    recent_growth: i64,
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
    pub fn new(short_at: u64) -> io::Result<Self> {
        let mut ledger = Self {
            statm: File::open("/proc/self/statm")?,
            at_start: 0,
            last: 0,
            short_at,
            accounts: Vec::new(),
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

    /// The context that has more overhead than all others together, if there is one.
    pub fn hoarder(&self) -> Option<u32> {
        let total: i64 = self.accounts.iter().map(|account| account.overhead.max(0)).sum();
        let hoarder = self.accounts.iter().find(|account| account.overhead > total / 2)?;
        Some(hoarder.context)
    }

    /// The context that has grown most since memory is short. Where many have each grown a little, it is
    /// the youngest of those, since the desktop's own programs are the oldest.
    pub fn grower(&self) -> Option<u32> {
        let growers = || self.accounts.iter().filter(|account| account.recent_growth > 0);
        let total: i64 = growers().map(|account| account.recent_growth).sum();
        let fastest = growers().max_by_key(|account| account.recent_growth);
        let stands_out = fastest.filter(|account| account.recent_growth * CROWD_FACTOR >= total);
        Some(stands_out.or(growers().next_back()).or(self.accounts.last())?.context)
    }

    fn account(&self, context: u32) -> Option<&Account> {
        self.accounts.iter().find(|account| account.context == context)
    }

    pub fn overhead(&self, context: u32) -> i64 {
        self.account(context).map_or(0, |account| account.overhead.max(0))
    }

    /// Whether `context` has an account: it has been made, and not yet destroyed.
    pub fn has(&self, context: u32) -> bool {
        self.account(context).is_some()
    }

    /// Opens the account of a context that has just been made.
    pub fn open(&mut self, context: u32) {
        self.accounts.push(Account { context, overhead: 0, recent_growth: 0 });
        self.charge(context);
    }

    /// Charges the change since the last measurement to `context`, which has just run.
    pub fn charge(&mut self, context: u32) {
        let change = self.measure_change();
        self.add(context, change);
    }

    fn add(&mut self, context: u32, change: i64) {
        let is_short = self.growth() > self.short_at;
        if let Some(account) = self.accounts.iter_mut().find(|account| account.context == context) {
            account.overhead += change;
            account.recent_growth = if is_short { account.recent_growth + change } else { 0 };
        }
    }

    /// Closes the account of a context that has just been destroyed.
    pub fn forget(&mut self, context: u32) {
        self.measure_change();
        self.accounts.retain(|account| account.context != context);
    }

    /// Notes a resource that has just been made, for which the device counts `cost`.
    pub fn created(&mut self, resource: u32, cost: u64) {
        let entry =
            Resource { cost: cost.cast_signed(), growth: self.measure_change(), owner: None };
        self.resources.insert(resource, entry);
    }

    /// Notes that a resource without an owner has just got its contents.
    pub fn filled(&mut self, resource: u32) {
        let change = self.measure_change();
        self.resources.entry(resource).and_modify(|entry| entry.growth += change);
    }

    /// Makes `context` the owner of a resource that has none. The owner is charged what the resource
    /// took beyond its cost.
    pub fn attached(&mut self, context: u32, resource: u32) {
        if let Some(entry) = self.resources.get_mut(&resource)
            && entry.owner.is_none()
        {
            entry.owner = Some(context);
            let overhead = entry.growth - entry.cost;
            self.add(context, overhead);
        }
    }

    /// Notes a resource that has just been destroyed. The device counts it no more, so whatever of it
    /// was not freed is now its owner's overhead.
    pub fn destroyed(&mut self, resource: u32) {
        let change = self.measure_change();
        if let Some(Resource { cost, owner: Some(context), .. }) = self.resources.remove(&resource)
        {
            self.add(context, change + cost);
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Contexts from 1 up, each with an overhead and a recent growth.
    fn ledger(accounts: &[(i64, i64)]) -> Ledger {
        let account =
            |(context, &(overhead, recent_growth))| Account { context, overhead, recent_growth };
        Ledger { accounts: (1..).zip(accounts).map(account).collect(), ..Ledger::new(0).unwrap() }
    }

    #[test]
    fn the_largest_context_is_blamed_only_if_it_outweighs_all_others_or_has_grown() {
        assert_eq!(ledger(&[(10, 0), (70, 0), (50, 9)]).hoarder(), Some(2));
        let one_grows = ledger(&[(60, 1), (30, 20), (30, 2), (30, 0)]);
        assert_eq!((one_grows.hoarder(), one_grows.grower()), (None, Some(2)));
        let crowd = [&[(60, 3)][..], &[(5, 1); 20], &[(5, 0)]].concat();
        assert_eq!(ledger(&crowd).grower(), Some(21));
        assert_eq!(ledger(&[(60, 0), (60, 0)]).grower(), Some(2));
    }
}
