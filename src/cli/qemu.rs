//! `virtgpud qemu`

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use clap::ArgMatches;
use tokio::process::Command;
use tokio::time::sleep;
use virtgpud_host::kvm::GpuMemory;
use virtgpud_ipc::device::AGENT_PORT_NAME;
use virtgpud_launch::{
    ARCH, Abilities, Backend, BackendLog, BackendOptions, GpuDevice, InputRoute, Requirements,
    Wiring, note, shell, user_vm,
};

use super::serve::DeviceFlags;
use super::{Mistake, Signals, forward};
use crate::cli::limits::QEMU_REMINDER;

const EXAMPLES: &str = "\
Exits with QEMU's status.

Examples:
  virtgpud qemu --desktop --web 127.0.0.1:8080 -- -accel kvm -cpu host -m 4G -drive file=disk.qcow2,if=virtio
  virtgpud qemu --vnc 127.0.0.1:5900 -- -accel kvm -bios /usr/share/ovmf/OVMF.fd -cdrom installer.iso";

/// Run your own QEMU VM, with the GPU, the input devices and shared memory added
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Qemu {
    /// Print the backend's and QEMU's command lines, with their sockets in this folder, and run nothing
    #[arg(long)]
    print: bool,
    /// Add the clipboard, files and resizing through spice-vdagent, and sound, on a GPU that every desktop takes
    #[arg(long)]
    desktop: bool,
    /// Use QEMU's own keyboard and a USB tablet for good, for guests without virtio-input
    #[arg(long)]
    qmp_input: bool,
    #[command(flatten)]
    qemu: QemuFlags,
    /// QEMU's arguments
    #[arg(last = true)]
    arguments: Vec<OsString>,
    #[command(flatten)]
    device: DeviceFlags,
}

#[derive(clap::Args)]
pub struct QemuFlags {
    /// The QEMU program
    #[arg(long = "qemu", value_name = "PROGRAM", default_value = ARCH.qemu)]
    pub program: OsString,
    /// The QEMU device that carries the GPU [default: the best that this QEMU has]
    #[arg(long, value_name = "DEVICE", ignore_case = true)]
    gpu_device: Option<GpuDevice>,
}

impl QemuFlags {
    pub fn requirements(&self, flags: &DeviceFlags) -> Requirements {
        Requirements {
            device: self.gpu_device,
            needs_vulkan: flags.rendering.vulkan,
            declines_vulkan: flags.rendering.declines_vulkan(),
            ..Requirements::default()
        }
    }
}

impl Qemu {
    async fn wiring(&self, vm: &user_vm::Completion) -> Result<Wiring> {
        if self.desktop && vm.has_agent_port {
            bail!(Mistake(format!(
                "--desktop adds the port {AGENT_PORT_NAME}, and a VM can have only one; leave yours out"
            )));
        }
        let qemu = Abilities::of(&self.qemu.program);
        let required = Requirements {
            window: vm.has_window,
            is_desktop: self.desktop,
            ..self.qemu.requirements(&self.device)
        };
        let gpu = qemu.choose_gpu(required).await?;
        if gpu == GpuDevice::Generic {
            let cure =
                if self.desktop { "Wayland desktops work" } else { "for a desktop, add --desktop" };
            note(format_args!(
                "on QEMU's generic device, which Vulkan needs, Xorg starts only as root; {cure}"
            ));
        }
        let desktop = match self.desktop {
            true => Some(qemu.desktop().await?),
            false => None,
        };
        if desktop.is_some_and(|desktop| !desktop.has_sound) {
            note("the VM will have no sound, which needs QEMU 9.0");
        }
        let qmp = InputRoute::Qmp { needs_keyboard: !vm.has_ps2_keyboard };
        let input = if self.qmp_input { qmp } else { InputRoute::Virtio };
        Ok(Wiring { gpu, input, has_monitor: true, boot_card: vm.boot_card, desktop })
    }

    /// Why the guest must go without the Vulkan that it would get unasked. The backend knows the
    /// host, but not QEMU's arguments.
    async fn vulkan_risk(&self, vm: &user_vm::Completion) -> Result<Option<String>> {
        let under_kvm = GpuMemory::of_host().zip(vm.honors_pat);
        let Some(problem) = under_kvm.and_then(|(memory, is_honored)| memory.problem(is_honored))
        else {
            return Ok(None);
        };
        let is_offered = self.device.rendering.may_offer_gpu_vulkan_unasked()
            && Abilities::of(&self.qemu.program).has_vulkan_on(GpuDevice::Generic).await?;
        Ok(is_offered.then_some(problem))
    }

    pub async fn run(mut self, matches: &ArgMatches) -> Result<u8> {
        let vm = user_vm::complete(&self.arguments).map_err(Mistake)?;
        vm.warnings.iter().for_each(note);
        let mut flags = forward::device_flags(matches);
        if let Some(problem) = self.vulkan_risk(&vm).await? {
            note(format_args!("the guest gets no Vulkan without --vulkan: {problem}"));
            self.device.rendering.no_vulkan = true;
            flags.push("--no-vulkan".into());
        }
        let (wiring, mut added) = (self.wiring(&vm).await?, vm.added);
        let may_have_vulkan =
            wiring.gpu == GpuDevice::Generic && !self.device.rendering.declines_vulkan();
        if vm.has_one_emulated_cpu && may_have_vulkan {
            // QEMU makes atomic instructions atomic only in a VM that could have two CPUs. Without
            // that, a Vulkan program can hang.
            added.add("-smp 1,maxcpus=2");
        }
        if self.print {
            let (here, control) =
                (Path::new(""), self.device.control.clone().unwrap_or("control.sock".into()));
            added.add_devices(here, self.device.head_count(), wiring);
            let backend = ["virtgpud".into()]
                .into_iter()
                .chain(flags)
                .chain(Backend::socket_flags(here, wiring, &control));
            let qemu = [self.qemu.program].into_iter().chain(self.arguments).chain(added.words);
            super::print(
                [shell::line(backend), b" &\n".into(), shell::line(qemu), b"\n".into()].concat(),
            )?;
            return Ok(0);
        }

        let mut signals = Signals::new()?;
        let options = BackendOptions {
            control: self.device.control,
            log: BackendLog::Stderr,
            ..BackendOptions::default()
        };
        let mut backend = Backend::start(&flags, wiring, options).await?;
        note(format_args!("the control socket is {}", backend.control.display()));
        backend.announce();
        if let Some((memory, is_honored)) =
            GpuMemory::of(&backend.status.renderer).zip(vm.honors_pat)
            && let Some(problem) = memory.problem(is_honored)
            && Abilities::of(&self.qemu.program).has_vulkan_on(wiring.gpu).await?
        {
            note(problem);
        }
        added.add_devices(backend.folder.path(), backend.status.heads.len(), wiring);
        let outcome = async {
            let mut qemu = virtgpud_launch::spawn(
                Command::new(self.qemu.program).args(self.arguments).args(added.words),
                ARCH.qemu_package,
            )?;
            let (mut has_backend, mut is_ending) = (true, false);
            let status = loop {
                tokio::select! {
                    status = qemu.wait() => break status?,
                    // It is never killed, since it may need long to write its disks.
                    _ = signals.next() => {
                        virtgpud_launch::terminate(&qemu);
                        is_ending = true;
                    }
                    () = sleep(QEMU_REMINDER), if is_ending => virtgpud_launch::terminate(&qemu),
                    // The VM goes on: ending it could lose the user's work.
                    status = backend.exited(), if has_backend => {
                        note(format_args!("the backend ended ({}), so the VM has no display until it is restarted", status?));
                        has_backend = false;
                    }
                }
            };
            ensure!(has_backend, "the backend ended before QEMU did");
            Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
        };
        let outcome = outcome.await;
        backend.stop().await;
        outcome
    }
}
