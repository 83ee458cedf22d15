//! Sending a file. The agent saves it on the desktop or among the downloads, and overwrites nothing.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;
use tokio::time::timeout;
use virtgpud_base::sync::lock;
use virtgpud_control::limits::{FILE_PIECE_BYTES, MAX_FILE_NAME_BYTES};

use super::message::{
    self, XFER_CAN_SEND_DATA, XFER_CANCELLED, XFER_DISABLED, XFER_NOT_ENOUGH_SPACE,
    XFER_SESSION_LOCKED, XFER_SUCCESS, XFER_VDAGENT_NOT_CONNECTED,
};
use super::session::{Session, with_deadline};
use super::{Agent, AgentError};
use crate::limits::FILE_SAVE_DEADLINE;

static LAST_ID: AtomicU32 = AtomicU32::new(0);

/// A file on its way to the guest. Dropping it before its end has the guest delete the part that it
/// has.
pub struct Transfer {
    session: Arc<Session>,
    id: u32,
    /// The agent's latest status for this transfer, once it has sent one.
    status: watch::Receiver<Option<u32>>,
    is_empty: bool,
}

impl Agent {
    /// Offers the guest a file of `size` bytes, and returns once the guest has accepted it.
    pub async fn start_transfer(&self, name: &str, size: u64) -> Result<Transfer, AgentError> {
        if ["", ".", ".."].contains(&name)
            || name.len() > MAX_FILE_NAME_BYTES
            || name.contains(|c: char| c == '/' || c.is_control())
        {
            return Err(AgentError::BadInput(
                "a file's name has 1 to 255 bytes, and neither a slash nor a control character",
            ));
        }
        let session = self.session()?;
        if session.capabilities.is_built_in() {
            return Err(AgentError::Refused("a built-in desktop gets its files through --share"));
        }
        let id = LAST_ID.fetch_add(1, Relaxed) + 1;
        let (latest, status) = watch::channel(None);
        lock(&session.transfers).insert(id, latest);
        let mut transfer = Transfer { session, id, status, is_empty: size == 0 };
        transfer.session.send(message::transfer_start(id, name, size)).await?;
        let answer = transfer.status.wait_for(Option::is_some);
        match with_deadline(async { *answer.await.ok()? }).await? {
            XFER_CAN_SEND_DATA => Ok(transfer),
            status => Err(refusal(status)),
        }
    }
}

impl Transfer {
    /// Sends the next part of the file. It waits while the guest is behind.
    pub async fn write(&mut self, data: &[u8]) -> Result<(), AgentError> {
        for piece in data.chunks(FILE_PIECE_BYTES) {
            let session = self.session.clone();
            let sent = session.send(message::transfer_data(self.id, piece));
            tokio::select! {
                biased;
                outcome = self.outcome() => return Err(outcome.map_or(AgentError::Left, refusal)),
                sent = sent => sent?,
            }
        }
        Ok(())
    }

    /// Returns once the guest has saved the whole file.
    pub async fn finish(mut self) -> Result<(), AgentError> {
        // The agent finishes a file only when a message of data comes, so an empty file needs one too.
        if self.is_empty {
            self.session.send(message::transfer_data(self.id, &[])).await?;
        }
        // The guest may have much of the file in its memory still, and a slow disk.
        let outcome = timeout(FILE_SAVE_DEADLINE, self.outcome()).await;
        let outcome = outcome.map_err(|_| AgentError::Silent(FILE_SAVE_DEADLINE))?;
        match outcome.ok_or(AgentError::Left)? {
            XFER_SUCCESS => Ok(()),
            status => Err(refusal(status)),
        }
    }

    /// Waits for the status that ends the transfer. `None` means that the agent has left.
    async fn outcome(&mut self) -> Option<u32> {
        *self.status.wait_for(|&status| status != Some(XFER_CAN_SEND_DATA)).await.ok()?
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let is_known = lock(&self.session.transfers).remove(&self.id).is_some();
        if is_known && matches!(*self.status.borrow(), None | Some(XFER_CAN_SEND_DATA)) {
            let (session, cancel) = (self.session.clone(), message::transfer_cancel(self.id));
            tokio::spawn(async move { session.send(cancel).await });
        }
    }
}

/// The error for a status with which the agent has ended a transfer early.
fn refusal(status: u32) -> AgentError {
    AgentError::Refused(match status {
        XFER_CANCELLED => "its agent has cancelled the transfer",
        XFER_NOT_ENOUGH_SPACE => "its disk is too full",
        XFER_SESSION_LOCKED => "its screen is locked",
        XFER_VDAGENT_NOT_CONNECTED => "nobody is logged in to a desktop",
        XFER_DISABLED => {
            "its agent found no folder to save in; run xdg-user-dirs-update there, and log in again"
        }
        _ => "it could not be saved; the guest's journal says why",
    })
}
