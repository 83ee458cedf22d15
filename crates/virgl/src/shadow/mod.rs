//! The state that a context has in the renderer, as the commands sent to it have left it.
//!
//! It is only ever given commands that have passed `check`. Those never destroy an object whose slots
//! virglrenderer would then change by itself, so each slot simply holds what was last bound to it.

mod replay;
mod stored;
mod sub_context;

use std::collections::BTreeMap;

pub use self::stored::{Meter, Stored};
pub use self::sub_context::{
    Object, ObjectKind, QueryState, Setting, Slot, StaleBuffers, SubContext,
};
use crate::command::Command;
use crate::fields::ResourceId;

/// The sub-context that exists from the start, and cannot be destroyed.
pub const FIRST_SUB_CONTEXT: u32 = 0;

/// All that is needed to make a context again, but for the contents of its resources.
pub struct Shadow {
    /// The id of the sub-context that commands go to.
    current_id: u32,
    current: SubContext,
    others: BTreeMap<u32, SubContext>,
    /// The commands that have said what each attached blob holds.
    blob_types: BTreeMap<u32, Stored>,
    meter: Meter,
}

impl Default for Shadow {
    fn default() -> Self {
        let meter = Meter::default();
        Self {
            current_id: FIRST_SUB_CONTEXT,
            current: SubContext::new(&meter),
            others: BTreeMap::new(),
            blob_types: BTreeMap::new(),
            meter,
        }
    }
}

impl Shadow {
    pub fn current_id(&self) -> u32 {
        self.current_id
    }

    pub fn current(&self) -> &SubContext {
        &self.current
    }

    pub fn current_mut(&mut self) -> &mut SubContext {
        &mut self.current
    }

    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    pub fn has_sub_context(&self, id: u32) -> bool {
        id == self.current_id || self.others.contains_key(&id)
    }

    /// All sub-contexts with their ids. The current one is last.
    pub fn sub_contexts(&self) -> impl Iterator<Item = (u32, &SubContext)> {
        let others = self.others.iter().map(|(&id, sub_context)| (id, sub_context));
        others.chain([(self.current_id, &self.current)])
    }

    pub fn sub_contexts_mut(&mut self) -> impl Iterator<Item = &mut SubContext> {
        self.others.values_mut().chain([&mut self.current])
    }

    /// Does to the shadow what `command` does to the context.
    pub fn apply(&mut self, command: &Command) {
        match *command {
            Command::CreateSubContext { id } if !self.has_sub_context(id) => {
                self.others.insert(id, SubContext::new(&self.meter));
                self.switch_to(id);
            }
            Command::SetSubContext { id } => self.switch_to(id),
            Command::DestroySubContext { id } if id != FIRST_SUB_CONTEXT => {
                if id == self.current_id {
                    self.switch_to(FIRST_SUB_CONTEXT);
                }
                self.others.remove(&id);
            }
            Command::PipeResourceSetType { blob, .. } if !self.blob_types.contains_key(&blob.0) => {
                self.blob_types.entry(blob.0).or_insert(self.meter.store()).push(command)
            }
            _ => self.current.apply(command, &self.meter),
        }
    }

    pub fn forget_type_of(&mut self, blob: ResourceId) {
        self.blob_types.remove(&blob.0);
    }

    fn switch_to(&mut self, id: u32) {
        if let Some(next) = self.others.remove(&id) {
            self.others.insert(self.current_id, std::mem::replace(&mut self.current, next));
            self.current_id = id;
        }
    }
}
