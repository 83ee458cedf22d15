//! `/metrics`: every machine's, for the holder of the metrics token, or a person's own machines'.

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
use virtgpud_control::{ApiError, Metrics};

use super::Shared;
use super::guard::LoggedIn;
use crate::machines::Machine;

pub async fn serve(State(gateway): Shared, parts: Parts) -> Result<Response, ApiError> {
    let config = gateway.config();
    let given =
        parts.headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
    let person = match given.zip(config.settings.metrics_token.as_ref()) {
        Some(((scheme, given), token))
            if scheme.eq_ignore_ascii_case("bearer") && is_same(given.trim(), token) =>
        {
            None
        }
        _ => Some(LoggedIn::of(&parts, &gateway)?.1),
    };
    let (mut machines, _) = config.machines.all(LIST_DEADLINE).await;
    machines.retain(|name, _| {
        person.as_ref().is_none_or(|person| gateway.right_of(person, name).is_some())
    });

    let up = Family::<[(&str, String); 1], Gauge<i64, AtomicI64>>::default();
    let statuses = join_all(machines.into_iter().map(async |(name, machine)| {
        let (status, is_up) = match &machine {
            Machine::Backend(backend) => {
                let status = backend.status(LIST_DEADLINE).await.and_then(Result::ok);
                (status.clone(), status.is_some())
            }
            _ => match machine.summary(LIST_DEADLINE).await.state {
                virtgpud_control::State::Unknown => return None,
                state => (None, state == virtgpud_control::State::Running),
            },
        };
        up.get_or_create(&[("vm", name.clone())]).set(is_up.into());
        Some((Some(name), status?))
    }));
    let statuses = statuses.await.into_iter().flatten().collect();

    let mut registry = Registry::default();
    registry.register("virtgpud_up", "Whether the gateway reaches the machine", up);
    let sockets = ConstGauge::new(gateway.channels.count(|_| true) as i64);
    registry.register(
        "virtgpud_gateway_sockets",
        "WebSockets that are open through the gateway",
        sockets,
    );
    Ok(Metrics(statuses).respond(registry))
}
