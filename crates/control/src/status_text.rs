//! A [`Status`] as the text that `virtgpud status` prints.

use std::fmt;

use virtgpud_sandbox::Mode;

use super::{
    AgentStatus, EncoderInfo, ProcessStatus, RendererInfo, Signal, SoundStatus, Status,
    ViewerStatus,
};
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
        self.write_processes(out)?;
        self.write_renderer(out)?;
        if let Some(encoder) = &self.video_encoder {
            writeln!(out, "encoder    {encoder}")?;
        }
        self.write_sandbox(out)?;
        self.write_vmm(out)?;
        self.write_heads(out)?;
        self.write_services(out)?;
        self.write_viewers(out)?;
        self.write_figures(out)
    }
}

impl fmt::Display for EncoderInfo {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.reason {
            Some(reason) => write!(out, "{} ({reason})", self.name),
            None => write!(out, "{}", self.name),
        }
    }
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

impl Status {
    fn write_processes(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "virtgpud   {}, process {}", self.version, self.pid)?;
        let processes = self.processes.named();
        let running: Vec<_> = processes
            .iter()
            .filter_map(|(name, process)| Some(format!("{name} {}", process.pid?)))
            .collect();
        writeln!(out, "children   {}", running.join(", "))?;
        for (name, ProcessStatus { failures, last_failure, .. }) in processes {
            if let Some(cause) = last_failure {
                writeln!(
                    out,
                    "           failures of the {name}: {failures}; the last time, it {cause}"
                )?;
            }
        }
        Ok(())
    }

    fn write_renderer(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "renderer   {}", self.renderer)?;
        let stalled = self.device.stalled_seconds;
        if stalled > STUCK_AFTER.as_secs_f64() {
            writeln!(out, "           STUCK: it has made no progress for {stalled:.0} s")?;
        }
        if self.renderer.name.is_some() {
            match &self.renderer.buffer_storage_problem {
                Some(problem) => writeln!(out, "OpenGL     4.3 at most: {problem}")?,
                None => writeln!(out, "OpenGL     with buffer storage")?,
            }
        }
        let vulkan = &self.renderer.vulkan;
        match &vulkan.device {
            Some(device) if self.vmm.connected && !self.vmm.vulkan => writeln!(
                out,
                "Vulkan     works on {device}, but this VMM has no host-visible memory; use vfio-user"
            ),
            Some(device) => writeln!(out, "Vulkan     on {device}"),
            None => {
                writeln!(out, "Vulkan     none: {}", vulkan.problem.as_deref().unwrap_or_default())
            }
        }
    }

    fn write_sandbox(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let gaps = self.sandbox.gaps.join("; and ");
        match self.sandbox.mode {
            Mode::Log | Mode::Off => writeln!(out, "sandbox    not enforced"),
            Mode::Enforce | Mode::BestEffort if gaps.is_empty() => {
                writeln!(out, "sandbox    enforced")
            }
            Mode::Enforce | Mode::BestEffort => {
                writeln!(out, "sandbox    enforced, except for {gaps}")
            }
        }
    }

    fn write_vmm(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let vmm = &self.vmm;
        if !vmm.connected {
            writeln!(out, "VMM        not connected")
        } else if !vmm.running {
            writeln!(out, "VMM        connected; paused, or the guest has no driver yet")
        } else {
            let features = vmm.features.join(", ");
            writeln!(out, "VMM        running over {}; the guest uses [{features}]", vmm.transport)
        }
    }

    fn write_heads(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (index, head) in self.heads.iter().enumerate() {
            let picture = match (head.picture, head.signal) {
                (_, Some(Signal::BootScreen)) => "the boot screen".into(),
                (Some(size), _) => format!("{size} from the GPU"),
                (None, Some(signal)) => format!("nothing ({})", signal.reason()),
                (None, None) => "nothing".into(),
            };
            let mode = head.mode.map_or("nothing".into(), |size| size.to_string());
            let frames = head.frames;
            writeln!(out, "head {index:<5} shows {picture}, prefers {mode}, {frames} frames")?;
        }
        Ok(())
    }

    /// Writes a line for each optional service that is turned on.
    fn write_services(&self, out: &mut fmt::Formatter) -> fmt::Result {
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
            (
                "microphone",
                if self.microphone_in_use { "the guest is recording" } else { "" }.into(),
            ),
            ("input", self.input.join(", ")),
            ("VNC", vnc.join(", ")),
            ("password", self.vnc_password.clone().unwrap_or_default()),
            ("web", self.web.clone().unwrap_or_default()),
        ];
        for (label, text) in lines {
            if !text.is_empty() {
                writeln!(out, "{label:10} {text}")?;
            }
        }
        Ok(())
    }

    fn write_viewers(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for ViewerStatus { id, peer, head, encoding, bytes, delay_seconds, .. } in &self.viewers {
            let sent = mebibytes(*bytes);
            let delay = delay_seconds * 1000.0;
            writeln!(
                out,
                "viewer {id:<3} {peer} on head {head}, {encoding}, {sent:.1} MiB sent, {delay:.0} ms behind"
            )?;
        }
        Ok(())
    }

    fn write_figures(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let device = &self.device;
        let used = mebibytes(device.memory_bytes);
        let limit = mebibytes(self.max_memory_bytes);
        writeln!(
            out,
            "memory     {used:.1} of {limit:.0} MiB in {} resources; {} contexts",
            device.resources, device.contexts
        )?;
        if self.renderer.name.is_some() {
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
