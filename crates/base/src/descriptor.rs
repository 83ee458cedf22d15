//! File descriptors as fields of the messages between our processes.
//!
//! A descriptor takes no bytes in the encoded message. It travels beside it as ancillary data, and
//! the receiver matches descriptors to fields by their order.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

thread_local! {
    /// The descriptors of the message that is being encoded or decoded. They are kept here because
    /// serde has no way to pass state to a field.
    static MESSAGE_FDS: RefCell<VecDeque<OwnedFd>> = const { RefCell::new(VecDeque::new()) };
}

/// A descriptor in a message. It can be encoded and decoded only inside [`with_descriptors`].
pub struct Fd(pub OwnedFd);

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Runs `work`, in which each [`Fd`] is added to `fds` when encoded, and taken from it when decoded.
pub fn with_descriptors<T>(fds: &mut VecDeque<OwnedFd>, work: impl FnOnce() -> T) -> T {
    MESSAGE_FDS.set(std::mem::take(fds));
    let outcome = work();
    *fds = MESSAGE_FDS.take();
    outcome
}

fn serialize_fd<S: Serializer>(fd: BorrowedFd, out: S) -> Result<S::Ok, S::Error> {
    let copy = fd.try_clone_to_owned().map_err(ser::Error::custom)?;
    MESSAGE_FDS.with_borrow_mut(|fds| fds.push_back(copy));
    out.serialize_unit()
}

impl Serialize for Fd {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        serialize_fd(self.as_fd(), out)
    }
}

impl<'a> Deserialize<'a> for Fd {
    fn deserialize<D: Deserializer<'a>>(_: D) -> Result<Self, D::Error> {
        let fd = MESSAGE_FDS.with_borrow_mut(VecDeque::pop_front);
        fd.map(Self).ok_or_else(|| de::Error::custom("a descriptor is missing"))
    }
}

/// Sends an `Arc<File>` as an [`Fd`]. Name this module in `#[serde(with)]`.
pub mod shared_file {
    use std::fs::File;
    use std::sync::Arc;

    use super::*;

    pub fn serialize<S: Serializer>(file: &Arc<File>, out: S) -> Result<S::Ok, S::Error> {
        serialize_fd(file.as_fd(), out)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Arc<File>, D::Error> {
        Fd::deserialize(input).map(|Fd(fd)| Arc::new(fd.into()))
    }
}
