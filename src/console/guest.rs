//! The guest, as the console's three servers reach it.

use std::sync::Arc;

use super::agent::Agent;
use super::device::Device;
use super::input::Input;
use super::resize::Resizer;
use super::sound::Sound;

#[derive(Clone)]
pub struct Guest {
    pub device: Arc<Device>,
    pub input: Arc<Input>,
    pub agent: Arc<Agent>,
    pub resizer: Arc<Resizer>,
    /// `None` without a sound card.
    pub sound: Option<Arc<Sound>>,
}
