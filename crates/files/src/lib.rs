//! The file server: a process that gives one folder of the host to a guest.
//!
//! The crate `virtiofsd` speaks virtio-fs, and does the work on a shared folder.

mod checked_names;
mod confinement;
mod limits;
mod system_tree;

use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::process::{getegid, geteuid};
use vhost::vhost_user::{Error::Disconnected, Listener};
use vhost_user_backend::{Error::HandleRequest, VhostUserDaemon};
use virtgpud_ipc::Role;
use virtgpud_ipc::files::{Kind, Setup};
use virtiofsd::filesystem::{FileSystem, SerializableFileSystem};
use virtiofsd::passthrough::read_only::PassthroughFsRo;
use virtiofsd::passthrough::{CachePolicy, Config, MigrationOnError, PassthroughFs};
use virtiofsd::soft_idmap::cmdline::IdMap;
use virtiofsd::vhost_user::VhostUserFsBackend;
use vm_memory::{GuestMemoryAtomic, GuestMemoryMmap};

use self::checked_names::CheckedNames;
use self::limits::OWN_DESCRIPTORS;
use self::system_tree::SystemTree;

/// Serves the working folder of this process, until the VMM goes.
pub fn main() -> Result<()> {
    let setup: Setup = virtgpud_ipc::join_supervisor(Role::Files)?;
    match setup.kind {
        Kind::Writable => serve(PassthroughFs::new(shared_folder()?)?, setup),
        Kind::ReadOnly => serve(PassthroughFsRo::new(shared_folder()?)?, setup),
        Kind::System => serve(SystemTree::open(".".as_ref())?, setup),
    }
}

/// The settings for a folder in which each side sees the other's changes at once.
fn shared_folder() -> Result<Config> {
    let descriptors = virtiofsd::limits::setup_rlimit_nofile(None).map_err(anyhow::Error::msg)?;
    // Without the right to give files away, every user of the guest stands for ours. A change of owner
    // then succeeds and changes nothing.
    let keeps_owners = confinement::can_change_owners()?;
    let all_as = |to_host| {
        let squash = IdMap::SquashGuest { from_guest: 0, to_host, count: u32::MAX };
        (!keeps_owners).then(|| vec![squash])
    };
    Ok(Config {
        root_dir: ".".into(),
        cache_policy: CachePolicy::Never,
        entry_timeout: Duration::ZERO,
        attr_timeout: Duration::ZERO,
        readdirplus: false,
        allow_mmap: true,
        announce_submounts: true,
        uid_map: all_as(geteuid().as_raw()),
        gid_map: all_as(getegid().as_raw()),
        guest_fd_limit: descriptors.saturating_sub(OWN_DESCRIPTORS),
        migration_on_error: MigrationOnError::GuestError,
        ..Config::default()
    })
}

fn serve<F>(files: F, setup: Setup) -> Result<()>
where
    F: FileSystem + SerializableFileSystem + Send + Sync + 'static,
{
    confinement::enter(setup.kind, setup.sandbox)?;
    let backend = Arc::new(VhostUserFsBackend::new(CheckedNames(files))?);
    let memory = GuestMemoryAtomic::new(GuestMemoryMmap::new());
    let mut daemon = VhostUserDaemon::new("files".into(), backend, memory).map_err(failure)?;
    let mut listener = Listener::from(UnixListener::from(setup.listener.0));
    daemon.start(&mut listener).map_err(failure)?;
    match daemon.wait() {
        Ok(()) | Err(HandleRequest(Disconnected)) => Ok(()),
        Err(cause) => Err(failure(cause)),
    }
}

fn failure(cause: vhost_user_backend::Error) -> anyhow::Error {
    anyhow!("{cause}")
}
