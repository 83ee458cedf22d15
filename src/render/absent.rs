//! What stands for virglrenderer in a build without it.

use super::start::Started;
use super::{EglDevice, FenceHandler, RenderError, Result, Target, VulkanChoice};

fn absent<T>() -> Result<T> {
    Err(RenderError(
        "this binary was built without the `virgl` feature; use a default build".into(),
    ))
}

pub fn prepare_environment(_: &Target) {}

pub fn use_shader_cache(_: Option<&std::path::Path>) {}

pub fn render_server() -> Option<std::path::PathBuf> {
    None
}

pub fn egl_devices() -> Result<Vec<EglDevice>> {
    absent()
}

pub fn start(_: &Target, _: VulkanChoice, _: FenceHandler) -> Result<Started> {
    absent()
}
