//! From a launcher to a file server, which serves its own working folder.

use serde::{Deserialize, Serialize};
use virtgpud_base::descriptor::Fd;
use virtgpud_sandbox::Mode;

use super::Message;

/// The launcher's only message.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// The socket that the VMM connects to.
    pub listener: Fd,
    pub kind: Kind,
    pub sandbox: Mode,
}

/// How a folder is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The host and the guest see each other's changes at once.
    Writable,
    /// The guest sees the host's changes at once.
    ReadOnly,
    /// Read-only, and cached by the guest, which may therefore miss a change. For programs and libraries.
    System,
}

impl Message for Setup {}
