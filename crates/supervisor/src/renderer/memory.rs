//! Ending what outgrows `--max-memory`.
//!
//! The renderer ends its OpenGL contexts by itself. This is for Vulkan's, which are processes, and for
//! growth in the middle of one command.

use std::time::Duration;

use log::warn;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::Instant;
use virtgpud_ipc::limits::{END_CONTEXT_PERCENT, END_RENDERER_PERCENT, memory_limit};

use super::Renderers;
use crate::limits::{FASTEST_GROWTH, MEMORY_POLL};

impl Renderers<'_> {
    /// Ends the largest Vulkan context or the whole renderer if it holds too much, and schedules the
    /// next measurement.
    pub(super) async fn limit_memory(&mut self) {
        let context_limit = memory_limit(self.settings.max_memory, END_CONTEXT_PERCENT);
        let renderer_limit = memory_limit(self.settings.max_memory, END_RENDERER_PERCENT);
        let usage = self.meter.read();
        let total = usage.total_bytes();
        let contexts_hold_most = usage.context_bytes() > usage.own_bytes;
        if total > context_limit
            && contexts_hold_most
            && let Some(largest) = usage.contexts.iter().max_by_key(|context| context.bytes)
        {
            warn!(
                "ended a Vulkan context, which held {} MiB: the renderer holds too much for --max-memory",
                largest.bytes >> 20
            );
            if let Some(pid) = Pid::from_raw(largest.pid.cast_signed()) {
                let _ = kill_process(pid, Signal::KILL);
            }
        } else if total > renderer_limit
            && let Some(child) = &mut self.child
        {
            self.end_cause = Some(format!("held {} MiB, too much for --max-memory", total >> 20));
            self.meter.follow(None);
            child.end().await;
        }
        let headroom = renderer_limit.saturating_sub(total);
        let time_to_limit = Duration::from_secs_f64(headroom as f64 / FASTEST_GROWTH);
        let pause = time_to_limit.clamp(*MEMORY_POLL.start(), *MEMORY_POLL.end());
        self.measure_at = Some(Instant::now() + pause);
    }
}
