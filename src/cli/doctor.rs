//! `virtgpud doctor`

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, bail};
use virtgpud_config::Config;
use virtgpud_control::{RendererInfo, VulkanInfo};
use virtgpud_host::{kvm, probe};
use virtgpud_launch::{
    ARCH, Backend, Cached, CachedKind, GpuDevice, ImageCache, QemuProgram, Requirements,
};
use virtgpud_sandbox::Mode;

use super::qemu::QemuProgramFlag;

/// The devices that `run` and `start` need.
const QEMU_DEVICES: [&str; 4] =
    ["vhost-user-gpu-pci", "vhost-user-input-pci", "vhost-user-fs-pci", "virtio-serial-pci"];
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// The disk space that building a guest image needs at its peak.
const BUILD_BYTES: u64 = 2 << 30;

/// What was found, or the problem and how to mend it.
type Finding = Result<String, String>;

/// Check that this host can run guests, and say what to mend
#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    qemu: QemuProgramFlag,
}

impl Doctor {
    pub async fn run(self) -> Result<()> {
        let kvm = kvm::open()
            .map(|_| "works".into())
            .map_err(|reason| format!("guests will be emulated, and slow: {reason}"));
        let qemu = QemuProgram::new(&self.qemu.path);
        let renderer = start_renderer().await;
        // Each check has its name, whether guests cannot run without it, and its finding.
        let checks = [
            ("QEMU", true, check_qemu(&qemu).await),
            ("KVM", false, kvm),
            ("3D", cfg!(feature = "virgl"), renderer.clone().map(|renderer| renderer.to_string())),
            ("GPUs", false, check_gpus()),
            ("Vulkan", false, check_vulkan(renderer, &qemu).await),
            ("encoder", false, check_encoder().await),
            ("lossy links", false, check_congestion_control()),
            ("finding text", false, check_tesseract()),
            ("image tools", true, check_image_tools()),
            ("namespaces", true, check_namespaces()),
            ("image cache", true, check_cache()),
        ];
        let mut problems = 0;
        for (name, is_needed, finding) in checks {
            let (mark, text) = match finding {
                Ok(found) => ("ok", found),
                Err(problem) => (if is_needed { "FAIL" } else { "warn" }, problem),
            };
            problems += usize::from(mark == "FAIL");
            super::print(format!("{mark:5} {name:12} {text}\n"))?;
        }
        if problems > 0 {
            bail!("{problems} of the checks failed");
        }
        Ok(())
    }
}

/// What a program prints. `package` is where Debian has it.
fn output_of(program: impl AsRef<OsStr>, arguments: &[&str], package: &str) -> Finding {
    let outcome = Command::new(&program).args(arguments).stdin(Stdio::null()).output();
    let program = program.as_ref().display();
    match outcome {
        Ok(output) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        }
        Ok(output) => Err(format!(
            "{program} fails ({}): {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        )),
        Err(_) => Err(format!("{program} is missing; install the package {package}")),
    }
}

async fn check_qemu(qemu: &QemuProgram<'_>) -> Finding {
    let output = output_of(qemu.path, &["--version"], ARCH.qemu_package)?;
    let version = output.lines().next().unwrap_or_default();
    for device in QEMU_DEVICES {
        if !qemu.has_driver(device).await.map_err(|error| format!("{error:#}"))? {
            return Err(format!(
                "{version} has no {device}; install your distribution's full QEMU (Debian: {})",
                ARCH.qemu_package
            ));
        }
    }
    Ok(version.into())
}

/// Starts a backend with 3D. It is a child, so that a driver that crashes is a finding too.
async fn start_renderer() -> Result<RendererInfo, String> {
    let mut config = Config::default();
    config.vm.rendering.virgl = true;
    Backend::try_renderer(config, GpuDevice::Generic).await.map_err(|error| format!("{error:#}"))
}

fn check_gpus() -> Finding {
    let gpus = virtgpud_host::gpus();
    let expected: Vec<_> = gpus.iter().filter(|gpu| gpu.should_render(&gpus)).collect();
    for gpu in &expected {
        let trial = gpu.open().and_then(|(device, _)| probe::try_gpu(&device, Mode::Enforce));
        trial.map_err(|problem| format!("{} does not render: {problem}", gpu.id))?;
    }
    Ok(match expected.len() {
        0 => "none that could render".into(),
        count => format!("{count} can render; `virtgpud selftest` tests more"),
    })
}

async fn check_vulkan(renderer: Result<RendererInfo, String>, qemu: &QemuProgram<'_>) -> Finding {
    let renderer = renderer.map_err(|_| "3D does not work")?;
    let device_of = |vulkan: VulkanInfo| vulkan.device.ok_or(vulkan.problem.unwrap_or_default());
    let required = Requirements { needs_vulkan: true, ..Requirements::default() };
    match required.choose(qemu, &Config::default()).await {
        Ok(gpu) => {
            let trial = Backend::try_renderer(Config::default(), gpu).await;
            device_of(trial.map_err(|error| format!("{error:#}"))?.vulkan)
        }
        Err(problem) => Err(format!("works on {}, but {problem}", device_of(renderer.vulkan)?)),
    }
}

/// A warning says why the encoder is not the best that the host could have.
async fn check_encoder() -> Finding {
    let encoder = Backend::try_encoder().await.map_err(|error| format!("{error:#}"))?;
    if encoder.reason.is_none() { Ok(encoder.name) } else { Err(encoder.to_string()) }
}

fn check_congestion_control() -> Finding {
    match virtgpud_net::check_bbr() {
        Ok(()) => Ok("TCP has BBR".into()),
        Err(_) => {
            Err("TCP lacks BBR, so video will stutter on Wi-Fi; run `sudo modprobe tcp_bbr`".into())
        }
    }
}

fn check_tesseract() -> Finding {
    let version = output_of("tesseract", &["--version"], "tesseract-ocr")?;
    Ok(version.lines().next().unwrap_or_default().to_owned())
}

fn check_image_tools() -> Finding {
    let version = output_of("mmdebstrap", &["--version"], "mmdebstrap")?;
    output_of("tar2sqfs", &["--version"], "squashfs-tools-ng")?;
    if !Path::new(KEYRING).exists() {
        return Err("Debian's keys are missing; install the package debian-archive-keyring".into());
    }
    Ok(format!("{}, tar2sqfs", version.trim()))
}

fn check_namespaces() -> Finding {
    if rustix::process::geteuid().is_root() {
        return Ok("not needed by root".into());
    }
    match output_of("mmdebstrap", &["--unshare-helper", "true"], "mmdebstrap") {
        Ok(_) => Ok("images can be built without root".into()),
        Err(problem) => Err(format!(
            "{}; install the package uidmap, run `sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER`, \
             and allow unprivileged user namespaces",
            problem.lines().next().unwrap_or_default()
        )),
    }
}

fn check_cache() -> Finding {
    let cache = ImageCache::open().map_err(|error| format!("{error:#}"))?;
    let images = cache.list().map_err(|error| format!("{error:#}"))?;
    let is_current = |it: &Cached| matches!(it.kind, CachedKind::Guest { is_current: true, .. });
    let must_build = !images.iter().any(is_current);
    for folder in [Path::new("/var/tmp"), &cache.folder] {
        let free_bytes = rustix::fs::statvfs(folder).map(|disk| disk.f_bavail * disk.f_frsize);
        if must_build && free_bytes.is_ok_and(|bytes| bytes < BUILD_BYTES) {
            return Err(format!(
                "building an image needs {} GiB in {}; free some",
                BUILD_BYTES >> 30,
                folder.display()
            ));
        }
    }
    Ok(format!("{} in {}", images.len(), cache.folder.display()))
}
