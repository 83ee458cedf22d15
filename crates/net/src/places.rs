//! How many connections may be open, in all and from one host.
//!
//! When there is no room, a newcomer takes the place of the oldest connection that is doing nothing
//! for a user who has logged in. Refusing the newcomer instead would let strangers who hold their
//! connections open shut everybody out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use log::warn;
use tokio_util::sync::CancellationToken;
use virtgpud_base::sync::lock;

use super::Peer;

pub struct Places {
    /// By their numbers, and so from the oldest on.
    connections: Mutex<BTreeMap<u64, Connection>>,
    last_number: AtomicU64,
    total: usize,
    per_host: usize,
}

struct Connection {
    peer: Peer,
    protector: Protector,
    eviction: CancellationToken,
}

/// One connection's place. Dropping it makes room for another.
pub struct Pass {
    places: Arc<Places>,
    number: u64,
    protector: Protector,
    eviction: CancellationToken,
}

/// Lets the handler of a request keep its connection from being closed.
#[derive(Clone, Default)]
pub struct Protector {
    requests: Arc<AtomicU64>,
}

impl Places {
    pub fn new(total: usize, per_host: usize) -> Arc<Self> {
        let (connections, last_number) = Default::default();
        Arc::new(Self { connections, last_number, total, per_host })
    }

    /// `None` if every place is protected. Without `has_descriptors`, another connection is closed
    /// even if there are places left, so that the listener can go on accepting.
    pub fn admit(self: &Arc<Self>, peer: Peer, has_descriptors: bool) -> Option<Pass> {
        let (origin, mut connections) = (peer.origin(), lock(&self.connections));
        let from_there = connections.values().filter(|it| it.peer.origin() == origin).count();
        // Everyone who comes through a tunnel or a proxy looks like loopback.
        let is_greedy = !origin.is_loopback() && from_there >= self.per_host;
        let is_full = is_greedy || connections.len() >= self.total;
        if is_full || !has_descriptors {
            let has_evicted = evict(&mut connections, is_greedy.then_some(origin));
            if is_full && !has_evicted {
                warn!("refused a connection from {peer}: too many are open");
                return None;
            }
        }
        let number = self.last_number.fetch_add(1, Relaxed);
        let (protector, eviction) = (Protector::default(), CancellationToken::new());
        let connection =
            Connection { peer, protector: protector.clone(), eviction: eviction.clone() };
        connections.insert(number, connection);
        Some(Pass { places: self.clone(), number, protector, eviction })
    }
}

/// Closes the oldest unprotected connection of `host`, or else of the host that has the most. Returns
/// whether there was one.
fn evict(connections: &mut BTreeMap<u64, Connection>, host: Option<IpAddr>) -> bool {
    let mut counts = HashMap::<_, usize>::new();
    connections.values().for_each(|it| *counts.entry(it.peer.origin()).or_default() += 1);
    let oldest = connections
        .iter()
        .filter(|(_, it)| it.protector.requests.load(Relaxed) == 0)
        .filter(|(_, it)| host.is_none_or(|host| host == it.peer.origin()))
        .min_by_key(|(_, it)| Reverse(counts[&it.peer.origin()]))
        .map(|(&number, _)| number);
    let Some(evicted) = oldest.and_then(|number| connections.remove(&number)) else { return false };
    warn!("closed an old connection from {} to make room: too many are open", evicted.peer);
    evicted.eviction.cancel();
    true
}

impl Pass {
    pub fn protector(&self) -> Protector {
        self.protector.clone()
    }

    /// Does `work`, and then gives the place up. `None` if a newcomer has taken the place first.
    pub async fn hold_during<T>(self, work: impl Future<Output = T>) -> Option<T> {
        self.eviction.run_until_cancelled(work).await
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        lock(&self.places.connections).remove(&self.number);
    }
}

impl Protector {
    /// Does `work` for a user who has logged in. A connection without a place has no protector.
    pub async fn protect<T>(this: Option<Self>, work: impl Future<Output = T>) -> T {
        struct Request(Protector);
        impl Drop for Request {
            fn drop(&mut self) {
                self.0.requests.fetch_sub(1, Relaxed);
            }
        }
        let _request = this.inspect(|it| _ = it.requests.fetch_add(1, Relaxed)).map(Request);
        work.await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_host_with_the_most_makes_room_but_not_for_its_users_requests() {
        let places = Places::new(4, 3);
        let admit = |host| places.admit(IpAddr::from([192, 0, 2, host]).into(), true);
        let passes = [1, 2, 2, 2].map(|host| admit(host).unwrap());
        let evicted = || passes.each_ref().map(|pass| pass.eviction.is_cancelled());
        let protect = |pass: &Pass| {
            let work = std::future::pending::<()>();
            let mut request = Box::pin(Protector::protect(Some(pass.protector()), work));
            assert!((&mut request).now_or_never().is_none());
            request
        };
        let _upload = protect(&passes[1]);
        let other = admit(3).unwrap();
        assert_eq!(evicted(), [false, false, true, false]);

        let _requests = [&passes[0], &passes[3], &other].map(protect);
        assert!(admit(4).is_none());
    }
}
