//! Answering a question of [`virtgpud_host::probe`], in a process that does nothing else.

use std::os::fd::AsFd;
use std::sync::Arc;

use serde::Serialize;
use virtgpud_host::probe::Question;
use virtgpud_ipc::renderer::{HostDevice, Target, Timeline, VulkanChoice};
use virtgpud_sandbox::Mode;

use super::backend::{Listener, RenderError, Result, Started};
use super::{library, profile};

pub fn probe(question: &str) -> serde_json::Result<String> {
    match serde_json::from_str(question)? {
        Question::EglDevices => answer(library::egl_devices()),
        Question::Try(device, sandbox) => answer(start(device, sandbox).map(|it| it.name)),
        Question::Import(device, layout) => answer(
            start(device, Mode::Off)
                .and_then(|_context| library::import(std::io::stdin().as_fd(), layout)),
        ),
    }
}

fn answer(outcome: Result<impl Serialize>) -> serde_json::Result<String> {
    serde_json::to_string(&outcome.map_err(|RenderError(cause)| cause))
}

fn start(device: HostDevice, sandbox: Mode) -> Result<Started> {
    let target = Target::Gpu(device);
    library::prepare_environment(&target);
    library::use_shader_cache(None);
    // A kernel that cannot confine it is not the driver's fault. The supervisor reports that.
    let mode = if sandbox.confines() { Mode::BestEffort } else { sandbox };
    profile::starting(&target, None).enter(mode).map_err(|cause| RenderError(cause.to_string()))?;
    library::start(&target, &VulkanChoice::Off(String::new()), Arc::new(Nobody))
}

struct Nobody;

impl Listener for Nobody {
    fn fence(&self, _: Timeline, _: u32) {}
    fn fail(&self, _: String) {}
}
