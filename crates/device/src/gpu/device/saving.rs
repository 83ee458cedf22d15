//! Saving and restoring the whole device.

use virtgpud_screen::Size;

use super::Device;
use crate::gpu::error::Result;
use crate::gpu::state::{SavedState, StateError};

impl Device {
    /// Fails unless the guest uses only 2D resources.
    pub fn save(&self) -> Result<SavedState, StateError> {
        if self.contexts.count() > 0 {
            return Err(StateError::Not2d);
        }
        let resources = self.resources.save().ok_or(StateError::Not2d)?;
        let modes = self.monitors.modes().into_iter().enumerate();
        let heads = modes.map(|(head, mode)| self.scanouts.save(head, mode)).collect();
        Ok(SavedState { resources, heads })
    }

    /// Restores a saved state. The device must be empty, and is so again after a failure.
    pub fn restore(&mut self, state: SavedState) -> Result<(), StateError> {
        if state.heads.len() != self.monitors.count() {
            return Err(StateError::Heads(state.heads.len()));
        }
        let to_size = |[width, height]: [u32; 2]| Size::new(width, height);
        let modes: Vec<_> = state.heads.iter().map(|head| head.mode.map(to_size)).collect();
        if modes.iter().flatten().any(|mode| !mode.is_mode()) {
            return Err(StateError::Damaged);
        }
        if let Err(error) = self.restore_pictures(state) {
            self.reset();
            self.scanouts.blank();
            return Err(error.into());
        }
        for (head, mode) in modes.into_iter().enumerate() {
            if mode.is_some() {
                self.monitors.set_mode(head, mode);
            }
        }
        Ok(())
    }

    fn restore_pictures(&mut self, state: SavedState) -> Result<()> {
        for resource in state.resources {
            self.resources.restore(resource)?;
        }
        for (head, saved) in state.heads.into_iter().enumerate() {
            self.with_scanouts(|scanouts, sources| scanouts.restore(head, saved, sources))?;
        }
        Ok(())
    }
}
