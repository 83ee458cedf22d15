//! A user's own QEMU VM with a backend beside it, as `virtgpud qemu` runs it.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::pin::pin;

use anyhow::{Result, bail, ensure};
use tokio::process::{Child, Command};
use tokio::time::sleep;
use virtgpud_base::sys::Signals;
use virtgpud_config::file::Mistake;
use virtgpud_config::{Config, RenderOptions};
use virtgpud_control::VulkanProblem;
use virtgpud_host::kvm::GpuMemory;
use virtgpud_ipc::device::{AGENT_PORT_NAME, Protocol};

use crate::arch::ARCH;
use crate::arrival::{Arrival, Origin};
use crate::backend::{Backend, BackendLog, BackendOptions};
use crate::child::{spawn, terminate};
use crate::early_exit::EarlyExit;
use crate::folders::Folders;
use crate::gpu_choice::Requirements;
use crate::gpu_device::GpuDevice;
use crate::limits::QEMU_REMINDER;
use crate::monitor::Monitor;
use crate::progress::note;
use crate::qemu_program::QemuProgram;
use crate::ram::GuestRam;
use crate::registry::Entry;
use crate::share::FileServers;
use crate::user_arguments::{self, Completion, MemorySize};
use crate::wiring::{InputRoute, Wiring};
use crate::{rescue, user_shares};

/// What the user has asked for.
pub struct UserVmRequest {
    /// The backend's options, without its connections.
    pub config: Config,
    pub qemu: OsString,
    /// QEMU's arguments, as the user wrote them.
    pub arguments: Vec<OsString>,
    pub requirements: Requirements,
    /// The guest gets sound, the agent's port, and the input devices that only the web viewer works.
    pub is_desktop: bool,
    /// The folders of the host that the guest can mount.
    pub folders: Folders,
    /// All input goes through QEMU's own devices.
    pub has_qmp_input: bool,
    /// Where the VM comes from, if it does not boot.
    pub origin: Option<Origin>,
}

/// A VM that is ready to start.
pub struct UserVm {
    request: UserVmRequest,
    completion: Completion,
    wiring: Wiring,
    /// The chosen device can give the guest Vulkan.
    has_vulkan_route: bool,
}

impl UserVm {
    /// Chooses the devices, and tells the user of anything that they may not expect.
    pub async fn plan(mut request: UserVmRequest) -> Result<Self> {
        let mut completion = user_arguments::complete(&request.arguments).map_err(Mistake)?;
        completion.warnings.iter().for_each(note);
        // Only vfio-user can restore a VM, and to ask QEMU for its devices would take a tenth of a restore's time.
        let qemu = match (&request.origin, request.requirements.device) {
            (Some(Origin::File(_)), None) => QemuProgram::with_vfio_user(&request.qemu),
            _ => QemuProgram::new(&request.qemu),
        };
        let wiring = choose_wiring(&request, &completion, &qemu).await?;
        let has_vulkan_route = qemu.has_vulkan_on(wiring.gpu).await?;
        let rendering = &mut request.config.vm.rendering;
        if has_vulkan_route
            && wiring.gpu.maps_gpu_memory()
            && let Some(problem) = unsafe_vulkan(rendering, &completion)
        {
            note(format_args!("the guest gets no Vulkan without --vulkan: {problem}"));
            rendering.no_vulkan = true;
        }

        let may_have_vulkan = has_vulkan_route && !rendering.declines_vulkan();
        if completion.has_one_emulated_cpu && may_have_vulkan {
            // QEMU makes atomic instructions atomic only in a VM that could have two CPUs. Without
            // that, a Vulkan program can hang.
            completion.added.add("-smp 1,maxcpus=2");
        }
        Ok(Self { request, completion, wiring, has_vulkan_route })
    }

    /// The command lines of the backend and of QEMU, with their sockets in the current folder.
    pub fn command_lines(mut self) -> [Vec<OsString>; 2] {
        let here = Path::new("");
        self.wiring.apply(&mut self.request.config, here);
        let backend = [vec!["virtgpud".into()], self.request.config.to_arguments()].concat();
        [backend, self.qemu_command_line(here)]
    }

    fn qemu_command_line(self, socket_folder: &Path) -> Vec<OsString> {
        let mut added = self.completion.added;
        if let Some(size) = self.completion.memory {
            added.add_memory("memory-backend-memfd", &size.to_string());
        }
        added.add_devices(socket_folder, self.request.config.vm.display.head_count(), self.wiring);
        user_shares::add_to(
            &mut added,
            &self.request.folders,
            socket_folder,
            self.completion.takes_fstab,
        );
        [vec![self.request.qemu], self.request.arguments, added.words].concat()
    }

    /// Runs the backend and QEMU until QEMU ends, and returns QEMU's exit status.
    pub async fn run(mut self) -> Result<u8> {
        let mut signals = Signals::new()?;
        let mut arrival = None;
        if let Some(origin) = self.request.origin.take() {
            let opened = tokio::select! {
                opened = Arrival::open(origin) => opened?,
                number = signals.next() => bail!(EarlyExit::Signal(number)),
            };
            let Completion { added, machine_type, .. } = &mut self.completion;
            added.await_restore(machine_type, &opened.machine().machine_type);
            arrival = Some(opened);
        }
        let is_restore = matches!(arrival, Some(Arrival::Saved(..)));
        let qemu = self.request.qemu.clone();
        let outcome = self.run_with(&mut arrival, signals).await;
        if is_restore && !matches!(outcome, Ok(0)) {
            let has_vfio_user = QemuProgram::new(&qemu).has_device(GpuDevice::VfioUser).await?;
            ensure!(
                has_vfio_user,
                "a VM can be restored only over vfio-user, which takes QEMU 10.1"
            );
        }
        if let (Some(arrival), Err(cause)) = (arrival, &outcome) {
            arrival.refuse(cause).await;
        }
        outcome
    }

    /// Makes the memory of a VM that can be saved, for this `qemu`. That of any other is left to QEMU.
    fn make_ram(&mut self, qemu: &mut Command) -> Result<Option<GuestRam>> {
        let Some(MemorySize::Bytes(bytes)) = self.completion.memory else { return Ok(None) };
        if !ARCH.is_pc || !self.wiring.gpu.facts().is_vfio_user {
            return Ok(None);
        }
        let ram = GuestRam::new(bytes)?;
        ram.add_to(&mut self.completion.added, qemu);
        self.completion.memory = None;
        Ok(Some(ram))
    }

    /// Takes the `arrival` once QEMU has been started.
    async fn run_with(mut self, arrival: &mut Option<Arrival>, signals: Signals) -> Result<u8> {
        let mut command = Command::new(&self.request.qemu);
        let ram = self.make_ram(&mut command)?;
        if let Some((arrival, ram)) = arrival.as_mut().zip(ram.as_ref()) {
            arrival.preload(ram);
        }
        let general = &self.request.config.vm.general;
        let name = general.name.clone().filter(|_| !general.unlisted);
        let incoming = match arrival {
            Some(arrival) => arrival.instance(name.as_deref()).await?,
            None => None,
        };
        let guest_folders = self.request.folders.writable().collect();
        let options = BackendOptions { log: BackendLog::Stderr, incoming, guest_folders };
        let mut backend = Backend::start(self.request.config.clone(), self.wiring, options).await?;
        note(format_args!("the control socket is {}", backend.control.display()));
        backend.announce();
        let renderer = &backend.status.renderer;
        if self.has_vulkan_route
            && self.wiring.gpu.maps_gpu_memory()
            && let Some(problem) = kvm_problem(GpuMemory::of(renderer), &self.completion)
        {
            note(problem);
        }
        if renderer.vulkan.code == Some(VulkanProblem::NoImport) {
            note(
                "this host has no Vulkan over vfio-user; for Vulkan, add --vulkan, which takes QEMU 11.1's generic device",
            );
        }
        if self.wiring.gpu.facts().is_vfio_user {
            Monitor::add_to(&mut self.completion.added, backend.folder.path());
        }
        let outcome = async {
            let folder = backend.folder.path().to_owned();
            let UserVmRequest { folders, config, .. } = &self.request;
            let exports: Vec<_> = folders.exports().collect();
            let _entry =
                (!exports.is_empty()).then(|| Entry::for_sharing(folders, &folder)).transpose()?;
            let mut file_servers =
                FileServers::start(&exports, &folder, config.vm.general.sandbox)?;
            let words = self.qemu_command_line(&folder);
            let qemu = spawn(command.args(&words[1..]), ARCH.qemu_package)?;
            let (arrival, client) = (arrival.take(), backend.client.clone());
            let delivery =
                async { Some(arrival?.deliver(&client, &folder, name.as_deref()).await) };
            let outcome = tokio::select! {
                outcome = wait_for_qemu(qemu, &mut backend, signals, delivery) => outcome,
                never = report_failure(&mut file_servers) => never,
            };
            file_servers.stop().await;
            outcome
        };
        let outcome = outcome.await;
        backend.stop().await;
        outcome
    }
}

/// The VM goes on without a file server that has failed, since ending it could lose the user's work.
async fn report_failure(file_servers: &mut FileServers) -> ! {
    let failure = file_servers.failed().await;
    note(format_args!("the guest has lost a shared folder until it is restarted: {failure}"));
    std::future::pending().await
}

async fn choose_wiring(
    request: &UserVmRequest,
    completion: &Completion,
    qemu: &QemuProgram<'_>,
) -> Result<Wiring> {
    let is_desktop = request.is_desktop;
    if is_desktop && completion.has_agent_port {
        bail!(Mistake(format!(
            "--desktop adds the port {AGENT_PORT_NAME}, and a VM can have only one; leave yours out"
        )));
    }
    let gpu = choose_gpu(request, completion, qemu).await?;
    let desktop = if is_desktop { Some(qemu.desktop_devices().await?) } else { None };
    let protocol = if gpu.facts().is_vfio_user { Protocol::VfioUser } else { Protocol::VhostUser };
    if protocol == Protocol::VhostUser && desktop.is_some_and(|desktop| !desktop.has_sound) {
        note("the VM will have no sound, which needs QEMU 9.0");
    }
    let input = if request.has_qmp_input {
        InputRoute::Qmp { needs_keyboard: !completion.has_ps2_keyboard }
    } else {
        InputRoute::Virtio
    };
    let boot_card = completion.boot_card;
    let has_page_inputs = is_desktop && input == InputRoute::Virtio;
    Ok(Wiring { gpu, input, protocol, has_monitor: true, boot_card, desktop, has_page_inputs })
}

/// Chooses the GPU's device, and tells the user what the choice costs them.
async fn choose_gpu(
    request: &UserVmRequest,
    completion: &Completion,
    qemu: &QemuProgram<'_>,
) -> Result<GpuDevice> {
    let losses = completion.losses_with_vfio_user.join(", and ");
    let requirements = Requirements {
        window: completion.has_window,
        avoids_vfio_user: !losses.is_empty(),
        ..request.requirements
    };
    let gpu = requirements.choose(qemu, &request.config).await?;
    if !gpu.facts().is_display_class {
        note("on QEMU's generic device, Xorg starts only as root; Wayland desktops work");
    }
    if losses.is_empty() {
        return Ok(gpu);
    }
    let is_our_choice =
        requirements.device.is_none() && !requirements.window && !requirements.needs_vulkan;
    if gpu.facts().is_vfio_user {
        note(format_args!("the GPU is attached over vfio-user, so {losses}"));
    } else if is_our_choice && qemu.has_device(GpuDevice::VfioUser).await? {
        note(format_args!(
            "the guest gets no Vulkan, OpenGL 4.5 or new monitor sizes; with `--gpu-device vfio-user` it would, but then {losses}"
        ));
    }
    Ok(gpu)
}

/// Why KVM cannot safely map a GPU's memory into this VM, if the VM uses KVM and that is so.
fn kvm_problem(memory: Option<GpuMemory>, completion: &Completion) -> Option<String> {
    memory?.problem(completion.honors_pat?)
}

/// Why the guest must go without the Vulkan that it would get unasked. The backend cannot decide
/// this, since it knows the host but not QEMU's arguments.
fn unsafe_vulkan(rendering: &RenderOptions, completion: &Completion) -> Option<String> {
    if rendering.vulkan || rendering.no_vulkan || !rendering.may_use_gpu() {
        return None;
    }
    let problem = kvm_problem(GpuMemory::of_host(), completion)?;
    let gpus = virtgpud_host::gpus();
    gpus.iter().any(|gpu| gpu.should_render(&gpus)).then_some(problem)
}

/// Passes our signals on to QEMU, and returns its exit status as a shell would give it. QEMU is ended if
/// the `delivery` of a VM fails.
async fn wait_for_qemu(
    mut qemu: Child,
    backend: &mut Backend,
    mut signals: Signals,
    delivery: impl Future<Output = Option<Result<()>>>,
) -> Result<u8> {
    let mut failure_to_restore = pin!(async {
        match delivery.await {
            Some(Err(cause)) => cause,
            _ => std::future::pending().await,
        }
    });
    let mut has_backend = true;
    let mut is_ending = false;
    let status = loop {
        tokio::select! {
            status = qemu.wait() => break status?,
            failure = &mut failure_to_restore => {
                // This QEMU has not run, and so has nothing to write.
                let _ = qemu.kill().await;
                return Err(failure);
            }
            // QEMU is never killed, since it may need long to write its disks.
            _ = signals.next() => {
                terminate(&qemu);
                is_ending = true;
            }
            () = sleep(QEMU_REMINDER), if is_ending => terminate(&qemu),
            // The VM goes on without its backend, since ending it could lose the user's work.
            status = backend.exited(), if has_backend => {
                let status = status?;
                note(format_args!("the backend ended ({status}), so the VM has no display until it is restarted"));
                has_backend = false;
                rescue::resume_if_marked(backend.folder.path()).await;
            }
        }
    };
    ensure!(has_backend, "the backend ended before QEMU did");
    let by_signal = status.signal().map(|signal| 128 + signal);
    Ok(status.code().or(by_signal).unwrap_or(1) as u8)
}
