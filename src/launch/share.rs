//! The working folder's way into the guest: virtiofsd where the host has it, and else QEMU's 9p.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Error, Result, anyhow};
use rustix::process::{getegid, geteuid};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::qemu::Arguments;
use super::{Job, note};
use crate::limits::{CHILD_POLL, CLIENT_DEADLINE};

/// Where Debian and Fedora, and Arch, keep it.
const PLACES: [&str; 2] = ["/usr/libexec/virtiofsd", "/usr/lib/virtiofsd"];
const SOCKET: &str = "work.sock";
/// The line of its log after which it has nothing left to fail at.
const SERVING: &str = "Waiting for vhost-user socket connection";

/// The user's choice.
pub enum Virtiofsd {
    IfInstalled,
    Never,
    Program(OsString),
}

pub enum Share {
    Virtiofs { server: Box<Child>, log: PathBuf },
    NineP,
}

impl Share {
    /// `folder` is where its socket goes.
    pub async fn start(job: &Job, folder: &Path) -> Result<Self> {
        let has_driver = job.kernel.as_ref().is_none_or(|kernel| kernel.has("virtiofs"));
        let installed = PLACES.map(Path::new).into_iter().find(|path| path.exists());
        match (&job.virtiofsd, installed.filter(|_| has_driver)) {
            (Virtiofsd::Program(program), _) => serve(program, &job.working_folder, folder).await,
            (Virtiofsd::IfInstalled, Some(program)) => {
                let served = serve(program.as_ref(), &job.working_folder, folder).await;
                Ok(served.unwrap_or_else(|error| {
                    note(format_args!("sharing the working folder over 9p, since {error}"));
                    Self::NineP
                }))
            }
            _ => Ok(Self::NineP),
        }
    }

    pub fn is_virtiofs(&self) -> bool {
        matches!(self, Self::Virtiofs { .. })
    }

    pub fn add_to(&self, qemu: &mut Arguments, working_folder: &Path, folder: &Path) {
        if self.is_virtiofs() {
            qemu.add_socket("work", &folder.join(SOCKET));
            qemu.add("-device vhost-user-fs-pci,chardev=work,tag=work");
        } else {
            qemu.add_9p("work", working_folder, true);
        }
    }

    pub async fn failed(&mut self) -> Error {
        // It ends by itself when QEMU does, whose exit says more.
        if let Self::Virtiofs { server, log } = self
            && !server.wait().await.is_ok_and(|status| status.success())
        {
            return failure(log);
        }
        std::future::pending().await
    }

    pub async fn stop(self) {
        if let Self::Virtiofs { mut server, .. } = self {
            let _ = server.kill().await;
        }
    }
}

async fn serve(program: &OsStr, shared: &Path, folder: &Path) -> Result<Share> {
    let log = folder.join("virtiofsd.log");
    let mut command = Command::new(program);
    command.arg("--shared-dir").arg(shared).arg("--socket-path").arg(folder.join(SOCKET));
    // Each side sees the other's changes at once.
    command.args(["--cache=never", "--allow-mmap", "--inode-file-handles=never"]);
    if geteuid().is_root() {
        // Root in a container may not make namespaces.
        command.arg("--sandbox=chroot");
    } else {
        // Every user of the guest is ours, so a change of owner succeeds and changes nothing.
        for (kind, id) in [("uid", geteuid().as_raw()), ("gid", getegid().as_raw())] {
            command.arg(format!("--translate-{kind}=squash-guest:0:{id}:{}", u32::MAX));
        }
    }
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(std::fs::File::create(&log)?);
    command.env("RUST_LOG", "info").process_group(0).kill_on_drop(true);
    let mut server = Box::new(super::spawn(&mut command, "virtiofsd")?);
    let serving = timeout(CLIENT_DEADLINE, async {
        while !std::fs::read_to_string(&log).is_ok_and(|text| text.contains(SERVING)) {
            sleep(CHILD_POLL).await;
        }
    });
    tokio::select! {
        outcome = serving => outcome.map_err(|_| anyhow!("virtiofsd is stuck while starting"))?,
        _ = server.wait() => return Err(failure(&log)),
    }
    Ok(Share::Virtiofs { server, log })
}

fn failure(log: &Path) -> Error {
    let text = std::fs::read_to_string(log).unwrap_or_default();
    if text.contains("unexpected argument") || text.contains("wasn't expected") {
        return anyhow!("this virtiofsd is older than 1.13");
    }
    anyhow!("virtiofsd failed: {}", text.lines().last().unwrap_or("it gave no reason"))
}
