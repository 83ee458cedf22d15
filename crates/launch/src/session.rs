//! One throw-away guest with its backend, from their start to their end.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use futures_util::future::OptionFuture;
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};
use virtgpud_base::limits::CHILD_POLL;
use virtgpud_base::sys::Signals;
use virtgpud_config::Config;
use virtgpud_control::limits::DEFAULT_WAIT;
use virtgpud_control::{Client, HeadStatus, Processes, Status};

use super::arrival::{Arrival, Origin};
use super::artifacts::Artifacts;
use super::guest_log::GuestLog;
use super::machine::Machine;
use super::protocol::{GRACE, Request};
use super::ram::GuestRam;
use super::service::{SOCKET, Service};
use super::{Backend, BackendLog, BackendOptions, EarlyExit, GuestCommand, GuestSpec, note};
use crate::limits::{BOOT_DEADLINE, STOP_DEADLINE};

/// A guest of `run` or `start`, as its launcher owns it.
pub struct Session {
    backend: Backend,
    machine: Machine,
    service: Service,
    artifacts: Artifacts,
    signals: Signals,
    has_desktop: bool,
}

impl Session {
    /// Starts the backend and QEMU. The guest has yet to [boot](Self::boot), or to go on from the `saved` file.
    pub async fn start(
        spec: &GuestSpec,
        config: Config,
        artifacts: Artifacts,
        saved: Option<PathBuf>,
    ) -> Result<Self> {
        ensure!(
            saved.is_none() || spec.wiring.has_monitor,
            "a guest can be restored only with its GPU over vfio-user, which takes QEMU 10.1"
        );
        let mut saved =
            OptionFuture::from(saved.map(Origin::File).map(Arrival::open)).await.transpose()?;
        let ram = GuestRam::new(spec.memory_bytes >> 20 << 20)?;
        saved.iter_mut().for_each(|saved| saved.preload(&ram));
        let signals = Signals::new()?;
        let log = Arc::<GuestLog>::default();
        let options = BackendOptions {
            log: BackendLog::Kept(log.clone()),
            guest_folders: spec.folders.writable().collect(),
            incoming: None,
        };
        let backend = Backend::start(config, spec.wiring, options).await?;
        backend.announce();
        let guest = async {
            let machine = Machine::start(spec, &ram, saved, &backend, log).await?;
            let service = Service::start(
                backend.folder.path().join(SOCKET),
                &backend.control_sockets().await,
                &spec.working_folder,
                machine.link.clone(),
                machine.log.clone(),
            )?;
            Ok((machine, service))
        };
        match guest.await {
            Ok((machine, service)) => {
                let has_desktop = spec.desktop.is_some();
                Ok(Self { backend, machine, service, artifacts, signals, has_desktop })
            }
            Err(error) => {
                backend.stop().await;
                Err(error)
            }
        }
    }

    /// Runs `work`. It is cut short if the guest or its backend fails, or a signal or `stop` comes.
    pub async fn guard<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let backend_status = tokio::select! {
            outcome = work => return outcome,
            failure = self.machine.failed() => return Err(failure),
            status = self.backend.exited() => status?,
            number = self.signals.next() => return Err(EarlyExit::Signal(number).into()),
            () = self.service.stop_requested() => return Err(EarlyExit::Stopped.into()),
        };
        // A backend ends by itself when QEMU goes, whose exit says more.
        if backend_status.success()
            && let Ok(failure) = timeout(STOP_DEADLINE, self.machine.failed()).await
        {
            return Err(failure);
        }
        Err(anyhow!("the backend ended ({backend_status})"))
    }

    /// Waits until the guest takes commands, and begins the recordings. With `has_command`, the guest
    /// ends when one command does.
    pub async fn boot(&mut self, has_command: bool) -> Result<()> {
        let link = self.machine.link.clone();
        let booted = timeout(BOOT_DEADLINE, link.ready());
        let too_slow = |_| anyhow!("the guest has not booted in {BOOT_DEADLINE:?}");
        self.guard(async { booted.await.map_err(too_slow) }).await?;
        self.artifacts.begin(&self.backend, has_command).await
    }

    /// Waits until the guest's desktop, if it has one, shows a picture.
    ///
    /// Weston takes clients before it has drawn, and the pointer has no place on a dark screen.
    pub async fn wait_for_desktop(&mut self) -> Result<()> {
        let client = self.backend.client.clone();
        let has_desktop = self.has_desktop;
        let is_dark = |head: &HeadStatus| head.mode.is_some() && head.picture.is_none();
        let shown = timeout(BOOT_DEADLINE, async {
            while has_desktop && client.status().await?.heads.first().is_some_and(is_dark) {
                sleep(CHILD_POLL).await;
            }
            Ok(())
        });
        let too_slow = |_| anyhow!("the desktop has shown nothing in {BOOT_DEADLINE:?}");
        self.guard(async { shown.await.map_err(too_slow)? }).await
    }

    /// Starts a command in the guest. With `has_input`, it gets our stdin.
    pub fn spawn(&self, request: Request, has_input: bool) -> Result<GuestCommand> {
        let (ours, theirs) = UnixStream::pair()?;
        tokio::spawn(self.machine.link.clone().relay(theirs));
        Ok(GuestCommand::start(ours, request, has_input)?)
    }

    /// Ends the guest, and saves its pictures and recordings. `outcome` is the exit status or the
    /// error so far; a GPU reset or a failed recording turns a success into an error.
    pub async fn end(mut self, outcome: Result<u8>, command: Option<GuestCommand>) -> Result<u8> {
        let signal = EarlyExit::signal_after(&outcome);
        let outcome = check_renderer(outcome, &self.backend.client).await;
        self.artifacts.stop_recordings(&outcome, &self.backend.client).await;
        let link = self.machine.link.clone();
        if let Some(signal) = signal.filter(|_| link.is_ready()) {
            let finishing = async {
                link.finish(signal).await;
                if let Some(mut command) = command {
                    // Its traps may have had something to say.
                    let _ = command.wait().await;
                }
            };
            tokio::select! {
                _ = timeout(GRACE + STOP_DEADLINE, finishing) => {}
                _ = self.machine.failed() => {}
                _ = self.signals.next_anew() => {}
            }
        }
        let reason = outcome.as_ref().err().map(|error| format!("{error:#}"));
        link.close(reason.unwrap_or("the guest's own command has ended".into()));

        let outcome = self.artifacts.conclude(outcome, &self.machine.log).await;
        self.machine.stop().await;
        self.backend.stop().await;
        let is_as_asked = matches!(EarlyExit::of(&outcome), Some(EarlyExit::Stopped));
        let problem = outcome.as_ref().err().filter(|_| !is_as_asked);
        self.service.end(problem.map(|error| format!("{error:#}"))).await;
        outcome
    }
}

/// After a GPU reset, neither the command's status nor its pictures can be believed.
async fn check_renderer(outcome: Result<u8>, client: &Client) -> Result<u8> {
    let is_success =
        matches!((&outcome, EarlyExit::of(&outcome)), (Ok(0), _) | (_, Some(EarlyExit::Stopped)));
    if let Some(EarlyExit::Signal(_) | EarlyExit::OutputClosed) = EarlyExit::of(&outcome) {
        return outcome;
    }
    let limit = if is_success { DEFAULT_WAIT } else { Duration::ZERO };
    let problem = match settled_status(client, limit).await {
        Ok((status, _)) if status.device.gpu_resets > 0 => {
            let Processes { renderer, vulkan_renderer, .. } = status.processes;
            let failure = match (renderer.last_failure, vulkan_renderer.last_failure) {
                (None, Some(cause)) => format!("Vulkan renderer {cause}"),
                (cause, _) => format!("renderer {}", cause.as_deref().unwrap_or("failed")),
            };
            anyhow!("the GPU was reset during the run, as the {failure}")
        }
        // A failure that is known already says more than a doubt.
        _ if !is_success => return outcome,
        Ok((_, true)) => return outcome,
        Ok((_, false)) => {
            anyhow!("the renderer is stuck, so the guest's last 3D work was never done")
        }
        Err(cause) => cause.context("cannot tell whether the GPU has worked to the end"),
    };
    if let Err(error) = outcome {
        note(format_args!("{error:#}"));
    }
    Err(problem)
}

/// Waits for up to `limit` until the renderer is seen to be idle, to make progress, or to have
/// been replaced. Returns the last status, and whether that was seen.
async fn settled_status(client: &Client, limit: Duration) -> Result<(Status, bool)> {
    let deadline = Instant::now() + limit;
    let mut stalled_before = 0.0;
    loop {
        let status = match client.status().await {
            Ok(status) => status,
            // A console that has died just now is replaced at once.
            Err(_) => client.status().await?,
        };
        let stalled = status.device.stalled_seconds;
        let has_settled =
            stalled == 0.0 || stalled < stalled_before || status.device.gpu_resets > 0;
        if has_settled || Instant::now() >= deadline {
            return Ok((status, has_settled));
        }
        stalled_before = stalled;
        sleep(CHILD_POLL).await;
    }
}
