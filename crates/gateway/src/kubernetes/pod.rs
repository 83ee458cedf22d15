//! The parts of a Pod that the gateway reads.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;

/// The name of the container's port with the web viewer.
const PORT_NAME: &str = "viewer";
/// Gives a VM another name than its Pod's.
const NAME_LABEL: &str = "virtgpud/name";
/// Names the Secret with the Pod's own token and certificate.
const SECRET_ANNOTATION: &str = "virtgpud/secret";

/// How a VM is reached. A change of it needs a new connection.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    uid: String,
    /// The address of the web viewer, or why there is none.
    pub address: Result<SocketAddr, String>,
    /// The name of the Secret with the login, if the Pod has its own.
    pub secret: Option<String>,
}

/// One page of a list of Pods.
#[derive(Deserialize)]
pub struct PodList {
    pub metadata: Metadata,
    pub items: Vec<Pod>,
}

#[derive(Deserialize)]
pub struct Pod {
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: PodStatus,
}

/// The metadata of an object or of a list.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    name: String,
    uid: String,
    annotations: BTreeMap<String, String>,
    pub resource_version: String,
    labels: BTreeMap<String, String>,
    /// In a list, what to send to get the next page. It is empty on the last page.
    pub r#continue: String,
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
    /// The name of the Pod's machine.
    pub fn name(&self) -> &str {
        self.metadata.labels.get(NAME_LABEL).unwrap_or(&self.metadata.name)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint {
            uid: self.metadata.uid.clone(),
            address: self.address(),
            secret: self.metadata.annotations.get(SECRET_ANNOTATION).cloned(),
        }
    }

    fn address(&self) -> Result<SocketAddr, String> {
        let mut ports = self.spec.containers.iter().flat_map(|container| &container.ports);
        let port = ports.find(|port| port.name.as_deref() == Some(PORT_NAME));
        let port = port.ok_or(format!("its Pod has no port named {PORT_NAME}"))?.container_port;
        if let Some(address) = self.status.address
            && self.status.phase == "Running"
        {
            return Ok(SocketAddr::new(address, port));
        }
        let mut conditions = self.status.conditions.iter();
        let unschedulable =
            conditions.find(|condition| condition.reason.as_deref() == Some("Unschedulable"));
        let message = unschedulable.and_then(|condition| condition.message.clone());
        Err(message.unwrap_or("its Pod is starting".into()))
    }
}
