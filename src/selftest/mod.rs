//! `virtgpud selftest`: the real backend on each GPU and on software, with this process as its VMM
//! and its guest.

mod checks;
mod command;
mod report;
mod ring;
mod scene;
mod vmm;
mod vulkan;
mod window;

use std::ffi::OsString;

use self::checks::Subject;
pub use self::report::Report;
use self::report::{Check, Outcome, Renderer};
use crate::host::{self, MESA_CURE};
use crate::ipc::renderer::HostDevice;
use crate::launch::{Backend, GpuDevice, Wiring};
use crate::limits::MAX_REFRESH_RATE;
use crate::sandbox::Mode;

const START: &str = "start";

/// Tests one renderer after another, and gives each to `on_progress`.
pub async fn run(sandbox: Mode, on_progress: impl Fn(&Renderer)) -> Report {
    let (gpus, mut renderers) = (host::gpus(), Vec::new());
    for gpu in &gpus {
        let mut renderer = Renderer::new(&gpu.id, gpu.driver.clone());
        match gpu.open() {
            Ok((device, _)) => test(&mut renderer, Some(device), sandbox).await,
            Err(problem) => {
                let is_fault = gpu.should_render(&gpus);
                let outcome = if is_fault { Outcome::Failed } else { Outcome::Skipped };
                renderer.checks.push(Check::new(START, outcome, problem));
            }
        }
        on_progress(&renderer);
        renderers.push(renderer);
    }

    let mut software = Renderer::new("software", None);
    test(&mut software, None, sandbox).await;
    // A host with a vendor's driver need not have Mesa too.
    let start = &mut software.checks[0];
    if start.detail.contains(MESA_CURE) && renderers.iter().any(|gpu| gpu.opengl.is_some()) {
        (start.outcome, software.log) = (Outcome::Skipped, String::new());
    }
    on_progress(&software);
    renderers.push(software);
    Report::new(renderers)
}

async fn test(renderer: &mut Renderer, gpu: Option<HostDevice>, sandbox: Mode) {
    let place = gpu.as_ref().map_or("--renderer=software".into(), |it| format!("--gpu={}", it.id));
    let flags = format!(
        "{place} --config=/dev/null --dmabuf --refresh-rate={MAX_REFRESH_RATE} --sandbox={}",
        sandbox.name()
    );
    let flags: Vec<OsString> = flags.split(' ').map(OsString::from).collect();
    let backend = match Backend::start(&flags, Wiring::plain(GpuDevice::Generic), None, true).await
    {
        Ok(backend) => backend,
        Err(error) => {
            return renderer.checks.push(Check::new(START, Outcome::Failed, format!("{error:#}")));
        }
    };
    let status = &backend.status;
    renderer.opengl = status.renderer.name.clone();
    renderer.vulkan = status.renderer.vulkan.device.clone();
    let gaps = status.sandbox.gaps.iter().map(|gap| format!("; it does not confine {gap}"));
    let confinement = format!("sandbox: {}{}", sandbox.name(), gaps.collect::<String>());
    renderer.checks.push(Check::new(START, Outcome::Passed, confinement));
    renderer.checks.extend(Subject { backend: &backend, gpu }.check_all().await);
    let log = backend.stop_for_log().await;
    if renderer.has_failed() {
        renderer.log = log;
    }
}
