//! Writing to the gateway's records on behalf of a request.

use std::sync::Arc;

use log::error;
use tokio::task::spawn_blocking;
use virtgpud_control::{ApiError, ErrorCode};

use crate::gateway::Gateway;
use crate::records::Journal;
use crate::store::State;

/// The answer when the records cannot be kept. The cause names files of the host, so it goes only to
/// the log.
pub fn internal_error(cause: anyhow::Error) -> ApiError {
    error!("{cause:#}");
    ApiError::new(ErrorCode::Internal, "the gateway cannot keep its records; see its log")
}

/// Counts one event against a visitor's budget. Call it before each thing that a visitor does and
/// that goes in the audit log.
pub fn charge(gateway: &Gateway, visitor: &str) -> Result<(), ApiError> {
    if gateway.records.audit.try_charge(visitor) {
        return Ok(());
    }
    Err(ApiError::new(ErrorCode::RateLimited, "you have done that too often; wait a little"))
}

/// Changes the stored state, off the thread that serves the consoles.
pub async fn change_state<T: Send + 'static>(
    gateway: &Arc<Gateway>,
    edit: impl FnOnce(&mut State, &mut Journal) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let gateway = gateway.clone();
    let change = move || gateway.records.change(|state, journal| Ok(edit(state, journal)?));
    match spawn_blocking(change).await {
        Ok(Ok(outcome)) => Ok(outcome),
        // An `ApiError` is a refusal by `edit`. Anything else is a failure of the disk.
        Ok(Err(cause)) => Err(cause.downcast().unwrap_or_else(internal_error)),
        Err(panic) => Err(internal_error(panic.into())),
    }
}
