//! How many connections may be open, in all and from one host.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use log::warn;

use super::Peer;
use crate::sync::lock;

pub struct Places {
    taken: Mutex<HashMap<IpAddr, usize>>,
    total: usize,
    per_host: usize,
}

/// One connection's place. Dropping it makes room for another.
pub struct Pass {
    places: Arc<Places>,
    origin: IpAddr,
}

impl Places {
    pub fn new(total: usize, per_host: usize) -> Arc<Self> {
        Arc::new(Self { taken: Mutex::default(), total, per_host })
    }

    pub fn admit(self: &Arc<Self>, peer: Peer) -> Option<Pass> {
        let (origin, mut taken) = (peer.origin(), lock(&self.taken));
        // Everyone who comes through a tunnel or a proxy looks like loopback.
        let is_greedy = !origin.is_loopback() && taken.get(&origin) >= Some(&self.per_host);
        if is_greedy || taken.values().sum::<usize>() >= self.total {
            warn!("refused a connection from {peer}: too many are open");
            return None;
        }
        *taken.entry(origin).or_default() += 1;
        Some(Pass { places: self.clone(), origin })
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut taken = lock(&self.places.taken);
        taken.entry(self.origin).and_modify(|count| *count -= 1);
        taken.retain(|_, count| *count > 0);
    }
}
