//! Descriptors as fields of messages. They take no bytes there, and travel beside them in order.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

thread_local! {
    /// Those of the message that is being encoded or decoded. serde has no way to pass them along.
    static BESIDE: RefCell<VecDeque<OwnedFd>> = const { RefCell::new(VecDeque::new()) };
}

pub struct Fd(pub OwnedFd);

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Runs `work`, in which each [`Fd`] is added to `fds` when encoded, and taken from it when decoded.
pub fn with_descriptors<T>(fds: &mut VecDeque<OwnedFd>, work: impl FnOnce() -> T) -> T {
    BESIDE.set(std::mem::take(fds));
    let outcome = work();
    *fds = BESIDE.take();
    outcome
}

fn send_beside<S: Serializer>(fd: BorrowedFd, out: S) -> Result<S::Ok, S::Error> {
    let copy = fd.try_clone_to_owned().map_err(ser::Error::custom)?;
    BESIDE.with_borrow_mut(|fds| fds.push_back(copy));
    out.serialize_unit()
}

impl Serialize for Fd {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        send_beside(self.as_fd(), out)
    }
}

impl<'a> Deserialize<'a> for Fd {
    fn deserialize<D: Deserializer<'a>>(_: D) -> Result<Self, D::Error> {
        let fd = BESIDE.with_borrow_mut(VecDeque::pop_front);
        fd.map(Self).ok_or_else(|| de::Error::custom("a descriptor is missing"))
    }
}

/// For `#[serde(with)]` on an `Arc<File>`.
pub mod shared_file {
    use std::fs::File;
    use std::sync::Arc;

    use super::*;

    pub fn serialize<S: Serializer>(file: &Arc<File>, out: S) -> Result<S::Ok, S::Error> {
        send_beside(file.as_fd(), out)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Arc<File>, D::Error> {
        Fd::deserialize(input).map(|Fd(fd)| Arc::new(fd.into()))
    }
}
