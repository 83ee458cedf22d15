//! Limiting how many connections may be open, in all and from one host.
//!
//! When there is no room, a new connection evicts the oldest one that is doing nothing for a user who
//! has logged in. Refusing the new one instead would let strangers who hold their connections open
//! shut everybody out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use log::warn;
use tokio_util::sync::CancellationToken;
use virtgpud_base::sync::lock;

use crate::peer::Peer;

/// Hands out one [`Permit`] for each connection, up to its limits.
pub struct Limiter {
    /// The open connections by their serial numbers, and so from the oldest on.
    connections: Mutex<BTreeMap<u64, Connection>>,
    next_serial: AtomicU64,
    max_total: usize,
    max_per_host: usize,
}

struct Connection {
    peer: Peer,
    protector: Protector,
    eviction: CancellationToken,
}

/// One connection's right to stay open. Dropping it makes room for another.
pub struct Permit {
    limiter: Arc<Limiter>,
    serial: u64,
    protector: Protector,
    eviction: CancellationToken,
}

/// Lets the handler of a request keep its connection from being evicted.
#[derive(Clone, Default)]
pub struct Protector {
    running_requests: Arc<AtomicU64>,
}

impl Limiter {
    pub fn new(max_total: usize, max_per_host: usize) -> Arc<Self> {
        Arc::new(Self {
            connections: Mutex::default(),
            next_serial: AtomicU64::new(0),
            max_total,
            max_per_host,
        })
    }

    /// Admits a new connection, and evicts an old one if that is needed. Returns `None` if there is
    /// no room and every connection that could make some is protected.
    ///
    /// Without `has_descriptors`, an old connection is evicted even below the limits, so that the
    /// listener can go on accepting.
    pub fn admit(self: &Arc<Self>, peer: Peer, has_descriptors: bool) -> Option<Permit> {
        let host = peer.host();
        let mut connections = lock(&self.connections);
        let from_host = connections.values().filter(|open| open.peer.host() == host).count();
        // Everyone who comes through a tunnel or a proxy looks like loopback.
        let is_host_full = !host.is_loopback() && from_host >= self.max_per_host;
        let is_full = is_host_full || connections.len() >= self.max_total;
        if is_full || !has_descriptors {
            let has_evicted = evict(&mut connections, is_host_full.then_some(host));
            if is_full && !has_evicted {
                warn!("refused a connection from {peer}: too many are open");
                return None;
            }
        }
        let serial = self.next_serial.fetch_add(1, Relaxed);
        let protector = Protector::default();
        let eviction = CancellationToken::new();
        let connection =
            Connection { peer, protector: protector.clone(), eviction: eviction.clone() };
        connections.insert(serial, connection);
        Some(Permit { limiter: self.clone(), serial, protector, eviction })
    }
}

/// Closes the oldest unprotected connection of `only_host`, or else of the host that has the most
/// connections. Returns whether there was one to close.
fn evict(connections: &mut BTreeMap<u64, Connection>, only_host: Option<IpAddr>) -> bool {
    let mut count_by_host = HashMap::<IpAddr, usize>::new();
    for connection in connections.values() {
        *count_by_host.entry(connection.peer.host()).or_default() += 1;
    }
    // Of several that are equal, `min_by_key` takes the first, which is the oldest.
    let victim = connections
        .iter()
        .filter(|(_, connection)| !connection.protector.is_protecting())
        .filter(|(_, connection)| only_host.is_none_or(|host| host == connection.peer.host()))
        .min_by_key(|(_, connection)| Reverse(count_by_host[&connection.peer.host()]));
    let Some((&serial, victim)) = victim else { return false };
    warn!("closed an old connection from {} to make room: too many are open", victim.peer);
    victim.eviction.cancel();
    connections.remove(&serial);
    true
}

impl Permit {
    pub(crate) fn protector(&self) -> Protector {
        self.protector.clone()
    }

    /// Does `work`, and then gives the permit up. Returns `None` if the connection is evicted first.
    pub async fn hold_during<T>(self, work: impl Future<Output = T>) -> Option<T> {
        self.eviction.run_until_cancelled(work).await
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        lock(&self.limiter.connections).remove(&self.serial);
    }
}

impl Protector {
    /// Does `work` for a user who has logged in, during which the connection cannot be evicted.
    /// `protector` is `None` on a connection that no [`Limiter`] counts.
    pub async fn protect<T>(protector: Option<Self>, work: impl Future<Output = T>) -> T {
        let _request = protector.map(RunningRequest::begin);
        work.await
    }

    fn is_protecting(&self) -> bool {
        self.running_requests.load(Relaxed) > 0
    }
}

/// Protects a connection until it is dropped.
struct RunningRequest(Protector);

impl RunningRequest {
    fn begin(protector: Protector) -> Self {
        protector.running_requests.fetch_add(1, Relaxed);
        Self(protector)
    }
}

impl Drop for RunningRequest {
    fn drop(&mut self) {
        self.0.running_requests.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_host_with_the_most_makes_room_but_not_for_its_users_requests() {
        let limiter = Limiter::new(4, 3);
        let admit = |host| limiter.admit(IpAddr::from([192, 0, 2, host]).into(), true);
        let permits = [1, 2, 2, 2].map(|host| admit(host).unwrap());
        let evicted = || permits.each_ref().map(|permit| permit.eviction.is_cancelled());
        let protect = |permit: &Permit| {
            let work = std::future::pending::<()>();
            let mut request = Box::pin(Protector::protect(Some(permit.protector()), work));
            assert!((&mut request).now_or_never().is_none());
            request
        };
        let _upload = protect(&permits[1]);
        let other = admit(3).unwrap();
        assert_eq!(evicted(), [false, false, true, false]);

        let _requests = [&permits[0], &permits[3], &other].map(protect);
        assert!(admit(4).is_none());
    }
}
