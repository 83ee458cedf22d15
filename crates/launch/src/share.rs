//! The processes that serve the host's folders to a guest, one for each.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Error, Result, anyhow};
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::process::Child;
use virtgpud_base::descriptor::Fd;
use virtgpud_ipc::Role;
use virtgpud_ipc::files::{Kind, Setup};
use virtgpud_sandbox::Mode;

use super::child::{spawn_disposable, this_program};
use super::qemu::Arguments;

/// A folder of the host that a guest can mount.
pub struct Export {
    /// The name by which the guest mounts it. Its socket in the private folder has that name too.
    pub tag: String,
    pub folder: PathBuf,
    pub kind: Kind,
}

/// The tag of the shared folder with this index.
pub fn tag(index: usize) -> String {
    format!("share{index}")
}

impl Export {
    /// Adds its device to QEMU's command line.
    pub fn add_to(&self, qemu: &mut Arguments, private_folder: &Path) {
        let tag = &self.tag;
        qemu.add_socket(tag, &private_folder.join(tag));
        qemu.add_pluggable("vhost-user-fs-pci", &[("chardev", json!(tag)), ("tag", json!(tag))]);
    }

    /// QEMU can connect as soon as this returns.
    fn serve(&self, private_folder: &Path, sandbox: Mode) -> Result<Server> {
        let socket = private_folder.join(&self.tag);
        let listener = Fd(UnixListener::bind(&socket)?.into());
        let log = socket.with_extension("log");
        let (ours, theirs) = virtgpud_ipc::pair::<Setup, ()>()?;
        let mut command = this_program();
        command.args([Role::SUBCOMMAND, Role::Files.name()]).current_dir(&self.folder);
        // A guest that has the host's root can read the server's environment under /proc.
        command.env_clear().process_group(0);
        command.stdin(theirs.into_fd()).stdout(Stdio::null()).stderr(std::fs::File::create(&log)?);
        let process = spawn_disposable(&mut command, "virtgpud")?;
        ours.split().0.send_blocking(&Setup { listener, kind: self.kind, sandbox })?;
        Ok(Server { process, log })
    }
}

/// A guest's running file servers.
pub struct FileServers(Vec<Server>);

struct Server {
    process: Child,
    log: PathBuf,
}

impl FileServers {
    /// Their sockets and logs go into `private_folder`.
    pub fn start(exports: &[Export], private_folder: &Path, sandbox: Mode) -> Result<Self> {
        let serve = |export: &Export| {
            let server = export.serve(private_folder, sandbox);
            server.with_context(|| format!("cannot share {}", export.folder.display()))
        };
        Ok(Self(exports.iter().map(serve).collect::<Result<_>>()?))
    }

    /// Waits until a server fails, and returns why. If none does, it waits for ever.
    pub async fn failed(&mut self) -> Error {
        let exits = self.0.iter_mut().map(async |Server { process, log }| {
            // A server ends by itself when QEMU does, whose exit says more.
            let status = process.wait().await?;
            if status.success() {
                return Ok(());
            }
            let text = std::fs::read_to_string(log).unwrap_or_default();
            Err(anyhow!("a file server ended ({status}) {}", text.lines().last().unwrap_or("")))
        });
        match try_join_all(exits).await {
            Ok(_) => std::future::pending().await,
            Err(failure) => failure,
        }
    }

    /// Kills the servers, and waits for their end.
    pub async fn stop(self) {
        for mut server in self.0 {
            let _ = server.process.kill().await;
        }
    }
}
