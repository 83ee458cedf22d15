//! `status` as text.

use std::fmt;

use virtgpud_sandbox::Mode;

use super::{AgentStatus, ProcessStatus, RendererInfo, Signal, SoundStatus, Status, ViewerStatus};
use crate::limits::STUCK_AFTER;

impl fmt::Display for RendererInfo {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let gpu = self.gpu.as_ref().map(|gpu| format!(" {gpu}")).unwrap_or_default();
        let name = self.name.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        write!(out, "{}{gpu}{name}, {}", self.kind, self.reason)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { renderer, vmm, device, .. } = self;
        let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        writeln!(out, "virtgpud   {}, process {}", self.version, self.pid)?;
        let processes = self.processes.named();
        let running = processes.iter().filter_map(|(name, it)| Some(format!("{name} {}", it.pid?)));
        writeln!(out, "children   {}", running.collect::<Vec<_>>().join(", "))?;
        for (name, ProcessStatus { failures, last_failure, .. }) in processes {
            if let Some(cause) = last_failure {
                writeln!(
                    out,
                    "           failures of the {name}: {failures}; the last time, it {cause}"
                )?;
            }
        }
        writeln!(out, "renderer   {renderer}")?;
        if device.stalled_seconds > STUCK_AFTER.as_secs_f64() {
            writeln!(
                out,
                "           STUCK: it has made no progress for {:.0} s",
                device.stalled_seconds
            )?;
        }
        match (&renderer.vulkan.device, &renderer.vulkan.problem) {
            (Some(device), _) if vmm.connected && !vmm.vulkan => writeln!(
                out,
                "Vulkan     works on {device}, but this VMM has no host-visible memory; use QEMU 11.1's generic device"
            )?,
            (Some(device), _) => writeln!(out, "Vulkan     on {device}")?,
            (None, problem) => {
                writeln!(out, "Vulkan     none: {}", problem.as_deref().unwrap_or_default())?
            }
        }
        match (self.sandbox.mode, self.sandbox.gaps.join("; and ")) {
            (Mode::Enforce | Mode::BestEffort, gaps) if gaps.is_empty() => {
                writeln!(out, "sandbox    enforced")?
            }
            (Mode::Enforce | Mode::BestEffort, gaps) => {
                writeln!(out, "sandbox    enforced, except for {gaps}")?
            }
            (Mode::Log | Mode::Off, _) => writeln!(out, "sandbox    not enforced")?,
        }
        match (vmm.connected, vmm.running) {
            (false, _) => writeln!(out, "VMM        not connected")?,
            (true, false) => {
                writeln!(out, "VMM        connected; paused, or the guest has no driver yet")?
            }
            (true, true) => writeln!(
                out,
                "VMM        running over {}; the guest uses [{}]",
                vmm.transport,
                vmm.features.join(", ")
            )?,
        }
        for (index, head) in self.heads.iter().enumerate() {
            let picture = match (head.picture, head.signal) {
                (_, Some(Signal::BootScreen)) => "the boot screen".into(),
                (Some(size), _) => format!("{size} from the GPU"),
                (None, Some(signal)) => format!("nothing ({})", signal.reason()),
                (None, None) => "nothing".into(),
            };
            let mode = head.mode.map_or("nothing".into(), |size| size.to_string());
            writeln!(
                out,
                "head {index:<5} shows {picture}, prefers {mode}, {} frames",
                head.frames
            )?;
        }
        let vnc: Vec<_> = self.heads.iter().filter_map(|head| head.vnc.as_deref()).collect();
        let agent = match self.agent {
            AgentStatus::Off => "",
            AgentStatus::Absent => "not running; it needs spice-vdagent, and a graphical login",
            AgentStatus::Connected => "connected",
        };
        let sound = match self.sound {
            SoundStatus::Off => "",
            SoundStatus::Silent => "silent",
            SoundStatus::Playing => "playing",
        };
        let lines = [
            ("agent", agent.into()),
            ("sound", sound.into()),
            ("input", self.input.join(", ")),
            ("VNC", vnc.join(", ")),
            ("password", self.vnc_password.clone().unwrap_or_default()),
            ("web", self.web.clone().unwrap_or_default()),
        ];
        for (label, text) in lines.iter().filter(|(_, text)| !text.is_empty()) {
            writeln!(out, "{label:10} {text}")?;
        }
        for ViewerStatus { id, peer, head, encoding, bytes, delay_seconds, .. } in &self.viewers {
            let (sent, delay) = (mebibytes(*bytes), delay_seconds * 1000.0);
            writeln!(
                out,
                "viewer {id:<3} {peer} on head {head}, {encoding}, {sent:.1} MiB sent, {delay:.0} ms behind"
            )?;
        }
        let (used, limit) = (mebibytes(device.memory_bytes), mebibytes(self.max_memory_bytes));
        writeln!(
            out,
            "memory     {used:.1} of {limit:.0} MiB in {} resources; {} contexts",
            device.resources, device.contexts
        )?;
        if renderer.name.is_some() {
            let held = mebibytes(self.processes.renderer_memory_bytes);
            writeln!(out, "           the renderer holds {held:.1} MiB in all")?;
        }
        writeln!(
            out,
            "commands   {}, of which {} refused; {} resets by the guest, {} GPU resets",
            device.commands, device.errors, device.resets, device.gpu_resets
        )?;
        let moved = mebibytes(device.transfer_bytes);
        writeln!(
            out,
            "pixels     {} flushes, {} captures, {moved:.1} MiB transferred",
            device.flushes, device.captures
        )
    }
}
