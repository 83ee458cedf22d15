//! QEMU for a throw-away guest, and the guest's console.

use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Error, Result, anyhow, bail};
use futures_util::future::OptionFuture;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};
use tokio::task::{JoinHandle, JoinSet};

use super::arch::ARCH;
use super::arrival::Arrival;
use super::backend::Backend;
use super::child::spawn_disposable;
use super::early_exit::EarlyExit;
use super::executor_link::{ExecutorLink, Greeting};
use super::guest_log::GuestLog;
use super::guest_spec::{CONSOLE, GuestSpec, NOTICES, PORT};
use super::monitor::Monitor;
use super::progress::note;
use super::protocol::Restored;
use super::ram::GuestRam;
use super::share::FileServers;
use crate::limits::MAX_GUEST_LINE;

// The last line of a kernel's panic has both of these.
const PANIC_REASON: &str = "Kernel panic - not syncing";
const PANIC_END: &str = "---[ end Kernel panic";

/// A throw-away guest's running QEMU, with the processes and connections that belong to it.
pub struct Machine {
    qemu: Child,
    qemu_log: PathBuf,
    /// Ends with QEMU, and tells whether that was because the guest has been saved.
    ends_by_save: Option<JoinHandle<bool>>,
    /// The tasks that read the console and the executor's port. One ends only if the guest fails.
    watchers: JoinSet<Error>,
    file_servers: FileServers,
    /// The executor's port of notices.
    notices: UnixStream,
    pub link: Arc<ExecutorLink>,
    pub log: Arc<GuestLog>,
}

impl Machine {
    /// Starts QEMU, and returns once it has connected to our sockets and has taken the `saved` guest, if there is one.
    /// Any other guest has yet to boot.
    pub async fn start(
        spec: &GuestSpec,
        ram: &GuestRam,
        saved: Option<Arrival>,
        backend: &Backend,
        log: Arc<GuestLog>,
    ) -> Result<Self> {
        let folder = backend.folder.path();
        let qemu_log = folder.join("qemu.log");
        let file_servers = FileServers::start(&spec.exports(), folder, spec.sandbox)?;
        spec.write_setup(folder, &backend.status)?;
        if let Some(problem) = spec.gpu_memory(&backend.status).and_then(|it| it.problem(true)) {
            note(problem);
        }
        let [console, port, notices] =
            [CONSOLE, PORT, NOTICES].map(|name| UnixListener::bind(folder.join(name)));
        let mut arguments = spec.qemu_arguments(folder, &backend.status);
        if let Some(saved) = &saved {
            arguments.await_restore(ARCH.machine_type, &saved.machine().machine_type);
        }
        let mut command = Command::new(&spec.qemu);
        ram.add_to(&mut arguments, &mut command);
        command.args(arguments.words);
        command.stdin(Stdio::null()).stdout(Stdio::null());
        command.stderr(std::fs::File::create(&qemu_log)?);
        let mut qemu = spawn_disposable(command.process_group(0), ARCH.qemu_package)?;

        let mut accept = async |listener: UnixListener| {
            tokio::select! {
                connection = listener.accept() => Ok(connection?.0),
                status = qemu.wait() => Err(qemu_exit_error(status?, &qemu_log)),
            }
        };
        let console = accept(console?).await?;
        let port = accept(port?).await?;
        let notices = accept(notices?).await?;
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)?;
        let greeting =
            if saved.is_some() { Greeting::AfterRestore(seed) } else { Greeting::AfterBoot };
        let mut watchers = JoinSet::new();
        let (link, serving) =
            ExecutorLink::new(port, greeting, spec.environment.clone(), log.clone());
        watchers.spawn(until_failure(watch_console(console, log.clone())));
        watchers.spawn(until_failure(serving));
        let ends_by_save = Some(tokio::spawn(ends_by_save(folder.to_owned())));
        let mut machine =
            Self { qemu, qemu_log, ends_by_save, watchers, file_servers, notices, link, log };
        if let Some(saved) = saved
            && let Err(cause) = machine.restore(saved, seed, backend).await
        {
            machine.stop().await;
            return Err(cause);
        }
        Ok(machine)
    }

    async fn restore(&mut self, saved: Arrival, seed: [u8; 32], backend: &Backend) -> Result<()> {
        tokio::select! {
            outcome = saved.deliver(&backend.client, backend.folder.path(), None) => outcome?,
            failure = self.failed() => return Err(failure),
        }
        let notice = Restored { seed, now: SystemTime::UNIX_EPOCH.elapsed()? };
        Ok(self.notices.write_all(&notice.encode()).await?)
    }

    /// Waits until the guest has failed or ended, and returns why.
    pub async fn failed(&mut self) -> Error {
        let status = tokio::select! {
            // The end of a file server may well be why the rest has failed.
            biased;
            failure = self.file_servers.failed() => return failure,
            Some(failure) = self.watchers.join_next() => return failure.unwrap_or_else(Error::from),
            status = self.qemu.wait() => status,
        };
        let was_saved = OptionFuture::from(self.ends_by_save.as_mut()).await;
        self.ends_by_save = None;
        match (was_saved, status) {
            (Some(Ok(true)), _) => EarlyExit::Saved.into(),
            (_, Ok(status)) => qemu_exit_error(status, &self.qemu_log),
            (_, Err(cause)) => cause.into(),
        }
    }

    /// Kills QEMU and the file servers. The guest keeps nothing that needs a clean shutdown.
    pub async fn stop(mut self) {
        let _ = self.qemu.kill().await;
        self.file_servers.stop().await;
    }
}

async fn ends_by_save(folder: PathBuf) -> bool {
    let Some(monitor) = Monitor::connect(&folder).await else { return false };
    monitor.ends_by_order().await
}

/// Explains an exit of QEMU that nobody has asked for.
fn qemu_exit_error(status: ExitStatus, log: &Path) -> Error {
    if status.success() {
        return EarlyExit::Shutdown.into();
    }
    anyhow!(
        "QEMU failed ({status}); `virtgpud doctor` may know why. {}",
        std::fs::read_to_string(log).unwrap_or_default().trim()
    )
}

/// Returns the error of `watcher`. If its stream merely ends, this waits for ever, because QEMU's
/// exit will say more.
async fn until_failure(watcher: impl Future<Output = Result<()>>) -> Error {
    match watcher.await {
        Ok(()) => std::future::pending().await,
        Err(failure) => failure,
    }
}

/// Copies the guest's console into `log`, and fails if the kernel panics.
async fn watch_console(serial: UnixStream, log: Arc<GuestLog>) -> Result<()> {
    let mut serial = BufReader::new(serial);
    let mut line = Vec::new();
    while let Ok(1..) = (&mut serial).take(MAX_GUEST_LINE).read_until(b'\n', &mut line).await {
        log.add(&line);
        let text = String::from_utf8_lossy(&line);
        if text.contains(PANIC_END)
            && let Some((_, reason)) = text.split_once(PANIC_REASON)
        {
            let reason = reason.trim_matches([':', ' ', ']', '-', '\r', '\n']);
            bail!(EarlyExit::Panic(reason.escape_debug().to_string()));
        }
        line.clear();
    }
    Ok(())
}
