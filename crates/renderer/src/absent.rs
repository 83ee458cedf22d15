//! Stands in for the module `virgl` in a build without that feature. Every function fails.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use virtgpud_ipc::renderer::{ApiOptions, BufferLayout, EglDevice, Target};

use crate::backend::{Listener, Started};
use crate::error::{RenderError, Result};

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
