//! How the shared folders reach the guest: through virtiofsd where the host has it, and else through QEMU's 9p.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Error, Result, anyhow};
use futures_util::future::try_join_all;
use rustix::process::{getegid, geteuid};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};
use virtgpud_base::limits::CHILD_POLL;
use virtgpud_control::limits::CLIENT_DEADLINE;

use super::child::spawn;
use super::folders::{Folders, SharedFolder};
use super::progress::note;
use super::qemu::Arguments;

/// Where virtiofsd is installed: on Debian and Fedora, and on Arch.
const VIRTIOFSD_PATHS: [&str; 2] = ["/usr/libexec/virtiofsd", "/usr/lib/virtiofsd"];
/// The line that virtiofsd logs once it has started successfully.
const SERVING: &str = "Waiting for vhost-user socket connection";

/// The user's choice of whether to use virtiofsd, and which one.
pub enum Virtiofsd {
    IfInstalled,
    Never,
    Program(OsString),
}

/// The file system that carries a guest's shared folders.
pub enum SharedFs {
    /// virtio-fs, with one server for each folder.
    Virtiofs(Vec<Server>),
    /// 9p, which QEMU serves itself.
    NineP,
}

/// A running virtiofsd.
pub struct Server {
    process: Child,
    log: PathBuf,
}

/// The name by which the guest mounts the shared folder with this index.
pub fn tag(index: usize) -> String {
    format!("share{index}")
}

impl SharedFs {
    /// Starts the servers, if `choice` calls for virtio-fs. Their sockets and logs go into
    /// `private_folder`. `has_driver` says whether the guest's kernel can mount virtio-fs.
    ///
    /// If a virtiofsd that the user has not named fails to start, this falls back on 9p.
    pub async fn start(
        choice: &Virtiofsd,
        has_driver: bool,
        folders: &Folders,
        private_folder: &Path,
    ) -> Result<Self> {
        let installed = VIRTIOFSD_PATHS.map(Path::new).into_iter().find(|path| path.exists());
        let serve_all = async |program: &OsStr| {
            let mut servers = Vec::new();
            for (index, folder) in folders.shared.iter().enumerate() {
                servers.push(serve(program, folder, &private_folder.join(tag(index))).await?);
            }
            anyhow::Ok(Self::Virtiofs(servers))
        };
        match (choice, installed.filter(|_| has_driver)) {
            (Virtiofsd::Program(program), _) => serve_all(program).await,
            (Virtiofsd::IfInstalled, Some(program)) => {
                Ok(serve_all(program.as_ref()).await.unwrap_or_else(|error| {
                    note(format_args!("sharing folders over 9p, since {error}"));
                    Self::NineP
                }))
            }
            _ => Ok(Self::NineP),
        }
    }

    pub fn is_virtiofs(&self) -> bool {
        matches!(self, Self::Virtiofs(_))
    }

    /// Adds a device for each of `folders` to QEMU's command line.
    pub fn add_to(&self, qemu: &mut Arguments, folders: &Folders, private_folder: &Path) {
        for (index, folder) in folders.shared.iter().enumerate() {
            let tag = tag(index);
            if self.is_virtiofs() {
                qemu.add_socket(&tag, &private_folder.join(&tag));
                qemu.add(&format!("-device vhost-user-fs-pci,chardev={tag},tag={tag}"));
            } else {
                qemu.add_9p(&tag, &folder.host, folder.is_writable);
            }
        }
    }

    fn servers(&mut self) -> &mut [Server] {
        match self {
            Self::Virtiofs(servers) => servers,
            Self::NineP => &mut [],
        }
    }

    /// Waits until a server fails, and returns why. If none does, it waits for ever.
    pub async fn failed(&mut self) -> Error {
        let exits = self.servers().iter_mut().map(async |Server { process, log }| {
            // A server ends by itself when QEMU does, whose exit says more.
            let is_clean = process.wait().await.is_ok_and(|status| status.success());
            if is_clean { Ok(()) } else { Err(failure(log)) }
        });
        match try_join_all(exits).await {
            Ok(_) => std::future::pending().await,
            Err(failure) => failure,
        }
    }

    /// Kills the servers, and waits for their end.
    pub async fn stop(mut self) {
        for server in self.servers() {
            let _ = server.process.kill().await;
        }
    }
}

/// Starts a virtiofsd for `folder`, and waits until it listens on `socket`.
async fn serve(program: &OsStr, folder: &SharedFolder, socket: &Path) -> Result<Server> {
    let log = socket.with_extension("log");
    let mut command = Command::new(program);
    command.arg("--shared-dir").arg(&folder.host).arg("--socket-path").arg(socket);
    if !folder.is_writable {
        command.arg("--readonly");
    }
    // Each side sees the other's changes at once.
    command.args(["--cache=never", "--allow-mmap", "--inode-file-handles=never"]);
    if geteuid().is_root() {
        // Root in a container may not make namespaces.
        command.arg("--sandbox=chroot");
        // The guest has no business making device files on the host.
        command.arg("--modcaps=-mknod");
    } else {
        // Every user of the guest is mapped to our user, so a change of owner succeeds and changes nothing.
        for (kind, id) in [("uid", geteuid().as_raw()), ("gid", getegid().as_raw())] {
            command.arg(format!("--translate-{kind}=squash-guest:0:{id}:{}", u32::MAX));
        }
    }
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(std::fs::File::create(&log)?);
    command.env("RUST_LOG", "info").process_group(0).kill_on_drop(true);
    let mut process = spawn(&mut command, "virtiofsd")?;
    let serving = timeout(CLIENT_DEADLINE, async {
        while !std::fs::read_to_string(&log).is_ok_and(|text| text.contains(SERVING)) {
            sleep(CHILD_POLL).await;
        }
    });
    tokio::select! {
        outcome = serving => outcome.map_err(|_| anyhow!("virtiofsd is stuck while starting"))?,
        _ = process.wait() => return Err(failure(&log)),
    }
    Ok(Server { process, log })
}

/// Explains from its log why a virtiofsd has ended.
fn failure(log: &Path) -> Error {
    let text = std::fs::read_to_string(log).unwrap_or_default();
    if text.contains("unexpected argument") || text.contains("wasn't expected") {
        return anyhow!("this virtiofsd is older than 1.13");
    }
    anyhow!("virtiofsd failed: {}", text.lines().last().unwrap_or("it gave no reason"))
}
