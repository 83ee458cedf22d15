//! The status of one VM or of many, as Prometheus metrics.

use std::fmt;
use std::sync::Arc;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::{Status, ViewerStatus};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
/// A name, a description, and how to read it.
type Figure<T> = (&'static str, &'static str, fn(&Status) -> T);

const COUNTERS: [Figure<u64>; 8] = [
    ("commands", "Commands from the guest", |it| it.device.commands),
    ("errors", "Commands that were refused", |it| it.device.errors),
    ("flushes", "Flushes by the guest", |it| it.device.flushes),
    ("captures", "Times that a head's pixels were read", |it| it.device.captures),
    ("transfer_bytes", "Bytes moved between guest memory and resources", |it| {
        it.device.transfer_bytes
    }),
    ("resets", "Resets of the device", |it| it.device.resets),
    ("gpu_resets", "Failures of the renderer, which cost the guest its 3D contexts", |it| {
        it.device.gpu_resets
    }),
    ("console_restarts", "Failures of the console process", |it| it.processes.console.failures),
];
const GAUGES: [Figure<u64>; 7] = [
    ("running", "Whether the guest's driver is running", |it| it.vmm.running.into()),
    ("memory_bytes", "Host memory that resources hold", |it| it.device.memory_bytes),
    ("max_memory_bytes", "The limit on that memory", |it| it.max_memory_bytes),
    ("renderer_memory_bytes", "Host memory that the renderer holds in all", |it| {
        it.processes.renderer_memory_bytes
    }),
    ("resources", "Resources that exist", |it| it.device.resources as u64),
    ("contexts", "3D contexts that exist", |it| it.device.contexts as u64),
    ("viewers", "Viewers that are connected", |it| it.viewers.len() as u64),
];

/// Each VM's name, if it has one, and its status.
pub struct Metrics(pub Vec<(Option<String>, Arc<Status>)>);

impl Metrics {
    /// With what `others` holds.
    pub fn respond(self, mut others: Registry) -> Response {
        others.sub_registry_with_prefix("virtgpud").register_collector(Box::new(self));
        let mut body = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut body, &others);
        ([(header::CONTENT_TYPE, CONTENT_TYPE)], body).into_response()
    }

    fn family<M: EncodeMetric>(
        &self,
        out: &mut DescriptorEncoder,
        (name, help): (&str, &str),
        samples: impl Fn(&Status) -> Vec<(Labels, M)>,
    ) -> fmt::Result {
        let mut all = Vec::new();
        for (vm, status) in &self.0 {
            let vm: Labels = vm.iter().map(|vm| ("vm", vm.clone())).collect();
            all.extend(
                samples(status).into_iter().map(|(own, value)| ([vm.clone(), own].concat(), value)),
            );
        }
        let Some((last, rest)) = all.split_last() else { return Ok(()) };
        let mut family =
            out.encode_descriptor(name, &format!("{help}."), None, last.1.metric_type())?;
        // Only a lone VM has no name.
        if last.0.is_empty() && rest.is_empty() {
            return last.1.encode(family);
        }
        all.iter().try_for_each(|(labels, value)| value.encode(family.encode_family(labels)?))
    }
}

fn by_viewer<M>(status: &Status, value: impl Fn(&ViewerStatus) -> M) -> Vec<(Labels, M)> {
    let labels =
        |it: &ViewerStatus| vec![("viewer", it.id.to_string()), ("head", it.head.to_string())];
    status.viewers.iter().map(|viewer| (labels(viewer), value(viewer))).collect()
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let out = &mut out;
        for (name, help, value) in COUNTERS {
            self.family(out, (name, help), |it| vec![(vec![], ConstCounter::new(value(it)))])?;
        }
        for (name, help, value) in GAUGES {
            self.family(out, (name, help), |it| vec![(vec![], ConstGauge::new(value(it) as i64))])?;
        }
        let stall = ("stalled_seconds", "How long the renderer has had work and made no progress");
        self.family(out, stall, |it| vec![(vec![], ConstGauge::new(it.device.stalled_seconds))])?;
        self.family(out, ("frames", "Changes of a head's captured picture"), |it| {
            let heads = it.heads.iter().enumerate();
            heads
                .map(|(index, head)| {
                    (vec![("head", index.to_string())], ConstCounter::new(head.frames))
                })
                .collect()
        })?;
        let bytes = ("viewer_bytes", "Bytes sent to a viewer");
        self.family(out, bytes, |it| by_viewer(it, |viewer| ConstCounter::new(viewer.bytes)))?;
        let delay =
            ("viewer_delay_seconds", "How long a viewer's latest update took to be acknowledged");
        self.family(out, delay, |it| by_viewer(it, |viewer| ConstGauge::new(viewer.delay_seconds)))
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "the metrics of {} VMs", self.0.len())
    }
}
