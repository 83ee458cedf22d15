//! Stands in for the module `virgl` in a build without that feature. Every function fails.

use std::convert::Infallible;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use virtgpud_ipc::Receiver;
use virtgpud_ipc::renderer::{
    ApiOptions, BufferLayout, EglDevice, Request, Setup, StuckContext, Target,
};

use crate::backend::{Listener, Started};
use crate::error::{RenderError, Result};
use crate::events::Events;

fn absent<T>() -> Result<T> {
    Err(RenderError::Unsupported(
        "this binary was built without the `virgl` feature; use a default build".into(),
    ))
}

pub fn egl_devices() -> Result<Vec<EglDevice>> {
    absent()
}

pub fn start(_: &Target, _: &ApiOptions, _: u64, _: Arc<dyn Listener>) -> Result<Started> {
    absent()
}

pub fn import(_: BorrowedFd, _: BufferLayout) -> Result<Vec<u32>> {
    absent()
}

pub fn serve_vulkan(
    _: &Setup,
    _: Receiver<Request>,
    _: Receiver<StuckContext>,
    _: Arc<Events>,
) -> anyhow::Result<Infallible> {
    Ok(absent()?)
}
