//! `virtgpud selftest`: the real backend on each GPU and on software, with this process as its VMM
//! and its guest.

mod buffers;
mod checks;
mod guest;
mod limits;
mod moves;
mod picture;
mod report;
mod scene;
mod vulkan;
mod window;

use std::path::Path;

use virtgpud_config::Config;
use virtgpud_config::values::UpTo;
use virtgpud_host::{GpuError, MESA_HINT, MESA_VENDOR_FILE, RendererChoice, drain};
use virtgpud_ipc::renderer::HostDevice;
use virtgpud_launch::{Backend, BackendOptions, GpuDevice, Wiring};
use virtgpud_sandbox::Mode;
use virtgpud_screen::limits::MAX_REFRESH_RATE;

use self::checks::{Subject, all_with};
pub use self::report::Report;
use self::report::{Check, Outcome, Renderer};

/// The name of the first check, which is that the backend starts at all.
const START: &str = "start";

/// The ways in which the backend is attached. A renderer gets a backend of its own for each.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Attachment {
    /// As by QEMU's generic device.
    VhostUser,
    /// The same with `--vulkan`, which gives that device buffer storage.
    VhostUserWithVulkan,
    /// The same with `--common-features`, which lets the VM move.
    VhostUserWithCommonFeatures,
    VfioUser,
}

/// Tests each GPU and then the software renderer. `on_progress` gets each result as soon as it is known.
pub async fn run(sandbox: Mode, on_progress: impl Fn(&Renderer)) -> Report {
    let gpus = virtgpud_host::gpus();
    let mut renderers = Vec::new();
    for gpu in &gpus {
        let mut renderer = Renderer::new(&gpu.id, gpu.driver.clone());
        match (gpu.open(), gpu.should_render(&gpus)) {
            _ if drain::is_drained(&gpu.id) => renderer.checks.push(Check::new(
                START,
                Outcome::Skipped,
                GpuError::Drained.to_string(),
            )),
            (Ok((device, _)), true) => test(&mut renderer, Some(&device), sandbox).await,
            (Err(problem), true) => {
                renderer.checks.push(Check::new(START, Outcome::Failed, problem.to_string()))
            }
            (opened, false) => {
                let reason =
                    opened.err().map_or("it has no 3D".into(), |problem| problem.to_string());
                renderer.checks.push(Check::new(START, Outcome::Skipped, reason));
            }
        }
        on_progress(&renderer);
        renderers.push(renderer);
    }

    let mut software = Renderer::new("software", None);
    // A host with a vendor's driver need not have Mesa too.
    if Path::new(MESA_VENDOR_FILE).exists() || renderers.iter().all(|gpu| gpu.opengl.is_none()) {
        test(&mut software, None, sandbox).await;
    } else {
        software.checks.push(Check::new(START, Outcome::Skipped, format!("for this, {MESA_HINT}")));
    }
    on_progress(&software);
    renderers.push(software);
    Report::new(renderers)
}

async fn start(
    gpu: Option<&HostDevice>,
    attachment: Attachment,
    sandbox: Mode,
) -> anyhow::Result<Backend> {
    let mut config = Config::default();
    match gpu {
        Some(gpu) => config.vm.rendering.gpu = Some(gpu.id.clone()),
        None => config.vm.rendering.renderer = RendererChoice::Software,
    }
    config.vm.general.sandbox = sandbox;
    config.vm.general.unlisted = true;
    config.vm.display.refresh_rate = UpTo(MAX_REFRESH_RATE);
    config.vm.display.dmabuf = true;
    config.vm.rendering.vulkan = attachment == Attachment::VhostUserWithVulkan;
    config.vm.rendering.common_features = attachment == Attachment::VhostUserWithCommonFeatures;
    let device =
        if attachment == Attachment::VfioUser { GpuDevice::VfioUser } else { GpuDevice::Generic };
    Backend::start(config, Wiring::plain(device), BackendOptions::default()).await
}

/// Runs every check on `gpu`, or with `None` on software, and notes the results in `renderer`.
async fn test(renderer: &mut Renderer, gpu: Option<&HostDevice>, sandbox: Mode) {
    let backend = match start(gpu, Attachment::VhostUser, sandbox).await {
        Ok(backend) => backend,
        Err(error) => {
            return renderer.checks.push(Check::new(START, Outcome::Failed, format!("{error:#}")));
        }
    };
    let status = &backend.status;
    renderer.opengl = status.renderer.name.clone();
    renderer.vulkan = status.renderer.vulkan.device.clone();
    let mut confinement = format!("sandbox: {}", sandbox.name());
    for gap in &status.sandbox.gaps {
        confinement += &format!("; it does not confine {gap}");
    }
    renderer.checks.push(Check::new(START, Outcome::Passed, confinement));
    check_backend(renderer, backend, gpu, Attachment::VhostUser).await;

    for attachment in [
        Attachment::VhostUserWithVulkan,
        Attachment::VfioUser,
        Attachment::VhostUserWithCommonFeatures,
    ] {
        if attachment == Attachment::VhostUserWithVulkan && renderer.vulkan.is_none() {
            let reason = "over vhost-user, buffer storage comes only with Vulkan";
            renderer.checks.extend(all_with(attachment, Outcome::Skipped, reason));
            continue;
        }
        match start(gpu, attachment, sandbox).await {
            Ok(backend) => check_backend(renderer, backend, gpu, attachment).await,
            Err(error) => {
                renderer.checks.extend(all_with(attachment, Outcome::Failed, &format!("{error:#}")))
            }
        }
    }
}

/// Runs a backend's checks and stops it. Its log is kept if one of them fails.
async fn check_backend(
    renderer: &mut Renderer,
    backend: Backend,
    gpu: Option<&HostDevice>,
    attachment: Attachment,
) {
    let checks = Subject { backend: &backend, gpu, attachment }.check_all().await;
    let log = backend.stop_for_log().await;
    if checks.iter().any(|check| check.outcome == Outcome::Failed) {
        renderer.log += &log;
    }
    renderer.checks.extend(checks);
}
