//! How many guesses at the VNC password a host gets.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use virtgpud_base::sync::lock;
use virtgpud_net::Peer;
use virtgpud_net::limits::{FREE_LOGIN_FAILURES, LOGIN_MEMORY, MAX_SUSPECTS};

use crate::limits::LOGIN_LOCKOUT;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("authentication failed")]
    Wrong,
    #[error("too many failed logins; try again in {} s", .0.as_secs() + 1)]
    LockedOut(Duration),
}

#[derive(Default)]
pub struct Gate {
    /// How often each origin has failed, and when it last did.
    failures: Mutex<HashMap<IpAddr, (u32, Instant)>>,
}

impl Gate {
    /// Judges a login. During a lockout even a right one fails, or guessing could go on.
    pub fn login(&self, peer: Peer, is_right: bool) -> Result<(), LoginError> {
        self.login_at(peer.host(), is_right, Instant::now())
    }

    fn login_at(&self, origin: IpAddr, is_right: bool, now: Instant) -> Result<(), LoginError> {
        let mut failures = lock(&self.failures);
        failures.retain(|_, (_, last)| now.duration_since(*last) < LOGIN_MEMORY);
        // Once the table is full, all further origins share one record.
        let has_room = failures.len() < MAX_SUSPECTS || failures.contains_key(&origin);
        let origin = if has_room { origin } else { IpAddr::from([0; 4]) };
        let (count, last) = failures.get(&origin).copied().unwrap_or((0, now));
        if let Some(excess) = count.checked_sub(FREE_LOGIN_FAILURES) {
            let lockout =
                LOGIN_LOCKOUT.start().saturating_mul(1 << excess.min(16)).min(*LOGIN_LOCKOUT.end());
            if now < last + lockout {
                return Err(LoginError::LockedOut(last + lockout - now));
            }
        }
        if is_right {
            return Ok(());
        }
        failures.insert(origin, (count.saturating_add(1), now));
        Err(LoginError::Wrong)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lockouts_double_spare_others_and_end() {
        let (gate, start) = (Gate::default(), Instant::now());
        let (guesser, other) = (IpAddr::from([192, 0, 2, 1]), IpAddr::from([192, 0, 2, 2]));
        let first = *LOGIN_LOCKOUT.start();
        for _ in 0..FREE_LOGIN_FAILURES {
            assert_eq!(gate.login_at(guesser, false, start), Err(LoginError::Wrong));
        }
        assert_eq!(gate.login_at(guesser, true, start), Err(LoginError::LockedOut(first)));
        assert_eq!(gate.login_at(other, true, start), Ok(()));
        assert_eq!(gate.login_at(guesser, false, start + first), Err(LoginError::Wrong));
        assert_eq!(
            gate.login_at(guesser, true, start + first),
            Err(LoginError::LockedOut(first * 2))
        );
        assert_eq!(gate.login_at(guesser, true, start + first * 3), Ok(()));
    }
}
