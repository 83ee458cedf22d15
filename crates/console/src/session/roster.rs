//! The list of connected viewers, for `status` and for the cap on their number.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use virtgpud_base::sync::lock;
use virtgpud_control::ViewerStatus;
use virtgpud_net::Peer;
use virtgpud_viewer::limits::MAX_VIEWERS;

/// The viewers that are connected, by their ids.
#[derive(Default)]
pub struct Roster {
    viewers: Mutex<BTreeMap<u64, ViewerStatus>>,
    last_id: AtomicU64,
}

/// One viewer's entry in the roster. Dropping it removes the viewer.
pub struct Entry {
    roster: Arc<Roster>,
    id: u64,
}

impl Roster {
    /// The status of each viewer, oldest first.
    pub fn list(&self) -> Vec<ViewerStatus> {
        lock(&self.viewers).values().cloned().collect()
    }

    /// Adds a viewer of `head` under a new id, unless the roster is full.
    pub fn enter(self: &Arc<Self>, peer: Peer, head: usize) -> Option<Entry> {
        let mut viewers = lock(&self.viewers);
        if viewers.len() >= MAX_VIEWERS {
            return None;
        }
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        viewers.insert(id, ViewerStatus { id, head, peer: peer.to_string(), ..Default::default() });
        Some(Entry { roster: self.clone(), id })
    }
}

impl Entry {
    /// The viewer's id, which no other viewer of this console has had.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether the roster has no other viewer.
    pub fn is_alone(&self) -> bool {
        lock(&self.roster.viewers).len() == 1
    }

    /// Changes this viewer's status.
    pub fn update(&self, change: impl FnOnce(&mut ViewerStatus)) {
        lock(&self.roster.viewers).entry(self.id).and_modify(change);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        lock(&self.roster.viewers).remove(&self.id);
    }
}
