//! The status as Prometheus metrics.

use std::sync::atomic::AtomicU64;

use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::control::Status;

type Labels = Vec<(&'static str, u64)>;

pub fn respond(status: &Status) -> impl IntoResponse + use<> {
    let (mut registry, device) = (Registry::with_prefix("virtgpud"), &status.device);
    for (name, help, value) in [
        ("commands", "Commands from the guest", device.commands),
        ("errors", "Commands that were refused", device.errors),
        ("flushes", "Flushes by the guest", device.flushes),
        ("captures", "Times that a head's pixels were read", device.captures),
        ("transfer_bytes", "Bytes moved between guest memory and resources", device.transfer_bytes),
        ("resets", "Resets of the device", device.resets),
        (
            "gpu_resets",
            "Failures of the renderer, which cost the guest its 3D contexts",
            device.gpu_resets,
        ),
        ("console_restarts", "Failures of the console process", status.processes.console.failures),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }
    for (name, help, value) in [
        ("running", "Whether the guest's driver is running", status.vmm.running.into()),
        ("memory_bytes", "Host memory that resources hold", device.memory_bytes),
        ("max_memory_bytes", "The limit on that memory", status.max_memory_bytes),
        (
            "renderer_memory_bytes",
            "Host memory that the renderer holds in all",
            status.processes.renderer_memory_bytes,
        ),
        ("resources", "Resources that exist", device.resources as u64),
        ("contexts", "3D contexts that exist", device.contexts as u64),
        ("viewers", "Viewers that are connected", status.viewers.len() as u64),
    ] {
        registry.register(name, help, ConstGauge::new(value as i64));
    }

    let help = "How long the renderer has had work and made no progress";
    registry.register("stalled_seconds", help, ConstGauge::new(device.stalled_seconds));

    let [frames, bytes] = [(); 2].map(|()| Family::<Labels, Counter>::default());
    let delay = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    for (index, head) in (0..).zip(&status.heads) {
        frames.get_or_create(&vec![("head", index)]).inc_by(head.frames);
    }
    for viewer in &status.viewers {
        let labels = vec![("viewer", viewer.id), ("head", viewer.head as u64)];
        bytes.get_or_create(&labels).inc_by(viewer.bytes);
        delay.get_or_create(&labels).set(viewer.delay_seconds);
    }
    registry.register("frames", "Changes of a head's captured picture", frames);
    registry.register("viewer_bytes", "Bytes sent to a viewer", bytes);
    registry.register(
        "viewer_delay_seconds",
        "How long a viewer's latest update took to be acknowledged",
        delay,
    );

    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
