//! Finding the Pods that are VMs.

mod api;
mod pod;
mod secret;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use virtgpud_base::sync::lock;
use virtgpud_control::list;
use virtgpud_ipc::gateway::{Kubernetes, ViewerLogin};
use virtgpud_net::tls::Connector;

use self::api::Api;
use self::pod::{Endpoint, PodList};
use self::secret::CERTIFIED_NAME;
use crate::backend::Backend;
use crate::cached::Cached;
use crate::dial::{Server, reason};
use crate::limits::{MAX_PODS, PODS_PER_PAGE, STATUS_AGE};

/// A Pod's backend, or why it cannot be reached yet.
pub type PodBackend = Result<Arc<Backend>, String>;

/// The VMs of one namespace.
pub struct Cluster {
    api: Api,
    selector: String,
    /// The login for the Pods that name no Secret, or why they have none.
    shared_login: Result<PodLogin, String>,
    /// Why the last listing has failed, if it has.
    last_failure: Cached<Option<String>>,
    /// The Pods of the last listing that has worked, by the names of their machines.
    pods: Mutex<BTreeMap<String, KnownPod>>,
}

struct KnownPod {
    backend: PodBackend,
    /// `None` if the Pod's login could not be had, so that the next listing tries again.
    endpoint: Option<Endpoint>,
}

/// A [`ViewerLogin`] that is ready for use.
#[derive(Clone)]
struct PodLogin {
    token: String,
    connector: Connector,
}

impl PodLogin {
    fn new(login: ViewerLogin) -> Result<Self> {
        Ok(Self { token: login.token, connector: login.trust.connector()? })
    }
}

impl Cluster {
    pub fn new(settings: Kubernetes) -> Result<Arc<Self>> {
        let api = Api::new(&settings)?;
        let shared_login = match settings.shared_login {
            Some(login) => PodLogin::new(login).map_err(|cause| reason(&cause)),
            None => Err("its Pod names no Secret, and [kubernetes] has no token-file".into()),
        };
        Ok(Arc::new(Self {
            api,
            selector: settings.selector,
            shared_login,
            last_failure: Cached::default(),
            pods: Mutex::default(),
        }))
    }

    /// Lists the Pods again unless that was done just now, and waits for it until `timeout`. Returns
    /// why the last listing has failed, if it has.
    pub async fn refresh_if_stale(self: &Arc<Self>, timeout: Duration) -> Option<String> {
        let cluster = self.clone();
        let refresh = async move {
            let failure = cluster.refresh().await.err();
            failure.map(|cause| format!("cannot list the Pods: {}", reason(&cause)))
        };
        self.last_failure.get(|_| STATUS_AGE, timeout, refresh).await.flatten()
    }

    /// The Pods by the names of their machines. While Kubernetes does not answer, they are taken to
    /// be where they were.
    pub fn pods(&self) -> Vec<(String, PodBackend)> {
        lock(&self.pods).iter().map(|(name, pod)| (name.clone(), pod.backend.clone())).collect()
    }

    async fn refresh(&self) -> Result<()> {
        let endpoints = self.list().await?;
        lock(&self.pods).retain(|name, _| endpoints.contains_key(name));
        for (name, endpoint) in endpoints {
            let is_unchanged = |pod: &KnownPod| pod.endpoint.as_ref() == Some(&endpoint);
            if lock(&self.pods).get(&name).is_some_and(is_unchanged) {
                continue;
            }
            let pod = match self.login_for(&endpoint).await {
                Ok(login) => {
                    KnownPod { backend: backend_at(&endpoint, login), endpoint: Some(endpoint) }
                }
                Err(cause) => KnownPod { backend: Err(reason(&cause)), endpoint: None },
            };
            lock(&self.pods).insert(name, pod);
        }
        Ok(())
    }

    async fn login_for(&self, endpoint: &Endpoint) -> Result<PodLogin> {
        let Some(name) = &endpoint.secret else {
            return self.shared_login.clone().map_err(anyhow::Error::msg);
        };
        let login = secret::read_or_fill(&self.api, name).await;
        PodLogin::new(login.with_context(|| format!("cannot use its Secret {name}"))?)
    }

    /// Asks Kubernetes for the Pods that have not ended, and returns them by the names of their machines.
    async fn list(&self) -> Result<BTreeMap<String, Endpoint>> {
        let mut endpoints = BTreeMap::new();
        let mut next_page = String::new();
        for _ in 0..MAX_PODS / PODS_PER_PAGE {
            let query = serde_urlencoded::to_string([
                ("labelSelector", &self.selector),
                ("limit", &PODS_PER_PAGE.to_string()),
                ("continue", &next_page),
            ])?;
            let page: PodList = self.api.get(&format!("pods?{query}")).await?;
            for pod in page.items.iter().filter(|pod| !pod.has_ended()) {
                if let Ok(name) = list::parse_name(pod.name()) {
                    endpoints.insert(name, pod.endpoint());
                }
            }
            next_page = page.metadata.r#continue;
            if next_page.is_empty() {
                break;
            }
        }
        Ok(endpoints)
    }
}

fn backend_at(endpoint: &Endpoint, login: PodLogin) -> PodBackend {
    let address = endpoint.address.clone()?.to_string();
    let server = Server::Tls { address, name: CERTIFIED_NAME.into(), connector: login.connector };
    Ok(Backend::at(server, String::new(), Some(login.token)))
}
