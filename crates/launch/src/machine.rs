//! QEMU for a throw-away guest, and the guest's console.

use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Error, Result, anyhow, bail};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

use super::arch::ARCH;
use super::child::spawn_disposable;
use super::executor_link::ExecutorLink;
use super::guest_log::GuestLog;
use super::guest_spec::{CONSOLE, GuestSpec, PORT};
use super::share::Share;
use super::{Backend, EarlyExit};
use crate::limits::MAX_GUEST_LINE;

const PANIC_START: &str = "Kernel panic - not syncing";
const PANIC_END: &str = "---[ end Kernel panic";

pub struct Machine {
    qemu: Child,
    qemu_log: PathBuf,
    /// They end only with bad news.
    watchers: JoinSet<Error>,
    share: Share,
    pub link: Arc<ExecutorLink>,
    pub log: Arc<GuestLog>,
}

impl Machine {
    pub async fn start(job: &GuestSpec, backend: &Backend, log: Arc<GuestLog>) -> Result<Self> {
        let (folder, qemu_log) = (backend.folder.path(), backend.folder.path().join("qemu.log"));
        let share = Share::start(job, folder).await?;
        job.write(folder, &share, &backend.status)?;
        if let Some(problem) = job.gpu_memory(&backend.status).and_then(|it| it.problem(true)) {
            super::note(problem);
        }
        let [console, port] = [CONSOLE, PORT].map(|name| UnixListener::bind(folder.join(name)));
        let mut command = Command::new(&job.qemu);
        command.args(job.qemu_arguments(folder, &share, &backend.status).words);
        command.stdin(Stdio::null()).stdout(Stdio::null());
        command.stderr(std::fs::File::create(&qemu_log)?);
        let mut qemu = spawn_disposable(command.process_group(0), ARCH.qemu_package)?;

        let mut accept = async |listener: UnixListener| {
            tokio::select! {
                connection = listener.accept() => Ok(connection?.0),
                status = qemu.wait() => Err(qemu_ending(status?, &qemu_log)),
            }
        };
        let (console, port) = (accept(console?).await?, accept(port?).await?);
        let mut watchers = JoinSet::new();
        let (link, work) = ExecutorLink::new(port, job.environment.clone(), log.clone());
        watchers.spawn(until_bad_news(watch_console(console, log.clone())));
        watchers.spawn(until_bad_news(work));
        Ok(Self { qemu, qemu_log, watchers, share, link, log })
    }

    /// Waits until the guest has failed or ended.
    pub async fn failed(&mut self) -> Error {
        tokio::select! {
            Some(news) = self.watchers.join_next() => news.unwrap_or_else(Error::from),
            failure = self.share.failed() => failure,
            status = self.qemu.wait() => {
                status.map_or_else(Error::from, |status| qemu_ending(status, &self.qemu_log))
            }
        }
    }

    /// The guest keeps nothing that needs a clean shutdown.
    pub async fn stop(mut self) {
        let _ = self.qemu.kill().await;
        self.share.stop().await;
    }
}

fn qemu_ending(status: ExitStatus, log: &Path) -> Error {
    if status.success() {
        return EarlyExit::Shutdown.into();
    }
    anyhow!(
        "QEMU failed ({status}); `virtgpud doctor` may know why. {}",
        std::fs::read_to_string(log).unwrap_or_default().trim()
    )
}

/// A stream that merely ends is no news: QEMU's exit says more.
async fn until_bad_news(watcher: impl Future<Output = Result<()>>) -> Error {
    match watcher.await {
        Ok(()) => std::future::pending().await,
        Err(news) => news,
    }
}

async fn watch_console(serial: UnixStream, log: Arc<GuestLog>) -> Result<()> {
    let (mut serial, mut line) = (BufReader::new(serial), Vec::new());
    while let Ok(1..) = (&mut serial).take(MAX_GUEST_LINE).read_until(b'\n', &mut line).await {
        log.add(&line);
        let text = String::from_utf8_lossy(&line);
        if let Some((_, reason)) = text.split_once(PANIC_START).filter(|_| text.contains(PANIC_END))
        {
            bail!(EarlyExit::Panic(
                reason.trim_matches([':', ' ', ']', '-', '\r', '\n']).escape_debug().to_string()
            ));
        }
        line.clear();
    }
    Ok(())
}
