//! One WebSocket between a page and a machine: counted, on record, and ended with its visitor's right.

use std::sync::{Arc, Mutex, Weak};

use log::debug;
use virtgpud_base::sync::lock;
use virtgpud_control::{ApiError, ErrorCode};

use crate::access::Visit;
use crate::limits::{MAX_SOCKETS_PER_VISITOR, MAX_WATCHERS};
use crate::store::Right;

/// Those that are open.
#[derive(Default)]
pub struct Channels(Mutex<Vec<Weak<Channel>>>);

impl Channels {
    pub fn count(&self, is_counted: impl Fn(&Channel) -> bool) -> usize {
        lock(&self.0).iter().filter_map(Weak::upgrade).filter(|it| is_counted(it)).count()
    }
}

pub struct Channel {
    pub visit: Visit,
    kind: &'static str,
}

impl Channel {
    pub fn new(visit: Visit, kind: &'static str) -> Result<Arc<Self>, ApiError> {
        let (gateway, name) = (visit.gateway.clone(), &visit.visitor.name);
        let watches = |it: &Self| {
            (it.kind, it.visit.right, &it.visit.machine) == (kind, Right::Watch, &visit.machine)
        };
        let refuse = |reason| Err(ApiError::new(ErrorCode::TooManyConsoles, reason));
        if gateway.channels.count(|it| it.visit.visitor.name == *name) >= MAX_SOCKETS_PER_VISITOR {
            return refuse("you have too many consoles open");
        } else if visit.right == Right::Watch && gateway.channels.count(watches) >= MAX_WATCHERS {
            return refuse("too many are watching this machine");
        }
        gateway.charge(name)?;
        let (channel, mut open) = (Arc::new(Self { visit, kind }), lock(&gateway.channels.0));
        open.retain(|it| it.strong_count() > 0);
        open.push(Arc::downgrade(&channel));
        Ok(channel)
    }

    pub async fn run(self: Arc<Self>, work: impl Future<Output = anyhow::Result<()>>) {
        let Self { visit, kind } = &*self;
        if let Err(cause) = visit.gateway.records.audit.write(visit.entry("open").about(kind)) {
            return drop(super::internal(cause));
        }
        let outcome = visit.while_allowed(work).await;
        if let Some(Err(cause)) = &outcome {
            debug!("the {kind} of {} at {} ended: {cause:#}", visit.visitor.name, visit.machine);
        }
        visit
            .gateway
            .records
            .audit
            .note(visit.entry(if outcome.is_some() { "close" } else { "cut-off" }).about(kind));
    }
}
