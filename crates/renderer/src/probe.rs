//! Answering a question of [`virtgpud_host::probe`], in a process that does nothing else.

use std::os::fd::AsFd;
use std::sync::Arc;

use serde::Serialize;
use virtgpud_host::probe::{Features, Question};
use virtgpud_ipc::renderer::{
    ApiOptions, BufferLayout, HostDevice, Target, Timeline, latest_virgl2,
};
use virtgpud_sandbox::Mode;

use crate::backend::{Listener, Started};
use crate::error::{RenderError, Result};
use crate::{environment, library, profile};

/// Answers a [`Question`]. Both question and answer are JSON. The process must have started no thread.
pub fn probe(question: &str) -> serde_json::Result<String> {
    match serde_json::from_str(question)? {
        Question::EglDevices => answer(library::egl_devices()),
        Question::Try(device, sandbox) => {
            answer(start_plain(device, sandbox).map(|started| started.name))
        }
        Question::Features(target, apis, sandbox) => {
            answer(start(&target, &apis, sandbox).map(features_of))
        }
        Question::Import(device, layout) => answer(import_stdin(device, layout)),
    }
}

fn answer(outcome: Result<impl Serialize>) -> serde_json::Result<String> {
    serde_json::to_string(&outcome.map_err(|cause| cause.to_string()))
}

fn import_stdin(device: HostDevice, layout: BufferLayout) -> Result<Vec<u32>> {
    // The import needs the OpenGL context that this holds.
    let _started = start_plain(device, Mode::Off)?;
    library::import(std::io::stdin().as_fd(), layout)
}

fn features_of(started: Started) -> Features {
    let capset = latest_virgl2(&started.capsets).unwrap_or_default().to_vec();
    Features { capset, has_vulkan: started.vulkan.device.is_some() }
}

fn start_plain(device: HostDevice, sandbox: Mode) -> Result<Started> {
    start(&Target::Gpu(device), &ApiOptions::off(""), sandbox)
}

/// Starts on `target` as a renderer would, but without a shader cache.
fn start(target: &Target, apis: &ApiOptions, sandbox: Mode) -> Result<Started> {
    environment::prepare(target, None).map_err(RenderError::failed)?;
    // A kernel that cannot confine it is not the driver's fault. The supervisor reports that.
    let mode = if sandbox.confines() { Mode::BestEffort } else { sandbox };
    profile::starting(target, None).enter(mode).map_err(RenderError::failed)?;
    let max_memory = 0;
    library::start(target, apis, max_memory, Arc::new(NullListener))
}

struct NullListener;

impl Listener for NullListener {
    fn fence(&self, _: Timeline, _: u32) {}
    fn fail(&self, _: String) {}
}
