//! Admitting viewers, and deciding what each may do.
//!
//! A front end that serves viewers never holds the [`Guest`]. It takes a connection through these steps:
//!
//! 1. [`Sessions::admit`] bounds the connections that have not logged in yet.
//! 2. The front end reads the viewer's password or token in its own protocol. A password goes through
//!    [`Sessions::log_in`], which slows guessing down.
//! 3. [`Sessions::grant`] gives the viewer its [`Rights`], which are the only way to the guest.
//! 4. If the viewer wants a head's picture, [`Sessions::join`] puts it on the roster.

mod about;
mod lockout;
mod rights;
mod roster;

use std::sync::Arc;

use virtgpud_control::ViewerStatus;
use virtgpud_ipc::console::Options;
use virtgpud_net::{Limiter, Peer, Permit};

use self::lockout::Lockouts;
pub use self::lockout::LoginError;
use self::rights::Machine;
pub use self::rights::{Control, Denied, Paster, Rights, View};
use self::roster::{Entry, Roster};
use crate::credentials::Password;
use crate::guest::Guest;
use crate::limits::{MAX_HANDSHAKES, MAX_HANDSHAKES_PER_HOST};
use crate::resize::Requester;

/// The admission of viewers, which all front ends share.
pub struct Sessions {
    machine: Arc<Machine>,
    handshakes: Arc<Limiter>,
    lockouts: Lockouts,
    roster: Arc<Roster>,
}

impl Sessions {
    /// `options` limit what every viewer may do to `guest`.
    pub fn new(guest: Guest, options: &Options) -> Arc<Self> {
        Arc::new(Self {
            machine: Arc::new(Machine { guest, options: options.clone() }),
            handshakes: Limiter::new(MAX_HANDSHAKES, MAX_HANDSHAKES_PER_HOST),
            lockouts: Lockouts::default(),
            roster: Arc::default(),
        })
    }

    /// A permit for a connection that has not logged in yet. Without one, close the connection.
    pub fn admit(&self, peer: Peer, has_descriptors: bool) -> Option<Permit> {
        self.handshakes.admit(peer, has_descriptors)
    }

    /// Checks `peer`'s response to the `challenge` of VNC authentication.
    pub fn log_in(
        &self,
        peer: Peer,
        password: &Password,
        challenge: [u8; 16],
        response: &[u8; 16],
    ) -> Result<(), LoginError> {
        let is_right = password.accepts(challenge, response);
        if password.is_guessable() {
            self.lockouts.check(peer, is_right)
        } else if is_right {
            Ok(())
        } else {
            Err(LoginError::WrongPassword)
        }
    }

    /// The rights of a viewer that has logged in. `--view-only` overrides a `wanted` [`Role::Operator`].
    pub fn grant(&self, wanted: Role) -> Rights {
        let has_control = wanted == Role::Operator && !self.machine.options.view_only;
        Rights::new(self.machine.clone(), has_control)
    }

    /// Starts the session of a viewer that has logged in and wants to see `head`.
    pub fn join(&self, peer: Peer, head: usize, role: Role) -> Result<Session, LoginError> {
        let entry = self.roster.enter(peer, head).ok_or(LoginError::TooManyViewers)?;
        Ok(Session { rights: self.grant(role), head, entry, machine: self.machine.clone() })
    }

    /// The viewers that have joined and not yet left, oldest first.
    pub fn viewers(&self) -> Vec<ViewerStatus> {
        self.roster.list()
    }
}

/// How much a viewer asks to be allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It sees and hears the guest, and nothing more.
    Watcher,
    /// It also works the guest.
    Operator,
}

/// One viewer of one head. Dropping it takes the viewer off the roster, and withdraws the size that
/// it has asked for.
pub struct Session {
    pub rights: Rights,
    head: usize,
    entry: Entry,
    machine: Arc<Machine>,
}

impl Session {
    /// The viewer's number in `status` and in the log.
    pub fn id(&self) -> u64 {
        self.entry.id()
    }

    /// The head that the viewer sees.
    pub fn head(&self) -> usize {
        self.head
    }

    /// Changes what `status` shows of this viewer.
    pub fn update_status(&self, change: impl FnOnce(&mut ViewerStatus)) {
        self.entry.update(change);
    }

    /// Whether the head's size was last asked for by another viewer, or by a script.
    pub fn was_resized_by_another(&self) -> bool {
        let last = self.machine.guest.resizer.last_requester(self.head);
        last.is_some_and(|requester| requester != Requester::Viewer(self.id()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.machine.guest.resizer.forget(self.head, Requester::Viewer(self.id()));
        if self.entry.is_alone() {
            // The last viewer's buffers are free now, and an idle console should be small.
            virtgpud_base::sys::trim_heap();
        }
    }
}

#[cfg(test)]
mod tests {
    use virtgpud_fuzzing::Choices;
    use virtgpud_ipc::console::ClipboardPolicy;
    use virtgpud_viewer::limits::MAX_VIEWERS;

    use super::*;
    use crate::fuzz;
    use crate::tasks::Tasks;

    fn with_sessions(view_only: bool, clipboard: ClipboardPolicy, test: impl FnOnce(&Sessions)) {
        let options = Options { view_only, clipboard, ..fuzz::options(&mut Choices::new(&[])) };
        virtgpud_base::sync::block_on(async {
            let mut tasks = Tasks::new();
            test(&Sessions::new(fuzz::guest(&options, &mut tasks)?, &options));
            anyhow::Ok(())
        })
        .unwrap();
    }

    #[test]
    fn only_an_operator_of_a_server_that_is_not_view_only_gets_control() {
        for (view_only, role, denial) in [
            (false, Role::Operator, None),
            (false, Role::Watcher, Some(Denied::ViewOnly)),
            (true, Role::Operator, Some(Denied::ViewOnly)),
            (true, Role::Watcher, Some(Denied::ViewOnly)),
        ] {
            with_sessions(view_only, ClipboardPolicy::Both, |sessions| {
                let rights = sessions.grant(role);
                assert_eq!(rights.control().err(), denial);
                assert_eq!(rights.paster().err(), denial);
            });
        }
    }

    #[test]
    fn a_closed_clipboard_leaves_control_but_no_pasting() {
        with_sessions(false, ClipboardPolicy::Off, |sessions| {
            let rights = sessions.grant(Role::Operator);
            assert!(rights.control().is_ok());
            assert_eq!(rights.paster().err(), Some(Denied::NoPasting));
        });
    }

    #[test]
    fn a_full_roster_takes_a_viewer_once_another_has_left() {
        with_sessions(false, ClipboardPolicy::Both, |sessions| {
            let join = || sessions.join(Peer::default(), 0, Role::Watcher);
            let mut joined: Vec<_> = (0..MAX_VIEWERS).map(|_| join().unwrap()).collect();
            assert_eq!(join().err(), Some(LoginError::TooManyViewers));
            joined.pop();
            assert_eq!(sessions.viewers().len(), MAX_VIEWERS - 1);
            assert!(join().is_ok());
        });
    }
}
