//! One throw-away guest, from QEMU's start to its end.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::backend::Backend;
use super::job::{CONSOLE, Job, PORTS};
use super::qemu;
use crate::limits::{MAX_CONSOLE_BYTES, MAX_GUEST_LINE};
use crate::sync::lock;

const PANIC_START: &str = "Kernel panic - not syncing";
const PANIC_END: &str = "---[ end Kernel panic";

/// Why a session is over before its command is.
#[derive(Debug, thiserror::Error)]
pub enum Ending {
    #[error("the guest's kernel panicked: {0}")]
    Panic(String),
    #[error("the guest shut down before the command ended")]
    Shutdown,
    #[error("the command's output is no longer read")]
    OutputClosed,
    #[error("the command has not ended after {0:?}")]
    Timeout(std::time::Duration),
    #[error("interrupted by signal {0}")]
    Signal(u8),
}

pub struct Session {
    qemu: Child,
    qemu_log: std::path::PathBuf,
    lines: BufReader<UnixStream>,
    /// They end only with bad news.
    watchers: JoinSet<anyhow::Error>,
    /// How much of stdout and of stderr has been passed on.
    passed: [watch::Receiver<u64>; 2],
    console: Arc<Mutex<VecDeque<u8>>>,
}

impl Session {
    pub async fn start(job: &Job, backend: &Backend, forward_stdin: bool) -> Result<Self> {
        let folder = backend.folder.path();
        let (share, qemu_log) = (folder.join("share"), folder.join("qemu.log"));
        job.write(&share, &backend.status)?;
        let listeners = [CONSOLE]
            .iter()
            .chain(&PORTS)
            .map(|name| UnixListener::bind(folder.join(name)))
            .collect::<io::Result<Vec<_>>>()?;
        let mut command = Command::new(&job.qemu);
        command
            .args(job.qemu_arguments(folder, &share, backend.status.heads.len()).0)
            .process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(std::fs::File::create(&qemu_log)?);
        let mut qemu = super::spawn(command.kill_on_drop(true), qemu::PACKAGE)?;

        let mut accept = async |index: usize| {
            tokio::select! {
                connection = listeners[index].accept() => Ok(connection?.0),
                status = qemu.wait() => Err(qemu_ending(status?, &qemu_log)),
            }
        };
        let (serial, lines, stdout, stderr, stdin) = (
            accept(0).await?,
            accept(1).await?,
            accept(2).await?,
            accept(3).await?,
            accept(4).await?,
        );

        let (mut watchers, console) = (JoinSet::new(), Arc::default());
        watchers.spawn(until_bad_news(watch_console(serial, Arc::clone(&console))));
        let outputs = [(stdout, own(io::stdout())?), (stderr, own(io::stderr())?)];
        let passed = outputs.map(|(from, to)| {
            let (count, passed) = watch::channel(0);
            watchers.spawn(until_bad_news(pass_on(from, to, count)));
            passed
        });
        let input = if forward_stdin { Some(own(io::stdin())?) } else { None };
        watchers.spawn(until_bad_news(feed(input, stdin)));
        Ok(Self { qemu, qemu_log, lines: BufReader::new(lines), watchers, passed, console })
    }

    /// Waits until the guest is set up, and only the command is missing.
    pub async fn boot(&mut self) -> Result<()> {
        self.expect("ready").await.map(drop)
    }

    /// Returns the command's status, once all its output has been passed on.
    pub async fn run(&mut self) -> Result<u8> {
        self.lines.write_all(b"go\n").await?;
        let report = self.expect("exited").await?;
        let numbers =
            report.split(' ').map(str::parse).collect::<Result<Vec<u64>, _>>().unwrap_or_default();
        let [status, out, err] = numbers[..] else {
            bail!("the guest's report is garbled: {report:?}")
        };
        for (passed, total) in self.passed.iter_mut().zip([out, err]) {
            tokio::select! {
                biased;
                Ok(()) = async { passed.wait_for(|&passed| passed >= total).await.map(drop) } => {}
                Some(news) = self.watchers.join_next() => return Err(news?),
            }
        }
        Ok(status as u8)
    }

    /// The rest of the guest's next line, which must start with `word`.
    async fn expect(&mut self, word: &str) -> Result<String> {
        let (mut line, mut lines) = (String::new(), (&mut self.lines).take(MAX_GUEST_LINE));
        tokio::select! {
            Ok(1..) = lines.read_line(&mut line) => {}
            Some(news) = self.watchers.join_next() => return Err(news?),
            status = self.qemu.wait() => return Err(qemu_ending(status?, &self.qemu_log)),
        }
        let rest = line.strip_prefix(word).with_context(|| {
            format!("in the guest, {}", line.trim().trim_start_matches("failed ").escape_debug())
        })?;
        Ok(rest.trim().to_owned())
    }

    /// The end of what the guest has written to its console.
    pub fn console(&self) -> Vec<u8> {
        lock(&self.console).iter().copied().collect()
    }

    /// The guest keeps nothing that needs a clean shutdown.
    pub async fn stop(mut self) {
        let _ = self.qemu.kill().await;
    }
}

fn qemu_ending(status: std::process::ExitStatus, log: &std::path::Path) -> anyhow::Error {
    if status.success() {
        return Ending::Shutdown.into();
    }
    anyhow!(
        "QEMU failed ({status}); `virtgpud doctor` may know why. {}",
        std::fs::read_to_string(log).unwrap_or_default().trim()
    )
}

fn own(stream: impl AsFd) -> io::Result<tokio::fs::File> {
    Ok(std::fs::File::from(stream.as_fd().try_clone_to_owned()?).into())
}

/// A stream that merely ends is no news: QEMU's exit says more.
async fn until_bad_news(watcher: impl Future<Output = Result<()>>) -> anyhow::Error {
    match watcher.await {
        Ok(()) => std::future::pending().await,
        Err(news) => news,
    }
}

async fn watch_console(serial: UnixStream, log: Arc<Mutex<VecDeque<u8>>>) -> Result<()> {
    let (mut serial, mut line) = (BufReader::new(serial), Vec::new());
    while let Ok(1..) = (&mut serial).take(MAX_GUEST_LINE).read_until(b'\n', &mut line).await {
        let mut log = lock(&log);
        log.extend(&line);
        let excess = log.len().saturating_sub(MAX_CONSOLE_BYTES);
        log.drain(..excess);
        let text = String::from_utf8_lossy(&line);
        if let Some((_, reason)) = text.split_once(PANIC_START).filter(|_| text.contains(PANIC_END))
        {
            bail!(Ending::Panic(
                reason.trim_matches([':', ' ', ']', '-', '\r', '\n']).escape_debug().to_string()
            ));
        }
        line.clear();
    }
    Ok(())
}

async fn pass_on(
    mut from: UnixStream,
    mut to: tokio::fs::File,
    count: watch::Sender<u64>,
) -> Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        match async { to.write_all(&buffer[..length]).await.and(to.flush().await) }.await {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => bail!(Ending::OutputClosed),
            outcome => outcome.context("cannot pass the command's output on")?,
        }
        count.send_modify(|count| *count += length as u64);
    }
    Ok(())
}

/// Without input, the command's stdin stays open and silent: kmscube and its like quit when it is readable.
async fn feed(input: Option<tokio::fs::File>, mut port: UnixStream) -> Result<()> {
    if let Some(mut input) = input {
        let _ = tokio::io::copy(&mut input, &mut port).await;
        // If the socket closed fully, QEMU would drop what the guest has not read yet.
        let _ = port.shutdown().await;
    }
    std::future::pending().await
}
