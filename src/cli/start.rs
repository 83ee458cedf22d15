//! `virtgpud start`
//!
//! It runs itself again in a session of its own, as the launcher that stays. That one writes a letter to
//! its stdout when the guest is ready. Its stderr is a file, so it holds none of the caller's pipes.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::pin::pin;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgMatches;
use futures_util::future::OptionFuture;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, Interest};
use tokio::time::sleep;
use virtgpud_config::file::Mistake;
use virtgpud_config::{GeneralOptions, values};
use virtgpud_control::limits::MAX_DURATION;
use virtgpud_control::list;
use virtgpud_launch::protocol::Request;
use virtgpud_launch::{CachedTag, EarlyExit, Session, terminate, this_program};

use super::Signals;
use super::guest_flags::GuestFlags;

/// Set for the launcher that stays.
const DETACHED: &str = "VIRTGPUD_DETACHED";
/// That launcher's sign. No process id, which a background command prints first, has this letter.
const READY: char = 'R';

const EXAMPLES: &str = "\
The guest is like that of `run`, and takes `exec`, `shell`, `reset` and `stop`. It needs a --name or a --control.
Exits with 125 if the guest does not come up. Pictures and recordings are saved when it is stopped.

Examples:
  export VIRTGPUD_CONTROL=/tmp/guest.sock
  virtgpud start --desktop wayland --timeout 1h
  virtgpud exec --background -- weston-terminal
  virtgpud stop";

/// Boot a throw-away guest, and leave it running
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Start {
    /// End the guest after this long, should nobody stop it
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// End the guest when this process ends, such as a test runner that may be killed
    #[arg(long, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
    stop_with: Option<i32>,
    /// Go on with the guest that `virtgpud save` has put in this file; give the other options as they were
    #[arg(long, value_name = "FILE")]
    restore: Option<PathBuf>,
    /// A command to start in the background, such as a compositor
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    guest: GuestFlags,
}

impl Start {
    pub async fn run(self, matches: &ArgMatches) -> Result<u8> {
        let config = self.guest.config(matches)?;
        if std::env::var_os(DETACHED).is_none() {
            check_reachable(&config.vm.general)?;
            // A wrong folder is reported before an image is built for it.
            self.guest.folders()?;
            // The images are made before detaching, so that the user sees the progress.
            self.guest.root(CachedTag::Check).await?;
            self.guest.image(&config.vm.rendering).await?;
            return detach().await;
        }
        let owner = self.stop_with.map(exit_of).transpose()?;
        let mut session = self.guest.launch(config, self.restore.clone(), CachedTag::Trust).await?;
        let outcome = self.stay(&mut session, owner).await;
        session.end(outcome, None).await
    }

    /// Boots the guest, says that it is ready, and keeps it until it is to end.
    async fn stay(self, session: &mut Session, owner: Option<Exit>) -> Result<u8> {
        session.boot(false).await?;
        session.wait_for_desktop().await?;
        if let Some(request) = self.background_command() {
            let mut command = session.spawn(request, false)?;
            match session.guard(command.wait()).await? {
                0 => {}
                status => return Ok(status),
            }
        }
        let mut resets = session.accept_resets();
        writeln!(io::stdout(), "{READY}").context("nobody waits for the guest any more")?;
        let limit = self.timeout.unwrap_or(MAX_DURATION);
        let mut expiry = pin!(sleep(limit));
        loop {
            let next_reset = async {
                tokio::select! {
                    Some(request) = resets.recv() => Ok(request),
                    () = &mut expiry => bail!(EarlyExit::Expired(limit)),
                    Some(_) = OptionFuture::from(owner.as_ref().map(Exit::readable)) => bail!(EarlyExit::Stopped),
                }
            };
            let request = session.guard(next_reset).await?;
            let outcome = self.reset(session).await;
            request.answer(&outcome).await;
            outcome?;
        }
    }

    async fn reset(&self, session: &mut Session) -> Result<()> {
        session.reset().await?;
        session.wait_for_desktop().await?;
        if let Some(request) = self.background_command() {
            let mut command = session.spawn_unheard(request)?;
            let status = session.guard(command.wait()).await?;
            ensure!(status == 0, "the command of `start` cannot be started again");
        }
        Ok(())
    }

    fn background_command(&self) -> Option<Request> {
        let arguments = self.command.clone();
        let request = Request { arguments, is_background: true, ..Request::default() };
        (!self.command.is_empty()).then_some(request)
    }
}

/// Fails unless later commands will be able to name the guest.
fn check_reachable(options: &GeneralOptions) -> Result<()> {
    if options.control.is_some() {
        return Ok(());
    }
    if options.name.is_none() {
        bail!(Mistake(
            "later commands must find the guest, so give it --name NAME or --control PATH, or set the variable VIRTGPUD_CONTROL".into()
        ));
    }
    if options.unlisted {
        bail!(Mistake("a guest that is --unlisted needs --control".into()));
    }
    list::own_folder().context("cannot put the guest in the list of VMs")?;
    Ok(())
}

/// Readable once a process has ended.
type Exit = AsyncFd<Arc<OwnedFd>>;

fn exit_of(pid: i32) -> Result<Exit> {
    let process = pidfd_open(Pid::from_raw(pid).context("that is no pid")?, PidfdFlags::empty());
    let process = process.with_context(|| format!("cannot follow the process {pid}"))?;
    Ok(virtgpud_base::sys::readiness_of(Arc::new(process), Interest::READABLE)?)
}

/// Starts the launcher that stays, waits until its guest is ready or has failed, and passes on its
/// messages and its exit status.
async fn detach() -> Result<u8> {
    let mut signals = Signals::new()?;
    let messages = tempfile::tempfile()?;
    let mut command = this_program();
    command.args(std::env::args_os().skip(1)).env(DETACHED, "1");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(messages.try_clone()?);
    virtgpud_base::sys::detach(command.as_std_mut());
    let mut launcher = command.spawn()?;
    let mut output = launcher.stdout.take().context("the launcher has no output")?;
    let status = loop {
        tokio::select! {
            byte = output.read_u8() => match byte.map(char::from) {
                Ok(READY) => break 0,
                Ok(_) => {}
                Err(_) => break launcher.wait().await?.code().context("the launcher was killed")?,
            },
            _ = signals.next() => terminate(&launcher),
        }
    };
    // Reading it as a stream would move the place where the launcher writes.
    let mut text = vec![0; messages.metadata()?.len() as usize];
    messages.read_exact_at(&mut text, 0)?;
    let _ = io::stderr().write_all(&text);
    Ok(status as u8)
}
