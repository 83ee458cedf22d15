//! The backend as a child process, with its sockets in a private folder.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use virtgpud_base::limits::CHILD_POLL;
use virtgpud_base::logging::FILTER_VARIABLE;
use virtgpud_base::stdio::Blocking;
use virtgpud_config::Config;
use virtgpud_control::limits::{CLIENT_DEADLINE, LIST_DEADLINE};
use virtgpud_control::{Client, EncoderInfo, RendererInfo, Status};
use virtgpud_ipc::saving::INSTANCE_VARIABLE;

use super::child::{spawn, terminate, this_program};
use super::gpu_device::GpuDevice;
use super::guest_log::GuestLog;
use super::progress::note;
use super::registry::open_downloads;
use super::wiring::{GPU_SOCKET, Wiring};
use crate::limits::{MAX_GUEST_LINE, STOP_DEADLINE};

/// A socket's path must fit in 108 bytes.
const MAX_FOLDER_BYTES: usize = 60;

/// Where the backend's log goes.
#[derive(Default)]
pub enum BackendLog {
    Stderr,
    /// To our stderr, and into a guest's log.
    Kept(Arc<GuestLog>),
    /// Nowhere, but into the error if it does not start, and to [`Backend::stop_for_log`].
    #[default]
    Silent,
}

#[derive(Default)]
pub struct BackendOptions {
    pub log: BackendLog,
    /// The folders that the guest can write to. The private folder is made outside them.
    pub guest_folders: Vec<PathBuf>,
    /// The `instance` of the VM that will migrate to it.
    pub incoming: Option<String>,
}

/// A backend that is serving.
pub struct Backend {
    process: Child,
    /// The task that copies a [`BackendLog::Kept`]. It ends with the log.
    log_copier: Option<JoinHandle<()>>,
    pub client: Client,
    pub control: PathBuf,
    /// The backend's status at its start.
    pub status: Status,
    /// The private folder that holds its sockets.
    pub folder: TempDir,
}

impl Backend {
    /// Starts a backend with `config` and the connections of `wiring`, and returns once it is serving.
    pub async fn start(
        mut config: Config,
        wiring: Wiring,
        options: BackendOptions,
    ) -> Result<Self> {
        let folder = make_private_folder(&options.guest_folders)?;
        wiring.apply(&mut config, folder.path());
        if let Some(downloads) = &mut config.vm.remote.downloads {
            (_, *downloads) = open_downloads(downloads, options.guest_folders)?;
        }
        let control = config.vm.general.control.clone().unwrap_or_default();
        let mut command = this_program();
        command.args(config.to_arguments());
        command.env(FILTER_VARIABLE, std::env::var_os(FILTER_VARIABLE).unwrap_or("warn".into()));
        command.envs(options.incoming.map(|instance| (INSTANCE_VARIABLE, instance)));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(match options.log {
            BackendLog::Stderr => Stdio::inherit(),
            BackendLog::Kept(_) | BackendLog::Silent => Stdio::piped(),
        });
        // In a group of its own it misses Ctrl-C, and lives to give us a last screenshot.
        let mut process = spawn(command.process_group(0), "virtgpud")?;
        let mut log_copier = None;
        if let BackendLog::Kept(log) = options.log {
            log_copier = process.stderr.take().map(|output| tokio::spawn(copy_log(output, log)));
        }

        let serving = async {
            while !folder.path().join(GPU_SOCKET).exists() {
                sleep(CHILD_POLL).await;
            }
            // If it fails while starting, its exit says more than our broken connection.
            match Client::new(control.clone()).status().await {
                Ok(status) => status,
                Err(_) => std::future::pending().await,
            }
        };
        let status = tokio::select! {
            outcome = timeout(CLIENT_DEADLINE, serving) => outcome.context("the backend is stuck while starting")?,
            status = process.wait() => {
                finish_copying(log_copier).await;
                let log = process.wait_with_output().await?.stderr;
                bail!("the backend did not start ({}){}", status?, last_words(&log));
            }
        };
        // The socket may lie in a folder that a guest writes, or that its user removes.
        let client = Client::pinned(control.clone())?;
        Ok(Self { status, process, log_copier, client, control, folder })
    }

    /// Starts a backend for `device` and stops it again, to learn what its renderer can do.
    pub async fn try_renderer(mut config: Config, device: GpuDevice) -> Result<RendererInfo> {
        config.vm.general.unlisted = true;
        let backend = Self::start(config, Wiring::plain(device), BackendOptions::default()).await?;
        let renderer = backend.status.renderer.clone();
        backend.stop().await;
        Ok(renderer)
    }

    /// Starts a backend only to learn which H.264 encoder it gets.
    pub async fn try_encoder() -> Result<EncoderInfo> {
        let mut config = Config::default();
        config.vm.general.unlisted = true;
        config.vm.rendering.no_vulkan = true;
        let wiring = Wiring::plain(GpuDevice::Generic);
        let backend = Self::start(config, wiring, BackendOptions::default()).await?;
        let encoder = backend.client.try_encoder().await;
        backend.stop().await;
        encoder
    }

    /// The backend's own control socket, and its socket in the list of VMs if it is listed.
    pub async fn control_sockets(&self) -> Vec<PathBuf> {
        let mut sockets = vec![self.control.clone()];
        if let Some(name) = &self.status.name
            && let Ok(Ok(listed)) = timeout(LIST_DEADLINE, Client::named(name).status()).await
            && listed.pid == self.status.pid
        {
            sockets.push(virtgpud_control::list::socket_of(name));
        }
        sockets
    }

    /// Tells the user where the viewers are served.
    pub fn announce(&self) {
        for (head, address) in
            self.status.heads.iter().filter_map(|head| head.vnc.as_ref()).enumerate()
        {
            note(format_args!("VNC for head {head} is on {address}"));
        }
        if let Some(password) = &self.status.vnc_password {
            note(format_args!("the VNC password is {password}"));
        }
        if let Some(url) = &self.status.web_printable {
            note(format_args!("the web viewer is at {url}"));
        }
    }

    /// Lets go of the keys and buttons that scripts hold, and makes the monitors as they were at the start.
    pub(crate) async fn undo_changes(&self) -> Result<()> {
        let heads = self.client.status().await?.heads;
        for (head, (now, at_start)) in heads.iter().zip(&self.status.heads).enumerate() {
            if now.mode != at_start.mode {
                self.client.set_monitor(head, at_start.mode).await?;
            }
        }
        // That is refused if the guest reads no keyboard, and then nothing is held.
        let _ = self.client.release_all().await;
        Ok(())
    }

    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        self.process.wait().await
    }

    pub fn gpu_socket(&self) -> PathBuf {
        self.folder.path().join(GPU_SOCKET)
    }

    /// Stops a backend whose log is [`BackendLog::Silent`], and returns that log.
    pub async fn stop_for_log(mut self) -> String {
        let output = self.process.stderr.take();
        let mut log = Vec::new();
        self.stop().await;
        if let Some(mut output) = output {
            let _ = timeout(STOP_DEADLINE, output.read_to_end(&mut log)).await;
        }
        String::from_utf8_lossy(&log).into_owned()
    }

    pub async fn stop(mut self) {
        terminate(&self.process);
        if timeout(STOP_DEADLINE, self.process.wait()).await.is_err() {
            let _ = self.process.kill().await;
        }
        finish_copying(self.log_copier).await;
    }
}

/// The last line of a backend's log, to append to a message of ours.
fn last_words(log: &[u8]) -> String {
    match String::from_utf8_lossy(log).lines().last() {
        Some(line) => format!(": {}", line.trim_start_matches("virtgpud: ")),
        None => String::new(),
    }
}

/// Makes a folder for sockets that only this user can enter, and that no guest can write to.
fn make_private_folder(guest_folders: &[PathBuf]) -> io::Result<TempDir> {
    let is_shared = |path: &Path| {
        let real = path.canonicalize().unwrap_or_default();
        guest_folders.iter().any(|folder| real.starts_with(folder))
    };
    let is_fit = |path: &PathBuf| {
        path.is_absolute()
            && path.as_os_str().len() < MAX_FOLDER_BYTES
            && rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
            && !is_shared(path)
    };
    let candidates = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into()];
    tempfile::Builder::new()
        .prefix("virtgpud-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir_in(candidates.into_iter().find(is_fit).unwrap_or("/tmp".into()))
}

async fn copy_log(output: ChildStderr, log: Arc<GuestLog>) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    while let Ok(1..) = (&mut output).take(MAX_GUEST_LINE).read_until(b'\n', &mut line).await {
        log.add(&line);
        let _ = Blocking(io::stderr()).write_all(&line);
        line.clear();
    }
}

async fn finish_copying(log_copier: Option<JoinHandle<()>>) {
    if let Some(copier) = log_copier {
        let _ = timeout(STOP_DEADLINE, copier).await;
    }
}
