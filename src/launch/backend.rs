//! The backend as a child process, with its sockets in a private folder.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::{DesktopDevices, GpuDevice, ask_to_end, spawn};
use crate::control::{Client, Status};
use crate::limits::{CHILD_POLL, CLIENT_DEADLINE, GLANCE_DEADLINE, STOP_DEADLINE};
use crate::logging::FILTER_VARIABLE;

pub const GPU_SOCKET: &str = "gpu.sock";
pub const QMP_SOCKET: &str = "qmp-input.sock";
pub const AGENT_SOCKET: &str = "agent.sock";
pub const SOUND_SOCKET: &str = "sound.sock";
pub const INPUT_DEVICES: [&str; 3] = ["keyboard", "tablet", "mouse"];
/// A socket's path must fit in 108 bytes.
const MAX_FOLDER_BYTES: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputRoute {
    Virtio,
    /// QEMU's own devices. Some machines have no keyboard among them.
    Qmp {
        needs_keyboard: bool,
    },
}

/// How QEMU and the backend are connected.
#[derive(Clone, Copy)]
pub struct Wiring {
    pub gpu: GpuDevice,
    pub input: InputRoute,
    /// The backend gets QEMU's monitor.
    pub has_monitor: bool,
    pub boot_card: Option<BootCard>,
    /// With the agent's port and a sound card.
    pub desktop: Option<DesktopDevices>,
}

/// A card for firmware to draw on. Neither takes a PCI address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BootCard {
    /// For SeaBIOS. Linux's text mode, and so its first prompts, would not show on a ramfb.
    IsaVga,
    /// For OVMF, which has no driver for the other.
    Ramfb,
}

impl Wiring {
    /// The GPU and virtio-input, and no more.
    pub fn plain(gpu: GpuDevice) -> Self {
        Self { gpu, input: InputRoute::Virtio, has_monitor: false, boot_card: None, desktop: None }
    }
}

pub struct Backend {
    process: Child,
    pub client: Client,
    pub control: PathBuf,
    /// As it was at the start.
    pub status: Status,
    pub folder: TempDir,
}

impl Backend {
    /// The flags that put the backend's sockets into `folder`.
    pub fn socket_flags(folder: &Path, wiring: Wiring, control: &Path) -> Vec<OsString> {
        let gpu_flag = if wiring.gpu == GpuDevice::VfioUser { "vfio-user" } else { "socket-path" };
        let mut sockets = vec![
            (gpu_flag.to_owned(), folder.join(GPU_SOCKET)),
            ("control".into(), control.to_owned()),
        ];
        match wiring.input {
            InputRoute::Virtio => sockets.extend(
                INPUT_DEVICES
                    .map(|name| (format!("{name}-socket"), folder.join(format!("{name}.sock")))),
            ),
            InputRoute::Qmp { .. } => sockets.push(("qmp-input".into(), folder.join(QMP_SOCKET))),
        }
        if wiring.has_monitor && wiring.input == InputRoute::Virtio {
            sockets.push(("qmp".into(), folder.join(QMP_SOCKET)));
        }
        if let Some(desktop) = wiring.desktop {
            sockets.push(("agent-socket".into(), folder.join(AGENT_SOCKET)));
            sockets.extend(
                desktop.has_sound.then(|| ("sound-socket".into(), folder.join(SOUND_SOCKET))),
            );
        }
        let is_vga_class = wiring.gpu == GpuDevice::VfioUser && wiring.boot_card.is_some();
        sockets
            .into_iter()
            .flat_map(|(flag, path)| [format!("--{flag}").into(), path.into()])
            .chain(is_vga_class.then(|| "--vga-class".into()))
            .collect()
    }

    /// Returns once it is serving. It logs to our stderr, or to nowhere if `is_silent`.
    pub async fn start(
        flags: &[OsString],
        wiring: Wiring,
        control: Option<PathBuf>,
        is_silent: bool,
    ) -> Result<Self> {
        let parent = Some(std::env::temp_dir())
            .filter(|path| path.is_absolute() && path.as_os_str().len() < MAX_FOLDER_BYTES);
        let folder = tempfile::Builder::new()
            .prefix("virtgpud-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(parent.unwrap_or("/tmp".into()))?;
        let control = control.unwrap_or_else(|| folder.path().join("control.sock"));
        let mut command = Command::new(std::env::current_exe()?);
        command.args(flags).args(Self::socket_flags(folder.path(), wiring, &control));
        command.env(FILTER_VARIABLE, std::env::var_os(FILTER_VARIABLE).unwrap_or("warn".into()));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(if is_silent {
            Stdio::piped()
        } else {
            Stdio::inherit()
        });
        // In a group of its own it misses Ctrl-C, and lives to give us a last screenshot.
        let mut process = spawn(command.process_group(0), "virtgpud")?;

        let client = Client::new(control.clone());
        let serving = async {
            while !folder.path().join(GPU_SOCKET).exists() {
                sleep(CHILD_POLL).await;
            }
            // If it fails while starting, its exit says more than our broken connection.
            match client.status().await {
                Ok(status) => status,
                Err(_) => std::future::pending().await,
            }
        };
        let status = tokio::select! {
            outcome = timeout(CLIENT_DEADLINE, serving) => outcome.context("the backend is stuck while starting")?,
            status = process.wait() => {
                let complaint = String::from_utf8_lossy(&process.wait_with_output().await?.stderr).into_owned();
                let last_line = complaint.lines().last().map(|line| format!(": {}", line.trim_start_matches("virtgpud: ")));
                bail!("the backend did not start ({}){}", status?, last_line.unwrap_or_default());
            }
        };
        Ok(Self { status, process, client, control, folder })
    }

    /// Its own, and that in the list of VMs, unless another backend has the name.
    pub async fn control_sockets(&self) -> Vec<PathBuf> {
        let mut sockets = vec![self.control.clone()];
        if let Some(name) = &self.status.name
            && let Ok(Ok(listed)) = timeout(GLANCE_DEADLINE, Client::named(name).status()).await
            && listed.pid == self.status.pid
        {
            sockets.push(crate::list::socket_of(name));
        }
        sockets
    }

    /// Tells the user where the viewers are served.
    pub fn announce(&self) {
        for (head, address) in
            self.status.heads.iter().filter_map(|head| head.vnc.as_ref()).enumerate()
        {
            super::note(format_args!("VNC for head {head} is on {address}"));
        }
        self.status
            .web
            .iter()
            .for_each(|url| super::note(format_args!("the web viewer is at {url}")));
    }

    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        self.process.wait().await
    }

    pub fn gpu_socket(&self) -> PathBuf {
        self.folder.path().join(GPU_SOCKET)
    }

    /// Returns what a silent one has logged.
    pub async fn stop_for_log(mut self) -> String {
        let (output, mut log) = (self.process.stderr.take(), Vec::new());
        self.stop().await;
        if let Some(mut output) = output {
            let _ = timeout(STOP_DEADLINE, output.read_to_end(&mut log)).await;
        }
        String::from_utf8_lossy(&log).into_owned()
    }

    pub async fn stop(mut self) {
        ask_to_end(&self.process);
        if timeout(STOP_DEADLINE, self.process.wait()).await.is_err() {
            let _ = self.process.kill().await;
        }
    }
}
