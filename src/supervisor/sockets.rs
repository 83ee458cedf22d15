//! Binding every socket, which no child may do.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use log::{info, warn};

use super::Addresses;
use crate::descriptor::Fd;
use crate::ipc::console;
use crate::ipc::device::VmmSocket;
use crate::net::{Address, BoundSocket, SocketFiles};

pub struct Sockets {
    pub vmm: VmmSocket<Fd>,
    pub inputs: [Option<Fd>; 3],
    pub qmp: Option<Fd>,
    pub agent_port: Option<Fd>,
    pub sound: Option<Fd>,
    pub console: console::Sockets,
    vmm_path: Option<PathBuf>,
}

impl Sockets {
    /// The VMM's socket comes last, so whoever sees its file knows that the others are there.
    pub fn bind(addresses: Addresses, heads: usize, files: &mut SocketFiles) -> Result<Self> {
        let mut bind_unix = |path: Option<PathBuf>| {
            path.map(|path| files.bind(&path).map(|listener| Fd(listener.into()))).transpose()
        };
        let [keyboard, tablet, mouse] = addresses.inputs.map(&mut bind_unix);
        let (inputs, qmp) = ([keyboard?, tablet?, mouse?], bind_unix(addresses.qmp)?);
        let (agent_port, sound) = (bind_unix(addresses.agent_port)?, bind_unix(addresses.sound)?);
        let mut bind = |address: Option<Address>| {
            address.map(|address| BoundSocket::bind(&address, files)).transpose()
        };
        let mut vnc = Vec::new();
        for address in
            addresses.vnc.iter().flat_map(|first| (0..heads).map(|head| first.for_head(head)))
        {
            let address =
                address.context("--vnc leaves no port for the last head; choose a lower one")?;
            vnc.extend(bind(Some(address))?);
        }
        let (web, control) = (bind(addresses.web)?, bind(addresses.control.map(Address::Unix))?);
        let agent = bind(addresses.agent.map(Address::Unix))?;
        // A VM that is not listed is better than one without a screen.
        let listed = addresses.listed_as.and_then(|name| {
            let socket = crate::list::announce(&name, files);
            socket.inspect_err(|cause| warn!("{name} is not in the list of VMs: {cause:#}")).ok()
        });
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
        Ok(Self { vmm, inputs, qmp, agent_port, sound, console, vmm_path })
    }

    pub fn banner(&self) -> Banner {
        let vnc = self.console.vnc.iter().map(|socket| socket.name.clone()).collect();
        Banner { vnc, vmm: self.vmm_path.clone() }
    }
}

/// What users are told once all is served.
pub struct Banner {
    vnc: Vec<String>,
    vmm: Option<PathBuf>,
}

impl Banner {
    pub fn show(&self, web_url: Option<&str>) {
        for (head, address) in self.vnc.iter().enumerate() {
            info!("serving head {head} over VNC on {address}");
        }
        // Whoever started us may have closed stdout; `status` has the URL too.
        let _ = web_url.map(|url| writeln!(std::io::stdout(), "{url}"));
        self.vmm.iter().for_each(|path| info!("waiting for a VMM on {}", path.display()));
    }
}
