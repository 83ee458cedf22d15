//! Other backends, which `scripts/setup --bench` installs.

use std::path::PathBuf;
use std::process::Command;

use crate::support::{Backend, wait_until};

pub fn path(name: &str) -> PathBuf {
    super::IMAGE.ancestors().nth(2).unwrap().join("peers").join(name)
}

pub fn vhost_device_gpu() -> Backend {
    let mut peer = Command::new(path("bin/vhost-device-gpu"));
    peer.args(["--socket-path", "gpu.sock", "--gpu-mode", "virglrenderer"]);
    let backend = Backend::spawn(&mut peer, tempfile::tempdir().unwrap());
    wait_until("it listens", || backend.path("gpu.sock").exists());
    backend
}
