//! One throw-away guest with its backend, from their start to their end.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, ensure};
use futures_util::future::OptionFuture;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use virtgpud_base::limits::CHILD_POLL;
use virtgpud_base::sys::Signals;
use virtgpud_config::Config;
use virtgpud_control::limits::DEFAULT_WAIT;
use virtgpud_control::{Client, Processes, Status};

use super::arrival::open_file;
use super::artifacts::Artifacts;
use super::executor_link::ExecutorLink;
use super::guest_command::nowhere;
use super::guest_log::GuestLog;
use super::machine::Machine;
use super::protocol::{GRACE, Request};
use super::service::{ResetRequest, SOCKET, Service};
use super::template::Template;
use super::{
    Backend, BackendLog, BackendOptions, EarlyExit, GuestCommand, GuestSpec, QemuProgram, note,
    publish,
};
use crate::limits::STOP_DEADLINE;

/// A guest of `run` or `start`, as its launcher owns it. The module `boot` brings its machine up.
pub struct Session {
    pub(crate) spec: GuestSpec,
    pub(crate) backend: Backend,
    /// `None` until one has started.
    pub(crate) machine: Option<Machine>,
    pub(crate) link: Arc<ExecutorLink>,
    pub(crate) log: Arc<GuestLog>,
    /// The file from which the user has asked the guest to go on.
    pub(crate) saved: Option<(PathBuf, Arc<File>)>,
    pub(crate) template: Option<Template>,
    service: Service,
    _published_ports: JoinSet<()>,
    artifacts: Artifacts,
    signals: Signals,
}

impl Session {
    /// Starts the backend. The guest has yet to [boot](Self::boot), or to go on from the `saved` file.
    pub async fn start(
        spec: GuestSpec,
        config: Config,
        artifacts: Artifacts,
        saved: Option<PathBuf>,
    ) -> Result<Self> {
        ensure!(
            saved.is_none() || spec.wiring.has_monitor,
            "a guest can be restored only with its GPU over vfio-user, which takes QEMU 10.1"
        );
        let saved = saved.map(|path| open_file(&path).map(|file| (path, file))).transpose()?;
        let signals = Signals::new()?;
        let log = Arc::<GuestLog>::default();
        let image_variables = spec.root.environment(spec.desktop.is_some());
        let link = ExecutorLink::new([image_variables, spec.environment.clone()].concat());
        let _published_ports = publish::serve(&spec.ports, &link).await?;
        let options = BackendOptions {
            log: BackendLog::Kept(log.clone()),
            guest_folders: spec.folders.writable().collect(),
            incoming: None,
        };
        let qemu = QemuProgram::new(&spec.qemu);
        let (backend, qemu_version) =
            tokio::join!(Backend::start(config.clone(), spec.wiring, options), qemu.version_text());
        let backend = backend?;
        backend.announce();
        if let Some(problem) = spec.gpu_memory(&backend.status).and_then(|it| it.problem(true)) {
            note(problem);
        }
        let prepared = async {
            let template = Template::find(&spec, &config, &backend.status, qemu_version?)?;
            spec.folders.save(backend.folder.path())?;
            let service = Service::start(
                backend.folder.path().join(SOCKET),
                &backend.control_sockets().await,
                &spec.working_folder,
                link.clone(),
                log.clone(),
            )?;
            Ok((template, service))
        };
        match prepared.await {
            Ok((template, service)) => Ok(Self {
                spec,
                backend,
                machine: None,
                link,
                log,
                saved,
                template,
                service,
                _published_ports,
                artifacts,
                signals,
            }),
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
            failure = failure_of(&mut self.machine) => return Err(failure),
            status = self.backend.exited() => status?,
            number = self.signals.next() => return Err(EarlyExit::Signal(number).into()),
            () = self.service.stop_requested() => return Err(EarlyExit::Stopped.into()),
        };
        // A backend ends by itself when QEMU goes, whose exit says more.
        if backend_status.success()
            && let Ok(failure) = timeout(STOP_DEADLINE, failure_of(&mut self.machine)).await
        {
            return Err(failure);
        }
        Err(anyhow!("the backend ended ({backend_status})"))
    }

    /// Waits until the guest takes commands, and begins the recordings. With `has_command`, the guest
    /// ends when one command does.
    pub async fn boot(&mut self, has_command: bool) -> Result<()> {
        self.bring_up().await?;
        if self.saved.is_some() {
            note("the VM is restored");
        }
        self.artifacts.begin(&self.backend, has_command).await
    }

    /// The requests of `virtgpud reset`, which are refused before the first call.
    pub fn accept_resets(&self) -> mpsc::UnboundedReceiver<ResetRequest> {
        self.service.accept_resets()
    }

    /// Replaces the guest with a new one. The backend stays, and with it the viewers and the recordings.
    pub async fn reset(&mut self) -> Result<()> {
        // A monitor can be changed only while there is a machine to tell.
        self.backend.undo_changes().await?;
        self.bring_up().await
    }

    pub(crate) async fn stop_machine(&mut self) {
        OptionFuture::from(self.machine.take().map(Machine::stop)).await;
        self.link.restart();
    }

    /// Starts a command in the guest. With `has_input`, it gets our stdin.
    pub fn spawn(&self, request: Request, has_input: bool) -> Result<GuestCommand> {
        Ok(GuestCommand::start(self.link.open()?, request, has_input)?)
    }

    /// Starts a command whose output is dropped.
    pub fn spawn_unheard(&self, request: Request) -> Result<GuestCommand> {
        Ok(GuestCommand::start_on(self.link.open()?, request, None, [nowhere()?, nowhere()?]))
    }

    /// Ends the guest, and saves its pictures and recordings. `outcome` is the exit status or the
    /// error so far; a GPU reset or a failed recording turns a success into an error.
    pub async fn end(mut self, outcome: Result<u8>, command: Option<GuestCommand>) -> Result<u8> {
        let signal = EarlyExit::signal_after(&outcome);
        let outcome = check_renderer(outcome, &self.backend.client).await;
        self.artifacts.stop_recordings(&outcome, &self.backend.client).await;
        let link = self.link.clone();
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
                _ = failure_of(&mut self.machine) => {}
                _ = self.signals.next_anew() => {}
            }
        }
        let reason = outcome.as_ref().err().map(|error| format!("{error:#}"));
        link.close(reason.unwrap_or("the guest's own command has ended".into()));

        // A guest that has not even started leaves no evidence.
        let log = self.machine.is_some().then_some(&*self.log);
        let outcome = self.artifacts.conclude(outcome, log).await;
        OptionFuture::from(self.machine.map(Machine::stop)).await;
        self.backend.stop().await;
        let is_as_asked = matches!(EarlyExit::of(&outcome), Some(EarlyExit::Stopped));
        let problem = outcome.as_ref().err().filter(|_| !is_as_asked);
        self.service.end(problem.map(|error| format!("{error:#}"))).await;
        outcome
    }
}

/// Waits until the machine, if there is one, has failed or ended.
async fn failure_of(machine: &mut Option<Machine>) -> Error {
    match machine {
        Some(machine) => machine.failed().await,
        None => std::future::pending().await,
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
