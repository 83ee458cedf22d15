//! Changing the stored state together with the audit log, for the gateway and for its commands.

use std::path::Path;

use anyhow::Result;

use super::audit::{Audit, Entry};
use super::store::{State, Store};

/// A gateway's state file and its audit log.
pub struct Records {
    pub store: Store,
    pub(crate) audit: Audit,
}

/// The lines that one change puts in the audit log.
#[derive(Default)]
pub(crate) struct Journal {
    grants: Vec<Entry>,
    withdrawals: Vec<Entry>,
}

impl Journal {
    /// The change gives access, so it is stored only if this line is.
    pub fn grant(&mut self, entry: Entry) {
        self.grants.push(entry);
    }

    /// The change takes access away, which a full disk must not prevent.
    pub fn withdraw(&mut self, entry: Entry) {
        self.withdrawals.push(entry);
    }
}

impl Records {
    /// Reads the state in a gateway's folder, which must exist.
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self { store: Store::open(folder)?, audit: Audit::new(folder) })
    }

    /// Stores what `edit` makes of the state, and logs the lines that it puts in the journal. Nothing
    /// is stored or logged if `edit` fails. It waits for the disk.
    pub(crate) fn change<T>(
        &self,
        edit: impl FnOnce(&mut State, &mut Journal) -> Result<T>,
    ) -> Result<T> {
        let edit = |state: &mut State| {
            let mut journal = Journal::default();
            edit(state, &mut journal).map(|outcome| (outcome, journal))
        };
        let record_grants = |(_, journal): &(T, Journal)| {
            journal.grants.iter().try_for_each(|entry| self.audit.write(entry.clone()))
        };
        let (outcome, journal) = self.store.change(edit, record_grants)?;
        for entry in journal.withdrawals {
            self.audit.write_or_log(entry);
        }
        Ok(outcome)
    }
}
