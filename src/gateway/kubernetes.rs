//! Finding the Pods that are VMs.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::http::{Request, header};
use serde::Deserialize;

use super::backend::Backend;
use super::cached::Cached;
use super::dial::Server;
use super::machines::Machine;
use crate::ipc::gateway::Kubernetes;
use crate::limits::{MAX_PODS, POD_PAGE, STATUS_AGE};
use crate::net::tls::Connector;
use crate::sync::lock;

/// The name of the container's port with the web viewer.
const PORT_NAME: &str = "viewer";
/// Pods come and go, so their certificate has this name in place of an address.
const CERTIFIED_NAME: &str = "virtgpud-vm";
/// Gives a VM another name than its Pod's.
const NAME_LABEL: &str = "virtgpud/name";

/// The address of a Pod's web viewer, or why it has none.
type Place = Result<SocketAddr, String>;

pub struct Cluster {
    settings: Kubernetes,
    api: Server,
    tls: Connector,
    /// Why the last listing has failed, if it has.
    outcome: Cached<Option<String>>,
    /// From the last that has worked.
    known: Mutex<BTreeMap<String, (Place, Machine)>>,
}

impl Cluster {
    pub fn new(settings: Kubernetes) -> Result<Arc<Self>> {
        let api = Server::of(&settings.api.parse()?, || settings.api_trust.connector())?;
        let (tls, (outcome, known)) = (settings.trust.connector()?, Default::default());
        Ok(Arc::new(Self { settings, api, tls, outcome, known }))
    }

    /// While Kubernetes does not answer, the Pods are taken to be where they were.
    pub async fn machines(
        self: &Arc<Self>,
        patience: Duration,
    ) -> (BTreeMap<String, Machine>, Option<String>) {
        let cluster = self.clone();
        let refresh = async move {
            cluster.refresh().await.err().map(|cause| format!("cannot list the Pods: {cause:#}"))
        };
        let problem = self.outcome.get(|_| STATUS_AGE, patience, refresh).await.flatten();
        (lock(&self.known).iter().map(|(name, it)| (name.clone(), it.1.clone())).collect(), problem)
    }

    async fn refresh(&self) -> Result<()> {
        let (mut places, mut next) = (BTreeMap::new(), String::new());
        for _ in 0..MAX_PODS / POD_PAGE.0 {
            let page = self.page(&next).await?;
            for pod in page.items.iter().filter(|pod| !pod.has_ended()) {
                places
                    .extend(crate::list::parse_name(pod.name()).map(|name| (name, pod.address())));
            }
            next = page.metadata.r#continue;
            if next.is_empty() {
                break;
            }
        }
        let mut known = lock(&self.known);
        known.retain(|name, (place, _)| places.get(name) == Some(place));
        for (name, place) in places {
            let machine = place.clone().map_or_else(Machine::Pending, |address| {
                let server =
                    Server::Tls(address.to_string(), CERTIFIED_NAME.into(), self.tls.clone());
                Machine::Backend(Backend::at(
                    server,
                    String::new(),
                    Some(self.settings.token.clone()),
                ))
            });
            known.entry(name).or_insert((place, machine));
        }
        Ok(())
    }

    async fn page(&self, next: &str) -> Result<PodList> {
        let Kubernetes { api, account, namespace, selector, .. } = &self.settings;
        let token = crate::files::read_line(&account.join("token"))
            .context("cannot read the service account's token")?;
        let query = [
            ("labelSelector", selector.as_str()),
            ("limit", &POD_PAGE.0.to_string()),
            ("continue", next),
        ];
        let query = serde_urlencoded::to_string(query)?;
        let url =
            format!("{}/api/v1/namespaces/{namespace}/pods?{query}", api.trim_end_matches('/'));
        let request =
            Request::get(url).header(header::AUTHORIZATION, format!("Bearer {}", token.trim()));
        let answer = self.api.fetch(request.body(Body::empty())?, POD_PAGE.1).await?;
        ensure!(answer.status().is_success(), "Kubernetes answers {}", answer.status());
        Ok(serde_json::from_slice(answer.body())?)
    }
}

#[derive(Deserialize)]
struct PodList {
    metadata: Metadata,
    items: Vec<Pod>,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    labels: BTreeMap<String, String>,
    r#continue: String,
}

#[derive(Deserialize)]
struct Spec {
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    #[serde(default)]
    ports: Vec<Port>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Port {
    name: Option<String>,
    container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    #[serde(rename = "podIP")]
    address: Option<IpAddr>,
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    reason: Option<String>,
    message: Option<String>,
}

impl Pod {
    fn name(&self) -> &str {
        self.metadata.labels.get(NAME_LABEL).unwrap_or(&self.metadata.name)
    }

    fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    fn address(&self) -> Place {
        let mut ports = self.spec.containers.iter().flat_map(|container| &container.ports);
        let port = ports.find(|port| port.name.as_deref() == Some(PORT_NAME));
        let port = port.ok_or(format!("its Pod has no port named {PORT_NAME}"))?.container_port;
        let unplaced =
            self.status.conditions.iter().find(|it| it.reason.as_deref() == Some("Unschedulable"));
        let reason =
            unplaced.and_then(|it| it.message.clone()).unwrap_or("its Pod is starting".into());
        self.status
            .address
            .filter(|_| self.status.phase == "Running")
            .map(|it| (it, port).into())
            .ok_or(reason)
    }
}
