//! What stands for virglrenderer in a build without it.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use virtgpud_ipc::renderer::{BufferLayout, EglDevice, Target, VulkanChoice};

use super::backend::{Listener, RenderError, Result, Started};

fn absent<T>() -> Result<T> {
    Err(RenderError(
        "this binary was built without the `virgl` feature; use a default build".into(),
    ))
}

pub fn prepare_environment(_: &Target) {}

pub fn use_shader_cache(_: Option<&std::path::Path>) {}

pub fn egl_devices() -> Result<Vec<EglDevice>> {
    absent()
}

pub fn start(_: &Target, _: &VulkanChoice, _: Arc<dyn Listener>) -> Result<Started> {
    absent()
}

pub fn import(_: BorrowedFd, _: BufferLayout) -> Result<Vec<u32>> {
    absent()
}
