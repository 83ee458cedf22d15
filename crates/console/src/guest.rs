//! The guest, as the console reaches it.

use std::sync::Arc;
use std::time::Duration;

use virtgpud_control::requests::PowerAction;
use virtgpud_control::{ApiError, ErrorCode};
use virtgpud_ipc::qmp::Command;

use super::agent::Agent;
use super::device::Device;
use super::downloads::Downloads;
use super::input::Input;
use super::qmp::Qmp;
use super::resize::Resizer;
use super::sound::{Microphone, Sound};

/// A handle on each of the console's ways to the guest. The control API uses it as it is. Viewers get only
/// the parts that `session` grants them.
#[derive(Clone)]
pub struct Guest {
    pub device: Arc<Device>,
    pub input: Arc<Input>,
    pub agent: Arc<Agent>,
    pub resizer: Arc<Resizer>,
    /// `None` without a sound card.
    pub sound: Option<Arc<Sound>>,
    /// The input of that card.
    pub microphone: Option<Arc<Microphone>>,
    /// `None` unless the user has named a folder for them.
    pub downloads: Option<Arc<Downloads>>,
    /// `None` without a socket for QEMU's monitor.
    pub qmp: Option<Arc<Qmp>>,
}

impl Guest {
    /// Whether a program in the guest records from the sound card.
    pub fn is_recording(&self) -> bool {
        self.sound.as_ref().is_some_and(|sound| *sound.recording().borrow())
    }

    /// QEMU's monitor, while QEMU is connected to it.
    pub fn monitor(&self) -> Option<&Qmp> {
        self.qmp.as_deref().filter(|qmp| qmp.is_connected())
    }

    /// Presses the power button or the reset switch.
    pub async fn power(&self, action: PowerAction) -> Result<(), ApiError> {
        match (self.monitor(), action) {
            (Some(qmp), _) => Ok(qmp.execute(Command::Power(action)).await?),
            // To Linux, this key is as good as the machine's button.
            (None, PowerAction::Button) => {
                Ok(self.input.press(&["XF86PowerOff".into()], Duration::ZERO).await?)
            }
            (None, PowerAction::Reset) => Err(ApiError::new(
                ErrorCode::NoQmp,
                "a reset needs QEMU's monitor, on the socket of --qmp; under cloud-hypervisor, use `ch-remote reboot`",
            )),
        }
    }
}
