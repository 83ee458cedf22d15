//! The processes of a move: a successor runs beside the current renderer, until the device says which stays.

use std::time::Duration;

use log::warn;
use tokio::sync::oneshot;
use virtgpud_ipc::renderer::{DeviceLink, MoveRequest};

use super::{Binding, Renderers};
use crate::child::Child;
use crate::usage::{MemoryMeter, ProcessMemory};

/// A move to carry out. There is one at a time.
pub struct Move {
    /// What the VM is bound to if the move works.
    pub binding: Binding,
    /// It gets how long the guest's 3D has paused, or why the VM has stayed.
    pub answer: oneshot::Sender<Result<Duration, String>>,
}

/// A move that the device has been asked for.
pub struct Successor {
    of: Move,
    child: Option<Child>,
    /// What the process held when it had started.
    baseline: Option<ProcessMemory>,
}

impl Successor {
    pub fn note_start(&mut self) {
        self.baseline = self.child.as_ref().map(MemoryMeter::baseline);
    }
}

impl Renderers<'_> {
    /// Returns what to send to the device.
    pub(super) fn begin_move(&mut self, next: Move) -> MoveRequest {
        let changes_place = next.binding.place.gpu() != self.binding.borrow().place.gpu();
        self.successor = Some(Successor { of: next, child: None, baseline: None });
        MoveRequest { is_stranded: self.has_lost_gpu, changes_place }
    }

    /// If this fails, the device sees the link close, and ends the move.
    pub(super) fn start_successor(&mut self, link: DeviceLink) {
        let Some(mut successor) = self.successor.take() else { return };
        let started = self.spawn(&successor.of.binding.place, link);
        successor.child = started.inspect_err(|cause| warn!("{cause:#}")).ok();
        self.successor = Some(successor);
    }

    /// Keeps one of the two renderers. The answer follows once the other has ended, and its lease is free.
    pub(super) async fn end_move(&mut self, outcome: Result<Duration, String>) {
        let Some(Successor { of, mut child, baseline }) = self.successor.take() else { return };
        let Move { mut binding, answer } = of;
        if outcome.is_ok() {
            self.processes.borrow_mut().renderer.pid = child.as_ref().map(Child::pid);
            std::mem::swap(&mut self.child, &mut child);
            binding = self.binding.replace(binding);
            self.moved.notify_one();
            self.meter.follow(baseline);
            self.has_started = true;
            self.has_lost_gpu = false;
            self.end_cause = None;
            self.link = None;
        }
        if let Some(child) = &mut child {
            child.end().await;
        }
        drop(binding);
        let _ = answer.send(outcome);
    }
}
