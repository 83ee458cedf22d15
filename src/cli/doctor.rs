//! `virtgpud doctor`

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, bail};
use virtgpud_control::RendererInfo;
use virtgpud_host::{kvm, probe};
use virtgpud_launch::{
    ARCH, Abilities, Backend, BackendOptions, GpuDevice, ImageCache, Requirements, Wiring,
};
use virtgpud_sandbox::Mode;

const QEMU_DEVICES: [&str; 4] =
    ["vhost-user-gpu-pci", "vhost-user-input-pci", "virtio-9p-pci", "virtio-serial-pci"];
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// What a build needs at its peak.
const BUILD_BYTES: u64 = 2 << 30;

/// What was found, or the problem and its cure.
type Finding = Result<String, String>;

/// Check that this host can run guests, and say how to mend what cannot
#[derive(clap::Args)]
pub struct Doctor {}

impl Doctor {
    pub async fn run(self) -> Result<()> {
        let kvm = kvm::open()
            .map(|_| "works".into())
            .map_err(|reason| format!("guests will be emulated, and slow: {reason}"));
        let renderer = start_renderer().await;
        let checks = [
            ("QEMU", true, check_qemu()),
            ("KVM", false, kvm),
            ("3D", cfg!(feature = "virgl"), renderer.clone().map(|renderer| renderer.to_string())),
            ("GPUs", false, check_gpus()),
            ("Vulkan", false, check_vulkan(renderer).await),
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

fn output_of(program: &str, arguments: &[&str], package: &str) -> Finding {
    match Command::new(program).args(arguments).stdin(Stdio::null()).output() {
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

fn check_qemu() -> Finding {
    let version = output_of(ARCH.qemu, &["--version"], ARCH.qemu_package)?
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned();
    let devices = output_of(ARCH.qemu, &["-device", "help"], ARCH.qemu_package)?;
    match QEMU_DEVICES.iter().find(|device| !devices.contains(&format!("\"{device}\""))) {
        Some(device) => Err(format!(
            "{version} has no {device}; install your distribution's full QEMU (Debian: {})",
            ARCH.qemu_package
        )),
        None => Ok(version),
    }
}

/// In a child, so that a driver that crashes is a finding too.
async fn start_renderer() -> Result<RendererInfo, String> {
    let flags = ["--virgl".into(), "--config=/dev/null".into()];
    let wiring = Wiring::plain(GpuDevice::Generic);
    let backend = Backend::start(&flags, wiring, BackendOptions::default()).await;
    let backend = backend.map_err(|error| format!("{error:#}"))?;
    let found = backend.status.renderer.clone();
    backend.stop().await;
    Ok(found)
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

async fn check_vulkan(renderer: Result<RendererInfo, String>) -> Finding {
    let renderer = renderer.map_err(|_| "3D does not work")?;
    let device = renderer.vulkan.device.ok_or(renderer.vulkan.problem.unwrap_or_default())?;
    let required = Requirements { needs_vulkan: true, ..Requirements::default() };
    match Abilities::of(ARCH.qemu.as_ref()).choose_gpu(required).await {
        Ok(_) => Ok(device),
        Err(problem) => Err(format!("works on {device}, but {problem}")),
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
    output_of("mmdebstrap", &["--unshare-helper", "true"], "mmdebstrap").map(|_| "images can be built without root".into()).map_err(|problem| {
        format!(
            "{}; install the package uidmap, run `sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER`, \
             and allow unprivileged user namespaces",
            problem.lines().next().unwrap_or_default()
        )
    })
}

fn check_cache() -> Finding {
    let cache = ImageCache::open().map_err(|error| format!("{error:#}"))?;
    let images = cache.list().map_err(|error| format!("{error:#}"))?;
    let (count, must_build) = (images.len(), !images.iter().any(|image| image.is_current));
    let is_cramped = |folder: &&Path| {
        rustix::fs::statvfs(*folder).is_ok_and(|disk| disk.f_bavail * disk.f_frsize < BUILD_BYTES)
    };
    match [Path::new("/var/tmp"), &cache.folder].into_iter().find(is_cramped).filter(|_| must_build)
    {
        Some(folder) => Err(format!(
            "building an image needs {} GiB in {}; free some",
            BUILD_BYTES >> 30,
            folder.display()
        )),
        None => Ok(format!("{count} in {}", cache.folder.display())),
    }
}
