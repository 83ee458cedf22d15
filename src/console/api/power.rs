//! The route for the power button and the reset switch.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;

use super::{ApiError, Body, Result, Shared};
use crate::control::requests::{Power, PowerAction};
use crate::ipc::qmp::Command;

pub async fn press(
    State(server): Shared,
    Body(Power { action }): Body<Power>,
) -> Result<StatusCode> {
    match (server.qmp.as_ref().filter(|qmp| qmp.is_connected()), action) {
        (Some(qmp), _) => qmp.execute(Command::Power(action)).await?,
        // To Linux, this key is as good as the machine's button.
        (None, PowerAction::Button) => {
            server.guest.input.press(&["XF86PowerOff".into()], Duration::ZERO).await?
        }
        (None, PowerAction::Reset) => {
            return Err(ApiError::new(
                StatusCode::CONFLICT,
                "a reset needs QEMU's monitor, on the socket of --qmp; under cloud-hypervisor, use `ch-remote reboot`",
            ));
        }
    }
    Ok(StatusCode::NO_CONTENT)
}
