//! Gathering `status` from the three processes that know a part of it. It never waits for the renderer.

use std::io::Result;
use std::sync::Arc;

use virtgpud_control::Status;
use virtgpud_ipc::evdev::Kind;
use virtgpud_sandbox::SandboxStatus;

use super::credentials::Credentials;
use super::guest::Guest;
use super::session::Sessions;
use super::supervisor::Supervisor;

/// All that it takes to put a backend's [`Status`] together.
pub struct Reporter {
    pub guest: Guest,
    pub supervisor: Arc<Supervisor>,
    pub sessions: Arc<Sessions>,
    pub credentials: Arc<Credentials>,
    /// The VM's name.
    pub name: Option<String>,
    /// The supervisor's process id.
    pub pid: u32,
    /// A random text that is new at each start of the backend.
    pub instance: String,
    pub sandbox: SandboxStatus,
    /// Where each head is served over VNC.
    pub vnc_addresses: Vec<String>,
}

impl Reporter {
    /// Asks the device and the supervisor for their parts, and adds the console's own.
    pub async fn status(&self) -> Result<Status> {
        let mut device = self.guest.device.status().await?;
        let processes = self.supervisor.processes().await?;
        for (index, head) in device.heads.iter_mut().enumerate() {
            head.vnc = self.vnc_addresses.get(index).cloned();
            head.signal = Some(self.guest.device.screens().signal(index));
        }
        let input = Kind::ALL.into_iter().filter(|&kind| self.guest.input.is_listening(kind));
        let secrets = self.credentials.secrets();
        Ok(Status {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: self.pid,
            instance: Some(self.instance.clone()),
            name: self.name.clone(),
            renderer: device.renderer,
            sandbox: self.sandbox.clone(),
            vmm: device.vmm,
            heads: device.heads,
            max_memory_bytes: device.max_memory_bytes,
            device: device.stats,
            input: input.map(|kind| kind.name().into()).collect(),
            keyboard_layout: self.guest.input.layout_name().to_string(),
            web_printable: secrets.printable_url(),
            vnc_password: secrets.random_password(),
            web: secrets.web_url,
            viewers: self.sessions.viewers(),
            processes,
            sound: self.guest.sound.as_ref().map(|sound| sound.status()).unwrap_or_default(),
            microphone_in_use: self.guest.is_recording(),
            video_encoder: self.supervisor.encoders.info().filter(|_| cfg!(feature = "h264")),
            agent: self.guest.agent.status(),
            qmp: self.guest.monitor().is_some(),
        })
    }
}
