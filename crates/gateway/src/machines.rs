//! The machines that there are: those of the config file, this host's, and a cluster's.
//!
//! Where two have one name, the first in that order counts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use virtgpud_base::sync::lock;
use virtgpud_control::{State, Summary, list};
use virtgpud_ipc::gateway;
use virtgpud_ipc::gateway::Sources;

use super::backend::Backend;
use super::dial::reason;
use super::kubernetes::Cluster;
use super::store::Target;
use super::vnc::Workstation;
use crate::limits::DIAL_DEADLINE;

#[derive(Clone)]
pub enum Machine {
    Backend(Arc<Backend>),
    Vnc(Arc<Workstation>),
    /// A Pod that does not run yet, and why.
    Pending(String),
}

impl Machine {
    pub async fn summary(&self, patience: Duration) -> Summary {
        match self {
            Self::Backend(backend) => match backend.status(patience).await {
                Some(Ok(status)) => Summary::from(&*status),
                Some(Err(problem)) => Summary::not_running(State::Unreachable, problem),
                None => Summary::default(),
            },
            Self::Vnc(workstation) => workstation.summary(patience).await,
            Self::Pending(reason) => Summary::not_running(State::Waiting, reason),
        }
    }

    /// Which start of its backend this is, asked just now. A VNC server has none.
    pub async fn instance(&self) -> Result<Option<String>> {
        match self {
            Self::Backend(backend) => Ok(backend.fetch_status().await?.instance.clone()),
            Self::Vnc(_) => Ok(None),
            Self::Pending(reason) => bail!("{reason}"),
        }
    }
}

pub struct Machines {
    sources: Sources,
    configured: BTreeMap<String, Machine>,
    lists: Vec<PathBuf>,
    /// This host's, as they were last seen, for what each has cached.
    local: Mutex<BTreeMap<PathBuf, Arc<Backend>>>,
    cluster: Option<Arc<Cluster>>,
}

impl Machines {
    pub fn new(sources: &Sources, lists: &[PathBuf]) -> Result<Self> {
        let open = |machine: &gateway::Machine| match machine {
            gateway::Machine::Backend { url, token, trust } => {
                Backend::remote(url, token, trust).map(Machine::Backend)
            }
            gateway::Machine::Vnc(server) => Workstation::new(server.clone()).map(Machine::Vnc),
        };
        let configured = sources.machines.iter().map(|(name, machine)| {
            Ok((
                name.clone(),
                open(machine).with_context(|| format!("the machine {name} is wrong"))?,
            ))
        });
        let cluster = sources.kubernetes.clone().map(Cluster::new).transpose();
        Ok(Self {
            sources: sources.clone(),
            configured: configured.collect::<Result<_>>()?,
            lists: lists.into(),
            local: Mutex::default(),
            cluster: cluster.context("[kubernetes] is wrong")?,
        })
    }

    /// Also says why some may be missing.
    pub async fn all(&self, patience: Duration) -> (BTreeMap<String, Machine>, Option<String>) {
        let (mut all, problem) = self.pods(patience).await;
        let (sockets, mut local) = (list::all(&self.lists), lock(&self.local));
        let mut earlier = std::mem::take(&mut *local);
        for (name, socket) in sockets {
            let backend = earlier.remove(&socket).unwrap_or_else(|| Backend::local(socket.clone()));
            local.insert(socket, backend.clone());
            all.insert(name, Machine::Backend(backend));
        }
        all.extend(self.configured.clone());
        (all, problem)
    }

    pub async fn find(&self, name: &str, patience: Duration) -> Option<Machine> {
        let local = || list::find(&self.lists, name).map(Backend::local).map(Machine::Backend);
        match self.configured.get(name).cloned().or_else(local) {
            Some(machine) => Some(machine),
            None => self.pods(patience).await.0.remove(name),
        }
    }

    /// What a link to that machine is tied to. `None` if there is no such machine.
    pub async fn target(&self, name: &str) -> Result<Option<Target>, String> {
        let Some(machine) = self.find(name, DIAL_DEADLINE).await else { return Ok(None) };
        let instance = machine.instance().await;
        let instance =
            instance.map_err(|cause| format!("cannot reach {name}: {}", reason(&cause)))?;
        Ok(Some(Target { address: self.sources.address_of(name).map(String::from), instance }))
    }

    pub async fn pods(&self, patience: Duration) -> (BTreeMap<String, Machine>, Option<String>) {
        match &self.cluster {
            Some(cluster) => cluster.machines(patience).await,
            None => Default::default(),
        }
    }
}
