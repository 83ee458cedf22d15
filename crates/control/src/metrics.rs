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
/// A metric's name, its description, and the function that takes its value from a status.
type Figure<T> = (&'static str, &'static str, fn(&Status) -> T);

const COUNTERS: [Figure<u64>; 9] = [
    ("commands", "Commands from the guest", |status| status.device.commands),
    ("errors", "Commands that were refused", |status| status.device.errors),
    ("flushes", "Flushes by the guest", |status| status.device.flushes),
    ("captures", "Times that a head's pixels were read", |status| status.device.captures),
    ("readback_bytes", "Bytes of pictures read back from the renderer", |status| {
        status.device.readback_bytes
    }),
    ("transfer_bytes", "Bytes moved between guest memory and resources", |status| {
        status.device.transfer_bytes
    }),
    ("resets", "Resets of the device", |status| status.device.resets),
    (
        "gpu_resets",
        "Failures of a renderer, after each of which a new one has taken over",
        |status| status.device.gpu_resets,
    ),
    ("console_restarts", "Failures of the console process", |status| {
        status.processes.console.failures
    }),
];
const GAUGES: [Figure<u64>; 7] = [
    ("running", "Whether the guest's driver is running", |status| status.vmm.running.into()),
    ("memory_bytes", "Host memory that resources hold", |status| status.device.memory_bytes),
    ("max_memory_bytes", "The limit on that memory", |status| status.max_memory_bytes),
    ("renderer_memory_bytes", "Host memory that the renderer holds in all", |status| {
        status.processes.renderer_memory_bytes
    }),
    ("resources", "Resources that exist", |status| status.device.resources as u64),
    ("contexts", "3D contexts that exist", |status| status.device.contexts as u64),
    ("viewers", "Viewers that are connected", |status| status.viewers.len() as u64),
];

/// The metrics of some VMs. It holds each VM's name, if it has one, and its status.
pub struct Metrics(pub Vec<(Option<String>, Arc<Status>)>);

impl Metrics {
    /// An HTTP answer with these metrics and the ones in `others`, as OpenMetrics text.
    pub fn respond(self, mut others: Registry) -> Response {
        others.sub_registry_with_prefix("virtgpud").register_collector(Box::new(self));
        let mut body = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut body, &others);
        ([(header::CONTENT_TYPE, CONTENT_TYPE)], body).into_response()
    }

    /// Writes one metric, with the samples of every VM. It writes nothing if there are none.
    fn family<M: EncodeMetric>(
        &self,
        out: &mut DescriptorEncoder,
        (name, help): (&str, &str),
        samples: impl Fn(&Status) -> Vec<(Labels, M)>,
    ) -> fmt::Result {
        let mut all = Vec::new();
        for (vm, status) in &self.0 {
            for (mut labels, value) in samples(status) {
                if let Some(vm) = vm {
                    labels.insert(0, ("vm", vm.clone()));
                }
                all.push((labels, value));
            }
        }
        let Some((_, first)) = all.first() else { return Ok(()) };
        let mut family =
            out.encode_descriptor(name, &format!("{help}."), None, first.metric_type())?;
        // A sample without labels is of a VM without a name, and such a VM is the only one.
        if let [(labels, value)] = &all[..]
            && labels.is_empty()
        {
            return value.encode(family);
        }
        for (labels, value) in &all {
            value.encode(family.encode_family(labels)?)?;
        }
        Ok(())
    }
}

/// One sample for each of a VM's viewers.
fn by_viewer<M>(status: &Status, value: impl Fn(&ViewerStatus) -> M) -> Vec<(Labels, M)> {
    let labels = |viewer: &ViewerStatus| {
        vec![("viewer", viewer.id.to_string()), ("head", viewer.head.to_string())]
    };
    status.viewers.iter().map(|viewer| (labels(viewer), value(viewer))).collect()
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let out = &mut out;
        for (name, help, value) in COUNTERS {
            self.family(out, (name, help), |status| {
                vec![(vec![], ConstCounter::new(value(status)))]
            })?;
        }
        for (name, help, value) in GAUGES {
            self.family(out, (name, help), |status| {
                vec![(vec![], ConstGauge::new(value(status) as i64))]
            })?;
        }
        let stall = ("stalled_seconds", "How long the renderer has had work and made no progress");
        self.family(out, stall, |status| {
            vec![(vec![], ConstGauge::new(status.device.stalled_seconds))]
        })?;
        self.family(out, ("frames", "Changes of a head's captured picture"), |status| {
            let heads = status.heads.iter().enumerate();
            heads
                .map(|(index, head)| {
                    (vec![("head", index.to_string())], ConstCounter::new(head.frames))
                })
                .collect()
        })?;
        let bytes = ("viewer_bytes", "Bytes sent to a viewer");
        self.family(out, bytes, |status| {
            by_viewer(status, |viewer| ConstCounter::new(viewer.bytes))
        })?;
        let delay =
            ("viewer_delay_seconds", "How long a viewer's latest update took to be acknowledged");
        self.family(out, delay, |status| {
            by_viewer(status, |viewer| ConstGauge::new(viewer.delay_seconds))
        })
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "the metrics of {} VMs", self.0.len())
    }
}
