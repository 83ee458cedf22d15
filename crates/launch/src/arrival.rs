//! A VM that goes on in place of a boot: one that was saved, or one that migrates here.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::time::timeout;
use virtgpud_control::list::{self, NameError};
use virtgpud_control::{Client, IncomingVm, NotArrived};
use virtgpud_net::LinkAddress;
use virtgpud_net::limits::LINK_HANDSHAKE_DEADLINE;
use virtgpud_saved::{Machine, SavedVm};

use crate::monitor::Monitor;
use crate::progress::note;
use crate::ram::GuestRam;

/// Where such a VM comes from.
pub enum Origin {
    File(PathBuf),
    /// We listen there. The folder has the certificates for TLS.
    Link(LinkAddress, Option<PathBuf>),
}

/// A VM whose description has been read.
pub enum Arrival {
    Saved(SavedVm, PathBuf),
    Incoming(IncomingVm),
}

impl Arrival {
    /// Opens the file, or waits until a VM begins to migrate here.
    pub async fn open(origin: Origin) -> Result<Self> {
        let mut listener = match origin {
            Origin::File(path) => {
                let saved = SavedVm::open(open_file(&path)?).await;
                let saved = saved.with_context(|| cannot_restore(&path))?;
                return Ok(Self::Saved(saved, path));
            }
            Origin::Link(address, tls) => address.listen(tls.as_deref())?,
        };
        note(format_args!("waiting for `virtgpud migrate` on {}", listener.address));
        loop {
            let opened = async {
                let link = listener.accept().await?;
                let opened = timeout(LINK_HANDSHAKE_DEADLINE, IncomingVm::open(link)).await;
                opened.context("it says nothing")?.context("it sends no VM")
            };
            match opened.await {
                Ok(incoming) => return Ok(Self::Incoming(incoming)),
                Err(cause) => note(format_args!("turned a connection away: {cause:#}")),
            }
        }
    }

    pub fn machine(&self) -> &Machine {
        match self {
            Self::Saved(saved, _) => &saved.machine,
            Self::Incoming(incoming) => &incoming.machine,
        }
    }

    /// Begins to load a saved VM's memory, so that this goes on while the backend and QEMU start.
    pub fn preload(&mut self, ram: &GuestRam) {
        if let Self::Saved(saved, _) = self {
            saved.preload(ram.0.clone());
        }
    }

    /// The `instance` that the backend is to have, if the VM migrates. Fails if another VM is listed as `name`.
    pub async fn instance(&self, name: Option<&str>) -> Result<Option<String>> {
        let Self::Incoming(IncomingVm { machine, .. }) = self else { return Ok(None) };
        let instance = Some(machine.instance.clone());
        if let Some(name) = name
            && list::find(&list::folders(), name).is_some()
        {
            let holder = Client::named(name).status().await.ok().and_then(|it| it.instance);
            ensure!(holder == instance, NameError::Taken(name.into()));
        }
        Ok(instance)
    }

    /// Tells the sender of a VM why that cannot come.
    pub async fn refuse(self, cause: &anyhow::Error) {
        if let Self::Incoming(incoming) = self {
            incoming.refuse(cause).await;
        }
    }

    /// Gives the VM to a backend whose QEMU waits for one, and lists it as `name`. After a failure, that QEMU has
    /// not run. `folder` is the backend's.
    pub async fn deliver(self, backend: &Client, folder: &Path, name: Option<&str>) -> Result<()> {
        let outcome = match self {
            Self::Saved(saved, path) => {
                backend.restore(saved).await.with_context(|| cannot_restore(&path))?;
                note("the VM is restored");
                return Ok(());
            }
            Self::Incoming(incoming) => backend.take(incoming).await,
        };
        let outcome = match outcome {
            Ok(()) => Ok(()),
            Err(NotArrived::Refused(cause)) => Err(cause),
            Err(NotArrived::InDoubt) => settle(backend, folder).await,
        };
        outcome.context("the VM has not arrived")?;
        if let Some(Err(cause)) = name.map(list::take_over) {
            note(format_args!("the VM is not in the list of VMs: {cause}"));
        }
        note("the VM has arrived");
        Ok(())
    }
}

/// Opens the file of a saved VM. It may not be a pipe, since it is read at two places.
pub fn open_file(path: &Path) -> Result<Arc<File>> {
    let open = || {
        ensure!(path.metadata()?.is_file(), "it is no plain file");
        Ok(File::open(path)?.into())
    };
    open().with_context(|| cannot_restore(path))
}

/// Finds out whether a VM is ours, after the backend's last answer was lost.
async fn settle(backend: &Client, folder: &Path) -> Result<()> {
    // A backend answers this only when it is done with the VM, and refuses unless it has all of it.
    match backend.resume().await {
        Err(_) if is_running(folder).await => Ok(()),
        outcome => outcome.context("run `virtgpud resume` at its sender"),
    }
}

/// Asks QEMU, since the backend may have gone.
async fn is_running(folder: &Path) -> bool {
    let Some(mut qemu) = Monitor::connect(folder).await else { return false };
    qemu.run("query-status", json!({})).await.is_ok_and(|status| status["running"] == true)
}

pub fn cannot_restore(path: &Path) -> String {
    format!("cannot restore {}", path.display())
}
