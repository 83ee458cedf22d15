//! What both transports do when they cannot accept a VMM.

use std::io;

use log::warn;
use virtgpud_base::limits::ACCEPT_RETRY;

/// Logs a failed `accept`, and sleeps until the next try. The VMM waits in the kernel's queue
/// meanwhile, so it loses nothing.
pub fn pause_after_failed_accept(error: &io::Error) {
    warn!("cannot accept a VMM yet: {error}");
    std::thread::sleep(ACCEPT_RETRY);
}
