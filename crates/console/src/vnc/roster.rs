//! Who is watching, for `status` and for the cap on viewers.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use virtgpud_base::sync::lock;
use virtgpud_control::ViewerStatus;
use virtgpud_net::Peer;
use virtgpud_viewer::limits::MAX_VIEWERS;

#[derive(Default)]
pub struct Roster {
    viewers: Mutex<BTreeMap<u64, ViewerStatus>>,
    last_id: AtomicU64,
}

/// A viewer's place on the roster, until it is dropped.
pub struct Entry {
    roster: Arc<Roster>,
    id: u64,
}

impl Roster {
    pub fn len(&self) -> usize {
        lock(&self.viewers).len()
    }

    pub fn list(&self) -> Vec<ViewerStatus> {
        lock(&self.viewers).values().cloned().collect()
    }

    pub(super) fn enter(self: &Arc<Self>, peer: Peer) -> Option<Entry> {
        let mut viewers = lock(&self.viewers);
        (viewers.len() < MAX_VIEWERS).then(|| {
            let id = self.last_id.fetch_add(1, Relaxed) + 1;
            viewers
                .insert(id, ViewerStatus { id, peer: peer.to_string(), ..ViewerStatus::default() });
            Entry { roster: self.clone(), id }
        })
    }
}

impl Entry {
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn update(&self, change: impl FnOnce(&mut ViewerStatus)) {
        lock(&self.roster.viewers).entry(self.id).and_modify(change);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        lock(&self.roster.viewers).remove(&self.id);
    }
}
