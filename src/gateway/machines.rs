//! The machines that there are: those of the config file, this host's, and a cluster's.
//!
//! Where two have one name, the first in that order counts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};

use super::backend::Backend;
use super::kubernetes::Cluster;
use super::vnc::Workstation;
use crate::control::{State, Summary};
use crate::ipc::gateway::{self, Settings};
use crate::list;
use crate::sync::lock;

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
}

pub struct Machines {
    configured: BTreeMap<String, Machine>,
    lists: Vec<PathBuf>,
    /// This host's, as they were last seen, for what each has cached.
    local: Mutex<BTreeMap<PathBuf, Arc<Backend>>>,
    cluster: Option<Arc<Cluster>>,
}

impl Machines {
    pub fn new(settings: &Settings, lists: &[PathBuf]) -> Result<Self> {
        let open = |machine: &gateway::Machine| match machine {
            gateway::Machine::Backend { url, token, trust } => {
                Backend::remote(url, token, trust).map(Machine::Backend)
            }
            gateway::Machine::Vnc(server) => Workstation::new(server.clone()).map(Machine::Vnc),
        };
        let configured = settings.machines.iter().map(|(name, machine)| {
            Ok((
                name.clone(),
                open(machine).with_context(|| format!("the machine {name} is wrong"))?,
            ))
        });
        let cluster = settings.kubernetes.clone().map(Cluster::new).transpose();
        Ok(Self {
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

    async fn pods(&self, patience: Duration) -> (BTreeMap<String, Machine>, Option<String>) {
        match &self.cluster {
            Some(cluster) => cluster.machines(patience).await,
            None => Default::default(),
        }
    }
}
