//! Binding every socket, which no child may do.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::select_all;
use log::{info, warn};
use tokio::io::Interest;
use virtgpud_base::descriptor::Fd;
use virtgpud_base::sys::readiness_of;
use virtgpud_control::list::{self, NameError};
use virtgpud_ipc::console;
use virtgpud_ipc::device::{DeviceSocket, VmmSocket};
use virtgpud_ipc::evdev::ByKind;
use virtgpud_net::{Address, BoundSocket, SocketFiles};

use crate::settings::Addresses;

/// A backend's listening sockets, before they are handed to its children.
pub struct Sockets {
    pub vmm: VmmSocket<Fd>,
    pub inputs: ByKind<Option<DeviceSocket<Fd>>>,
    pub qmp: Option<Fd>,
    pub agent_port: Option<Fd>,
    pub state_device: Option<Fd>,
    pub sound: Option<DeviceSocket<Fd>>,
    pub console: console::Sockets,
    vmm_path: Option<PathBuf>,
}

impl Sockets {
    /// The VMM's socket comes last, so whoever sees its file knows that the others are there.
    pub fn bind(addresses: Addresses, heads: usize, files: &mut SocketFiles) -> Result<Self> {
        let mut bind_unix = |path: Option<PathBuf>| {
            path.map(|path| files.bind(&path).map(|listener| Fd(listener.into()))).transpose()
        };
        let qmp = bind_unix(addresses.qmp)?;
        let agent_port = bind_unix(addresses.agent_port)?;
        let state_device = bind_unix(addresses.state_device)?;
        let mut bind_device = |socket: Option<DeviceSocket<PathBuf>>| {
            let Some(DeviceSocket { protocol, listener: path }) = socket else { return Ok(None) };
            anyhow::Ok(Some(DeviceSocket { protocol, listener: Fd(files.bind(&path)?.into()) }))
        };
        let mut inputs = ByKind::default();
        for (bound, socket) in inputs.iter_mut().zip(addresses.inputs) {
            *bound = bind_device(socket)?;
        }
        let sound = bind_device(addresses.sound)?;
        let vnc = match &addresses.vnc {
            Some(first) => bind_heads(first, heads, files)?,
            None => Vec::new(),
        };
        let mut bind = |address: Option<Address>| {
            address.map(|address| BoundSocket::bind(&address, files)).transpose()
        };
        let web = bind(addresses.web)?;
        let control = bind(addresses.control.map(Address::Unix))?;
        let agent = bind(addresses.agent.map(Address::Unix))?;
        let listed = match addresses.listed_as {
            Some(name) if addresses.incoming.is_some() => {
                enter_list(&list::incoming_name(&name), false, files)?
            }
            Some(name) => enter_list(&name, addresses.is_under_libvirt, files)?,
            None => None,
        };
        let console = console::Sockets { vnc, web, control, listed, agent };
        let (vmm, vmm_path) = match addresses.vmm {
            VmmSocket::VhostUser(path) => {
                (VmmSocket::VhostUser(Fd(files.bind(&path)?.into())), Some(path))
            }
            VmmSocket::VfioUser(path) => {
                (VmmSocket::VfioUser(Fd(files.bind(&path)?.into())), Some(path))
            }
            VmmSocket::Connected(stream) => (VmmSocket::Connected(stream), None),
        };
        Ok(Self { vmm, inputs, qmp, agent_port, state_device, sound, console, vmm_path })
    }

    /// Returns when the VMM has sent something or has connected to any socket, or has gone.
    pub async fn wait_for_vmm(&self) -> io::Result<()> {
        let (VmmSocket::VhostUser(gpu) | VmmSocket::VfioUser(gpu) | VmmSocket::Connected(gpu)) =
            &self.vmm;
        // QEMU waits for each device in turn, and the GPU need not be the first.
        let others = self.inputs.iter().chain([&self.sound]).flatten().map(|it| &it.listener);
        let mut sockets = Vec::new();
        for Fd(socket) in others.chain([gpu]) {
            sockets.push(readiness_of(Arc::new(socket.try_clone()?), Interest::READABLE)?);
        }
        let (first, ..) =
            select_all(sockets.iter().map(|socket| Box::pin(socket.readable()))).await;
        first.map(drop)
    }

    pub fn banner(&self) -> Banner {
        let vnc = self.console.vnc.iter().map(|socket| socket.name.clone()).collect();
        Banner { vnc, vmm: self.vmm_path.clone() }
    }
}

/// Binds one VNC socket for each head.
fn bind_heads(first: &Address, heads: usize, files: &mut SocketFiles) -> Result<Vec<BoundSocket>> {
    let mut sockets = Vec::new();
    for head in 0..heads {
        let address = first
            .for_head(head)
            .context("--vnc leaves no port for the last head; choose a lower one")?;
        sockets.push(BoundSocket::bind(&address, files)?);
    }
    Ok(sockets)
}

/// Puts this VM in the list of VMs. Returns `None` after a problem that we can go on with.
///
/// A name that is taken or too long is the user's to change, unless libvirt has given it. With any
/// other problem, no command can reach the wrong VM, and the screen matters more than the list.
fn enter_list(
    name: &str,
    is_under_libvirt: bool,
    files: &mut SocketFiles,
) -> Result<Option<BoundSocket>> {
    match list::announce(name, files) {
        Ok(socket) => Ok(Some(socket)),
        Err(cause) if cause.is::<NameError>() && !is_under_libvirt => Err(cause),
        Err(cause) => {
            warn!("{name} is not in the list of VMs: {cause:#}");
            Ok(None)
        }
    }
}

/// What users are told once all is served.
pub struct Banner {
    vnc: Vec<String>,
    vmm: Option<PathBuf>,
}

impl Banner {
    pub fn show(&self, secrets: &console::Secrets) {
        for (head, address) in self.vnc.iter().enumerate() {
            info!("serving head {head} over VNC on {address}");
        }
        // Whoever started us may have closed stdout; `status` has these too.
        let password = secrets.random_password().map(|text| format!("VNC password: {text}"));
        for line in secrets.printable_url().into_iter().chain(password) {
            let _ = writeln!(std::io::stdout(), "{line}");
        }
        if let Some(path) = &self.vmm {
            info!("waiting for a VMM on {}", path.display());
        }
    }
}
