//! `/metrics`: every machine's, for the holder of the metrics token, or a person's own machines'.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use axum::extract::State;
use axum::http::header;
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::future::join_all;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use virtgpud_base::secret::is_same;
use virtgpud_control::limits::LIST_DEADLINE;
use virtgpud_control::{ApiError, Metrics, Status};

use super::extract::{LoggedIn, Shared};
use crate::gateway::LiveConfig;
use crate::machines::Machine;

/// `GET /metrics`
pub async fn serve(State(gateway): Shared, parts: Parts) -> Result<Response, ApiError> {
    let config = gateway.config();
    let person = if has_metrics_token(&config, &parts) {
        None
    } else {
        Some(LoggedIn::of(&parts, &gateway)?.person)
    };
    let mut machines = config.machines.all(LIST_DEADLINE).await.machines;
    if let Some(person) = &person {
        machines.retain(|name, _| gateway.right_of(person, name).is_some());
    }

    let probes = join_all(machines.values().map(probe)).await;
    let up = Family::<[(&str, String); 1], Gauge<i64, AtomicI64>>::default();
    let mut statuses = Vec::new();
    for (name, probe) in machines.into_keys().zip(probes) {
        let Some(Probe { is_up, status }) = probe else { continue };
        up.get_or_create(&[("vm", name.clone())]).set(is_up.into());
        if let Some(status) = status {
            statuses.push((Some(name), status));
        }
    }

    let mut registry = Registry::default();
    registry.register("virtgpud_up", "Whether the gateway reaches the machine", up);
    let sockets = ConstGauge::new(gateway.channels.total() as i64);
    registry.register(
        "virtgpud_gateway_sockets",
        "WebSockets that are open through the gateway",
        sockets,
    );
    Ok(Metrics(statuses).respond(registry))
}

fn has_metrics_token(config: &LiveConfig, parts: &Parts) -> bool {
    let Some(token) = &config.settings.metrics_token else { return false };
    let authorization =
        parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match authorization.and_then(|text| text.split_once(' ')) {
        Some((scheme, given)) => {
            scheme.eq_ignore_ascii_case("bearer") && is_same(given.trim(), token)
        }
        None => false,
    }
}

/// What the metrics say about one machine.
struct Probe {
    is_up: bool,
    /// Only a backend has a status.
    status: Option<Arc<Status>>,
}

/// Asks a machine how it is. `None` for a VNC server whose state is not known.
async fn probe(machine: &Machine) -> Option<Probe> {
    if let Machine::Backend(backend) = machine {
        let status = backend.status(LIST_DEADLINE).await.and_then(Result::ok);
        return Some(Probe { is_up: status.is_some(), status });
    }
    match machine.summary(LIST_DEADLINE).await.state {
        virtgpud_control::State::Unknown => None,
        state => Some(Probe { is_up: state == virtgpud_control::State::Running, status: None }),
    }
}
