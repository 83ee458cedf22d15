//! Other backends, which `scripts/setup --bench` installs.

use std::path::PathBuf;
use std::process::Command;

use crate::support::{Backend, wait_until};

pub fn path(name: &str) -> PathBuf {
    super::IMAGE.ancestors().nth(2).unwrap().join("peers").join(name)
}

pub fn vhost_device_gpu() -> Backend {
    let mut peer = Command::new(path("bin/vhost-device-gpu"));
    start(peer.args(["--gpu-mode", "virglrenderer"]))
}

/// Returns once it listens. Its socket's file is there before that, and it takes only one connection.
pub fn start(peer: &mut Command) -> Backend {
    const LISTENS: &str = " 00010000 ";
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("gpu.sock").display().to_string();
    let backend = Backend::spawn(peer.arg(format!("--socket-path={socket}")), folder);
    wait_until("it listens", || {
        let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
        sockets.lines().any(|line| line.contains(LISTENS) && line.ends_with(&socket))
    });
    backend
}
