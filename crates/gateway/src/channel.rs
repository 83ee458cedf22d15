//! One WebSocket between a page and a machine: counted, on record, and ended with its visitor's right.

use std::sync::{Arc, Mutex, Weak};

use log::{debug, error};
use virtgpud_base::sync::lock;

use crate::access::Visit;
use crate::limits::{MAX_SOCKETS_PER_VISITOR, MAX_WATCHERS};
use crate::store::Right;

/// The channels that are open.
#[derive(Default)]
pub struct Channels(Mutex<Vec<Weak<Channel>>>);

/// Why a visitor may not open one more channel.
#[derive(Debug, thiserror::Error)]
pub enum ChannelLimit {
    #[error("you have too many consoles open")]
    PerVisitor,
    #[error("too many are watching this machine")]
    Watchers,
}

impl Channels {
    /// How many channels are open.
    pub fn total(&self) -> usize {
        self.count(|_| true)
    }

    /// Fails if one more channel of that kind would be too many, for the visitor or for the machine.
    pub fn check_room(&self, visit: &Visit, kind: &str) -> Result<(), ChannelLimit> {
        let is_same_visitor = |open: &Channel| open.visit.visitor.name == visit.visitor.name;
        if self.count(is_same_visitor) >= MAX_SOCKETS_PER_VISITOR {
            return Err(ChannelLimit::PerVisitor);
        }
        let is_other_watcher = |open: &Channel| {
            open.kind == kind
                && open.visit.right == Right::Watch
                && open.visit.machine == visit.machine
        };
        if visit.right == Right::Watch && self.count(is_other_watcher) >= MAX_WATCHERS {
            return Err(ChannelLimit::Watchers);
        }
        Ok(())
    }

    /// Makes a channel, which counts until it is dropped. Call [`Self::check_room`] first.
    pub fn open(&self, visit: Visit, kind: &'static str) -> Arc<Channel> {
        let channel = Arc::new(Channel { visit, kind });
        let mut channels = lock(&self.0);
        channels.retain(|channel| channel.strong_count() > 0);
        channels.push(Arc::downgrade(&channel));
        channel
    }

    fn count(&self, is_counted: impl Fn(&Channel) -> bool) -> usize {
        lock(&self.0).iter().filter_map(Weak::upgrade).filter(|open| is_counted(open)).count()
    }
}

/// One WebSocket of a visit.
pub struct Channel {
    pub visit: Visit,
    /// What the audit log calls the WebSocket.
    kind: &'static str,
}

impl Channel {
    /// Does `work` for as long as the visitor keeps their right, and logs its start and its end. If
    /// the start cannot be logged, it does nothing.
    pub async fn run(self: Arc<Self>, work: impl Future<Output = anyhow::Result<()>>) {
        let Self { visit, kind } = &*self;
        let audit = &visit.gateway.records.audit;
        if let Err(cause) = audit.write(visit.entry("open").about(kind)) {
            error!("{cause:#}");
            return;
        }
        let outcome = visit.while_allowed(work).await;
        if let Some(Err(cause)) = &outcome {
            debug!("the {kind} of {} at {} ended: {cause:#}", visit.visitor.name, visit.machine);
        }
        let event = if outcome.is_some() { "close" } else { "cut-off" };
        audit.write_or_log(visit.entry(event).about(kind));
    }
}
