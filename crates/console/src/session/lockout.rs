//! Locking out hosts that keep guessing at the VNC password.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use virtgpud_base::sync::lock;
use virtgpud_net::Peer;
use virtgpud_net::limits::{FREE_LOGIN_FAILURES, LOGIN_MEMORY, MAX_SUSPECTS};

use crate::limits::LOGIN_LOCKOUT;

/// Once the table of failures is full, all further hosts share the record under this address.
const OVERFLOW_HOST: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// Why a viewer is not let in. The viewer is sent the text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("authentication failed")]
    WrongPassword,
    #[error("too many failed logins; try again in {} s", .0.as_secs() + 1)]
    LockedOut(Duration),
    #[error("there are too many viewers")]
    TooManyViewers,
}

/// The recent failed logins of each host.
#[derive(Default)]
pub struct Lockouts {
    failures: Mutex<HashMap<IpAddr, Failures>>,
}

#[derive(Clone, Copy)]
struct Failures {
    count: u32,
    last: Instant,
}

impl Failures {
    /// When the lockout for these failures ends. `None` if they are too few for one.
    fn lockout_end(self) -> Option<Instant> {
        let excess = self.count.checked_sub(FREE_LOGIN_FAILURES)?;
        let doubled = LOGIN_LOCKOUT.start().saturating_mul(1 << excess.min(16));
        Some(self.last + doubled.min(*LOGIN_LOCKOUT.end()))
    }
}

impl Lockouts {
    /// Decides on a login, and counts it if it fails. During a lockout even the right password
    /// fails, since guessing could otherwise go on.
    pub fn check(&self, peer: Peer, is_right: bool) -> Result<(), LoginError> {
        self.check_at(peer.host(), is_right, Instant::now())
    }

    fn check_at(&self, host: IpAddr, is_right: bool, now: Instant) -> Result<(), LoginError> {
        let mut failures = lock(&self.failures);
        failures.retain(|_, record| now.duration_since(record.last) < LOGIN_MEMORY);
        let has_room = failures.len() < MAX_SUSPECTS || failures.contains_key(&host);
        let host = if has_room { host } else { OVERFLOW_HOST };
        let record = failures.get(&host).copied().unwrap_or(Failures { count: 0, last: now });
        if let Some(end) = record.lockout_end()
            && now < end
        {
            return Err(LoginError::LockedOut(end - now));
        }
        if is_right {
            return Ok(());
        }
        failures.insert(host, Failures { count: record.count.saturating_add(1), last: now });
        Err(LoginError::WrongPassword)
    }
}

#[cfg(test)]
mod tests {
    use super::LoginError::{LockedOut, WrongPassword};
    use super::*;

    #[test]
    fn lockouts_double_spare_others_and_end() {
        let lockouts = Lockouts::default();
        let start = Instant::now();
        let (guesser, other) = (IpAddr::from([192, 0, 2, 1]), IpAddr::from([192, 0, 2, 2]));
        let first = *LOGIN_LOCKOUT.start();
        for _ in 0..FREE_LOGIN_FAILURES {
            assert_eq!(lockouts.check_at(guesser, false, start), Err(WrongPassword));
        }
        assert_eq!(lockouts.check_at(guesser, true, start), Err(LockedOut(first)));
        assert_eq!(lockouts.check_at(other, true, start), Ok(()));
        assert_eq!(lockouts.check_at(guesser, false, start + first), Err(WrongPassword));
        assert_eq!(lockouts.check_at(guesser, true, start + first), Err(LockedOut(first * 2)));
        assert_eq!(lockouts.check_at(guesser, true, start + first * 3), Ok(()));
    }
}
