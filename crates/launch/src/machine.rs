//! QEMU for a throw-away guest, and the guest's console.

use std::fs::{self, File};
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
use virtgpud_saved::SavedVm;

use super::arch::ARCH;
use super::backend::Backend;
use super::bare_guest;
use super::child::spawn_disposable;
use super::early_exit::EarlyExit;
use super::executor_link::{ExecutorLink, Greeting};
use super::guest_log::GuestLog;
use super::guest_spec::{CONSOLE, Devices, GuestSpec, MACHINE_FOLDER, NOTICES, PORT};
use super::monitor::Monitor;
use super::protocol::Notice;
use super::ram::GuestRam;
use super::share::FileServers;
use super::template::TemplateKind;
use crate::limits::MAX_GUEST_LINE;

// The last line of a kernel's panic has both of these.
const PANIC_REASON: &str = "Kernel panic - not syncing";
const PANIC_END: &str = "---[ end Kernel panic";
/// QEMU's stderr, in the machine's folder.
const QEMU_LOG: &str = "qemu.log";

/// How a machine gets its guest.
pub enum Beginning {
    Boot,
    /// A boot without our devices, to make a bare template.
    BareBoot,
    Template(TemplateKind, SavedVm),
    /// A guest that the user has saved.
    Saved(SavedVm),
}

impl Beginning {
    fn devices(&self) -> Devices {
        match self {
            Self::BareBoot => Devices::None,
            Self::Template(TemplateKind::Bare, _) => Devices::Hotplugged,
            _ => Devices::All,
        }
    }
}

/// A throw-away guest's running QEMU, with the processes and connections that belong to it.
pub struct Machine {
    qemu: Child,
    /// The folder of its sockets and files.
    pub folder: PathBuf,
    pub ram: GuestRam,
    /// Ends with QEMU, and tells whether that was because the guest has been saved.
    ends_by_save: Option<JoinHandle<bool>>,
    /// The tasks that read the console and the executor's port. One ends only if the guest fails.
    watchers: JoinSet<Error>,
    file_servers: FileServers,
    /// The executor's port of notices.
    notices: UnixStream,
    /// For the guest's random numbers.
    seed: [u8; 32],
}

impl Machine {
    /// Starts QEMU, and returns once it has connected to our sockets and has taken the saved guest, if there is one.
    /// Any other guest has yet to boot. A machine that has served this backend before must have been stopped.
    pub async fn start(
        spec: &GuestSpec,
        mut beginning: Beginning,
        backend: &Backend,
        link: &Arc<ExecutorLink>,
        log: &Arc<GuestLog>,
    ) -> Result<Self> {
        let devices = beginning.devices();
        let ram = GuestRam::new(spec.ram_bytes())?;
        let folder = backend.folder.path().join(MACHINE_FOLDER);
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder)?;
        let mut arguments = spec.qemu_arguments(backend.folder.path(), &backend.status, devices);
        match &mut beginning {
            Beginning::Template(_, saved) | Beginning::Saved(saved) => {
                saved.preload(ram.0.clone());
                arguments.await_restore(ARCH.machine_type, &saved.machine.machine_type);
            }
            Beginning::Boot | Beginning::BareBoot => {
                let initrd = spec.write_setup(&folder, &backend.status, devices)?;
                arguments.words.extend(["-initrd".into(), initrd.into()]);
            }
        }
        let options = spec.lasting_options(&backend.status);
        arguments.add_guest_options(&options);
        let exports = if devices == Devices::None { Vec::new() } else { spec.exports() };
        let file_servers = FileServers::start(&exports, &folder, spec.sandbox)?;
        let [console, port, notices] =
            [CONSOLE, PORT, NOTICES].map(|name| UnixListener::bind(folder.join(name)));
        let mut command = Command::new(&spec.qemu);
        ram.add_to(&mut arguments, &mut command);
        command.args(arguments.words);
        command.stdin(Stdio::null()).stdout(Stdio::null());
        command.stderr(File::create(folder.join(QEMU_LOG))?);
        let mut qemu = spawn_disposable(command.process_group(0), ARCH.qemu_package)?;

        let mut accept = async |listener: UnixListener| {
            tokio::select! {
                connection = listener.accept() => Ok(connection?.0),
                status = qemu.wait() => Err(qemu_exit_error(status?, &folder)),
            }
        };
        let console = accept(console?).await?;
        let port = accept(port?).await?;
        let notices = accept(notices?).await?;
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)?;
        let greeting = match beginning {
            Beginning::Saved(_) => Greeting::AfterRestore(seed),
            _ => Greeting::AfterBoot,
        };
        let mut watchers = JoinSet::new();
        watchers.spawn(until_failure(watch_console(console, log.clone())));
        watchers.spawn(until_failure(link.clone().serve_port(port, greeting, log.clone())));
        let ends_by_save =
            spec.wiring.has_monitor.then(|| tokio::spawn(ends_by_save(folder.clone())));
        let mut machine =
            Self { qemu, folder, ram, ends_by_save, watchers, file_servers, notices, seed };

        let folder = machine.folder.clone();
        let restoring = async {
            match beginning {
                Beginning::Boot | Beginning::BareBoot => Ok(()),
                Beginning::Saved(saved) => backend.client.restore(saved).await,
                Beginning::Template(TemplateKind::Whole, mut saved) => {
                    // A template gets its folders and its user only now.
                    saved.machine.guest_options = options;
                    backend.client.restore(saved).await
                }
                Beginning::Template(TemplateKind::Bare, saved) => {
                    bare_guest::restore(&folder, saved, arguments.hotplugged.unwrap_or_default())
                        .await
                }
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = restoring => outcome,
            failure = machine.failed() => Err(failure),
        };
        if let Err(cause) = outcome {
            machine.stop().await;
            return Err(cause);
        }
        Ok(machine)
    }

    /// Gives the guest the time, new random numbers, and the `settings` that its init waits for, if it does.
    pub async fn notify(&mut self, settings: Vec<u8>) -> Result<()> {
        let notice = Notice { seed: self.seed, now: SystemTime::UNIX_EPOCH.elapsed()?, settings };
        // If QEMU has gone, its exit says more.
        let _ = self.notices.write_all(&notice.encode()).await;
        Ok(())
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
            (_, Ok(status)) => qemu_exit_error(status, &self.folder),
            (_, Err(cause)) => cause.into(),
        }
    }

    /// Kills QEMU and the file servers. The guest keeps nothing that needs a clean shutdown.
    pub async fn stop(mut self) {
        self.watchers.shutdown().await;
        let _ = self.qemu.kill().await;
        self.file_servers.stop().await;
    }
}

async fn ends_by_save(folder: PathBuf) -> bool {
    let Some(monitor) = Monitor::connect(&folder).await else { return false };
    monitor.ends_by_order().await
}

/// Explains an exit of QEMU that nobody has asked for.
fn qemu_exit_error(status: ExitStatus, folder: &Path) -> Error {
    if status.success() {
        return EarlyExit::Shutdown.into();
    }
    anyhow!(
        "QEMU failed ({status}); `virtgpud doctor` may know why. {}",
        fs::read_to_string(folder.join(QEMU_LOG)).unwrap_or_default().trim()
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
