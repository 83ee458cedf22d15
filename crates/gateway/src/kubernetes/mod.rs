//! Finding the Pods that are VMs.

mod pod;
mod secret;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use axum::http::{Method, Request, header};
use serde::de::DeserializeOwned;
use virtgpud_base::sync::lock;
use virtgpud_ipc::gateway::Kubernetes;

use self::pod::{Endpoint, PodList};
use super::backend::Backend;
use super::cached::Cached;
use super::dial::{Server, reason};
use super::machines::Machine;
use crate::limits::{MAX_PODS, POD_PAGE, STATUS_AGE};

/// Pods come and go, so their certificate has this name in place of an address.
const CERTIFIED_NAME: &str = "virtgpud-vm";

pub struct Cluster {
    settings: Kubernetes,
    api: Server,
    /// Why the last listing has failed, if it has.
    outcome: Cached<Option<String>>,
    /// From the last listing that has worked.
    known: Mutex<BTreeMap<String, Known>>,
}

#[derive(Clone)]
struct Known {
    machine: Machine,
    /// `None` if its token could not be had, so that the next listing tries again.
    endpoint: Option<Endpoint>,
}

impl Cluster {
    pub fn new(settings: Kubernetes) -> Result<Arc<Self>> {
        let api = Server::of(&settings.api.parse()?, || settings.api_trust.connector())?;
        Ok(Arc::new(Self { settings, api, outcome: Cached::default(), known: Mutex::default() }))
    }

    /// While Kubernetes does not answer, the Pods are taken to be where they were.
    pub async fn machines(
        self: &Arc<Self>,
        patience: Duration,
    ) -> (BTreeMap<String, Machine>, Option<String>) {
        let cluster = self.clone();
        let refresh = async move {
            let failure = cluster.refresh().await.err();
            failure.map(|cause| format!("cannot list the Pods: {}", reason(&cause)))
        };
        let problem = self.outcome.get(|_| STATUS_AGE, patience, refresh).await.flatten();
        let known = lock(&self.known);
        (known.iter().map(|(name, it)| (name.clone(), it.machine.clone())).collect(), problem)
    }

    async fn refresh(&self) -> Result<()> {
        let endpoints = self.list().await?;
        lock(&self.known).retain(|name, _| endpoints.contains_key(name));
        for (name, endpoint) in endpoints {
            let is_same = |known: &Known| known.endpoint.as_ref() == Some(&endpoint);
            if lock(&self.known).get(&name).is_some_and(is_same) {
                continue;
            }
            let known = match self.open(&endpoint).await {
                Ok(machine) => Known { machine, endpoint: Some(endpoint) },
                Err(cause) => Known { machine: Machine::Pending(reason(&cause)), endpoint: None },
            };
            lock(&self.known).insert(name, known);
        }
        Ok(())
    }

    async fn open(&self, endpoint: &Endpoint) -> Result<Machine> {
        let login = match &endpoint.secret {
            Some(name) => {
                let login = self.login_from(name).await;
                login.with_context(|| format!("cannot use its Secret {name}"))?
            }
            None => {
                let login = self.settings.shared_login.clone();
                login.context("its Pod names no Secret, and [kubernetes] has no token-file")?
            }
        };
        Ok(match &endpoint.address {
            Ok(address) => {
                let tls = login.trust.connector()?;
                let server = Server::Tls(address.to_string(), CERTIFIED_NAME.into(), tls);
                Machine::Backend(Backend::at(server, String::new(), Some(login.token)))
            }
            Err(reason) => Machine::Pending(reason.clone()),
        })
    }

    /// By the names of their machines.
    async fn list(&self) -> Result<BTreeMap<String, Endpoint>> {
        let mut endpoints = BTreeMap::new();
        let mut next = String::new();
        for _ in 0..MAX_PODS / POD_PAGE.0 {
            let query = serde_urlencoded::to_string([
                ("labelSelector", &self.settings.selector),
                ("limit", &POD_PAGE.0.to_string()),
                ("continue", &next),
            ])?;
            let page: PodList =
                self.ask(Method::GET, &format!("pods?{query}"), String::new()).await?;
            for pod in page.items.iter().filter(|pod| !pod.has_ended()) {
                endpoints.extend(
                    virtgpud_control::list::parse_name(pod.name()).map(|it| (it, pod.endpoint())),
                );
            }
            next = page.metadata.r#continue;
            if next.is_empty() {
                break;
            }
        }
        Ok(endpoints)
    }

    /// Asks for something in our namespace. `patch` is empty for a GET.
    async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        patch: String,
    ) -> Result<T> {
        let Kubernetes { api, account, namespace, .. } = &self.settings;
        let token = virtgpud_base::files::read_line(&account.join("token"))
            .map_err(|cause| anyhow!("cannot read the service account's token: {cause}"))?;
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/api/v1/namespaces/{namespace}/{path}", api.trim_end_matches('/')))
            .header(header::AUTHORIZATION, format!("Bearer {}", token.trim()))
            .header(header::CONTENT_TYPE, "application/merge-patch+json")
            .body(patch.into())?;
        let answer = self.api.fetch(request, POD_PAGE.1).await?;
        ensure!(answer.status().is_success(), "Kubernetes answers {}", answer.status());
        serde_json::from_slice(answer.body()).ok().context("what answers there is not Kubernetes")
    }
}
