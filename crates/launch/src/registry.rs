//! Finding a running guest, and asking things of its launcher.
//!
//! The launcher's socket lies in its private folder. Symbolic links lead there: one beside each of the
//! backend's control sockets, and one in the cache, which outlasts a working folder that has been removed.

use std::fs;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;
use virtgpud_base::output::Destination;
use virtgpud_control::limits::CLIENT_DEADLINE;
use virtgpud_control::list;

use super::folders::{Folders, holds_a_home};
use super::service::{Description, Reply, SOCKET, Verb};
use crate::limits::{GUEST_STOP_DEADLINE, MAX_CONSOLE_BYTES, RESET_DEADLINE, STOP_DEADLINE};

/// The link that lies beside a backend's control socket.
fn beside(control: &Path) -> PathBuf {
    let mut name = control.as_os_str().to_owned();
    name.push(".guest");
    name.into()
}

/// The registry: a folder of the cache, with a link to each of the user's launchers.
const GUESTS: &str = "guests";
/// The same for the launchers of `virtgpud qemu --share`. Those have no socket, so their links only name their folders.
const SHARING_VMS: &str = "sharing-vms";

fn folder(registry: &str) -> Option<PathBuf> {
    Some(crate::image::cache_folder().ok()?.join(registry))
}

/// The folders in which a guest may have left something: those that the user's guests can write to
/// now, and the current one, which is what an earlier guest had.
pub fn guest_writable_folders() -> Vec<PathBuf> {
    let current = std::env::current_dir().ok().filter(|folder| !holds_a_home(folder));
    let sockets =
        links(GUESTS).chain(links(SHARING_VMS)).filter_map(|link| fs::read_link(link).ok());
    let guests = sockets.filter_map(|socket| Folders::load(socket.parent()?).ok());
    let shared = guests.flat_map(|folders| folders.writable().collect::<Vec<_>>());
    shared.chain(current).collect()
}

/// Opens the folder of `--downloads`, unless the way there leads through a link that a guest could have made. `shared` are the
/// folders that the VM itself will write to. Also returns the folder's path without links.
pub fn open_downloads(path: &Path, shared: Vec<PathBuf>) -> Result<(OwnedFd, PathBuf)> {
    let folder = Destination::new(path, [shared, guest_writable_folders()].concat());
    folder
        .open_as_folder()
        .with_context(|| format!("cannot offer {} for downloads", path.display()))
}

fn links(registry: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries =
        folder(registry).and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}

/// Links `socket` into a registry. A cache that cannot be written only keeps the guest off the list.
fn register(registry: &str, socket: &Path) -> Option<PathBuf> {
    let all = folder(registry)?;
    let link = all.join(socket.parent()?.file_name()?);
    let _ = fs::create_dir_all(&all);
    let _ = std::os::unix::fs::symlink(socket, &link);
    Some(link)
}

/// A launcher's entry, which is the links to its socket. Dropping it removes them.
pub struct Entry {
    socket: PathBuf,
    links: Vec<PathBuf>,
}

impl Entry {
    /// Makes links to `socket`. The caller's backend holds `controls`, so a link that is beside one
    /// of those already is a dead launcher's, and is replaced.
    pub fn add(socket: PathBuf, controls: &[PathBuf]) -> Result<Self> {
        let links: Vec<_> = controls.iter().map(|control| beside(control)).collect();
        for link in &links {
            if link.is_symlink() {
                let _ = fs::remove_file(link);
            }
            std::os::unix::fs::symlink(&socket, link)
                .with_context(|| format!("cannot make {}", link.display()))?;
        }
        let listed = register(GUESTS, &socket);
        Ok(Self { socket, links: links.into_iter().chain(listed).collect() })
    }

    /// Tells other commands of the `folders` of a user's own VM, whose launcher has this private folder.
    pub fn for_sharing(folders: &Folders, private_folder: &Path) -> Result<Self> {
        folders.save(private_folder)?;
        let socket = private_folder.join(SOCKET);
        Ok(Self { links: register(SHARING_VMS, &socket).into_iter().collect(), socket })
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // Another guest may have taken the control socket's place already.
        let is_ours = |link: &&PathBuf| fs::read_link(link).is_ok_and(|to| to == self.socket);
        self.links.iter().filter(is_ours).for_each(|link| drop(fs::remove_file(link)));
    }
}

/// A running guest, as other processes reach it.
pub struct Guest {
    socket: PathBuf,
    /// The name or the path by which the user knows the guest, for messages.
    name: String,
}

impl Guest {
    /// The guest whose backend has this control socket.
    pub fn at(control: &Path) -> Result<Self> {
        let name = control.display().to_string();
        // The link may lie where the guest can change it.
        match fs::read_link(beside(control)).ok().filter(|socket| socket.ends_with(SOCKET)) {
            Some(socket) => Ok(Self { socket, name }),
            None if control.exists() => {
                bail!("{name} is not the control socket of a guest of `start` or `run`")
            }
            None => Err(gone(&name)),
        }
    }

    /// The guest that has this name in the list of VMs.
    pub fn named(name: &str) -> Result<Self> {
        let socket = list::find(&list::folders(), name).ok_or_else(|| list::missing(name))?;
        let guest =
            Self::at(&socket).map_err(|_| anyhow!("{name} is not a guest of `start` or `run`"))?;
        Ok(Self { name: name.into(), ..guest })
    }

    /// This user's guests, oldest first. It removes the links of launchers that were killed.
    pub(crate) async fn all() -> Vec<(Self, Description)> {
        let mut guests = Vec::new();
        for link in links(GUESTS) {
            let Ok(socket) = fs::read_link(&link) else { continue };
            if let Err(ErrorKind::NotFound | ErrorKind::ConnectionRefused) =
                UnixStream::connect(&socket).await.map_err(|cause| cause.kind())
            {
                let _ = fs::remove_file(&link);
                continue;
            }
            let guest = Self { socket, name: link.display().to_string() };
            let answer = guest.ask(Verb::Describe, STOP_DEADLINE).await.unwrap_or_default();
            if let Ok(description) = serde_json::from_slice::<Description>(&answer) {
                guests.push((Self { name: description.control.clone(), ..guest }, description));
            }
        }
        guests.sort_by_key(|(_, description)| (description.started, description.pid));
        guests
    }

    pub async fn connect(&self, verb: Verb) -> Result<UnixStream> {
        let mut stream =
            UnixStream::connect(&self.socket).await.map_err(|cause| match cause.kind() {
                ErrorKind::PermissionDenied => {
                    anyhow!("the guest at {} is another user's", self.name)
                }
                _ => gone(&self.name),
            })?;
        stream.write_u8(verb as u8).await.map_err(|_| gone(&self.name))?;
        Ok(stream)
    }

    pub fn folders(&self) -> Result<Folders> {
        let private_folder = self.socket.parent().unwrap_or(&self.socket);
        Folders::load(private_folder)
            .with_context(|| format!("cannot learn which folders the guest at {} has", self.name))
    }

    pub async fn log(&self) -> Result<Vec<u8>> {
        self.ask(Verb::Log, CLIENT_DEADLINE).await
    }

    /// Returns when the guest has ended, and its recordings are whole.
    pub async fn stop(&self) -> Result<()> {
        self.order(Verb::Stop, GUEST_STOP_DEADLINE, "was killed while it stopped").await
    }

    /// Returns when the guest is again as it was when `start` returned.
    pub async fn reset(&self) -> Result<()> {
        self.order(Verb::Reset, RESET_DEADLINE, "has ended").await
    }

    /// `fate` is what has become of a guest whose launcher gives no [`Reply`].
    async fn order(&self, verb: Verb, limit: Duration, fate: &str) -> Result<()> {
        let problem: Reply = serde_json::from_slice(&self.ask(verb, limit).await?)
            .map_err(|_| anyhow!("the guest at {} {fate}", self.name))?;
        problem.map_or(Ok(()), |problem| Err(anyhow!(problem)))
    }

    async fn ask(&self, verb: Verb, limit: Duration) -> Result<Vec<u8>> {
        let mut answer = Vec::new();
        let mut stream = self.connect(verb).await?.take(MAX_CONSOLE_BYTES as u64);
        let read = timeout(limit, stream.read_to_end(&mut answer)).await;
        read.map_err(|_| anyhow!("the guest at {} does not answer", self.name))?
            .map_err(|_| gone(&self.name))?;
        Ok(answer)
    }
}

fn gone(name: &str) -> anyhow::Error {
    anyhow!("no guest is running at {name}; `virtgpud list` shows those that are")
}
