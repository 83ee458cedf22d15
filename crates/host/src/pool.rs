//! Deciding where a VM renders.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use log::warn;
use virtgpud_ipc::renderer::{HostDevice, RenderOptions, Target, VulkanChoice};
use virtgpud_sandbox::Mode;

use super::inventory::{self, HostGpu};
use super::kvm::GpuMemory;
use super::lease::Leases;
use super::probe;
use crate::limits::MAX_LEASES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RendererChoice {
    /// The least loaded host GPU that works and has room, else software, else 2D
    Auto,
    /// A host GPU, or an error
    Gpu,
    /// OpenGL on the CPU, with Mesa's llvmpipe
    Software,
    /// No 3D
    #[value(name = "2d")]
    TwoD,
    #[value(hide = true)]
    SoftwareEglDevice,
}

#[derive(Clone)]
pub enum GpuName {
    Node(PathBuf),
    Id(String),
}

/// What the user has asked for.
#[derive(Clone)]
pub struct Preferences {
    pub choice: RendererChoice,
    /// Overrules `choice` and `vms_per_gpu`.
    pub gpu: Option<GpuName>,
    pub vms_per_gpu: u32,
    pub need_3d: bool,
    pub vulkan: VulkanChoice,
}

struct Candidate {
    device: HostDevice,
    leases: Leases,
}

/// The host's GPUs, as one VM gets them.
#[derive(Clone)]
pub struct Pool {
    pub preferences: Preferences,
    /// GPUs are tried under it.
    pub sandbox: Mode,
    pub vm: String,
}

/// Why the pool has no GPU for a VM.
struct Shortage {
    why: String,
    /// One that should work does not.
    is_fault: bool,
}

impl Pool {
    /// Also returns the lease on a GPU, which must be kept.
    pub fn place(&self) -> Result<(RenderOptions, Option<Leases>)> {
        let Preferences { choice, gpu, need_3d, vulkan, .. } = &self.preferences;
        let plain = |target, reason| {
            let is_optional = *choice == RendererChoice::Auto && !need_3d;
            Ok((RenderOptions { target, reason, is_optional, vulkan: vulkan.clone() }, None))
        };
        let chosen = || "chosen with --renderer".to_owned();
        let (Candidate { device, leases }, reason) = match (gpu, choice) {
            (Some(name), _) => self.named(name)?,
            (_, RendererChoice::TwoD) => return plain(None, chosen()),
            (_, RendererChoice::Software) => return plain(Some(Target::Software), chosen()),
            (_, RendererChoice::SoftwareEglDevice) => {
                return plain(Some(Target::SoftwareEglDevice), chosen());
            }
            _ => match self.least_loaded() {
                Ok(placed) => placed,
                Err(Shortage { why, .. }) if *choice == RendererChoice::Gpu => {
                    bail!("cannot render on a GPU, as {why}")
                }
                Err(Shortage { why, is_fault }) => {
                    if is_fault {
                        warn!("3D is rendered on the CPU, as {why}");
                    }
                    return plain(Some(Target::Software), format!("as {why}"));
                }
            },
        };
        let (target, vulkan) = (Some(Target::Gpu(device)), vulkan_on_gpu(vulkan));
        Ok((RenderOptions { target, reason, is_optional: false, vulkan }, Some(leases)))
    }

    fn named(&self, name: &GpuName) -> Result<(Candidate, String)> {
        let gpus = inventory::list();
        let (flag, label, gpu) = match name {
            GpuName::Node(path) => {
                ("--render-node", path.display().to_string(), inventory::find_by_node(gpus, path))
            }
            GpuName::Id(id) => {
                let is_it = |gpu: &HostGpu| gpu.id == *id || gpu.id == format!("0000:{id}");
                let missing = "there is no such GPU; see `virtgpud gpus`".into();
                ("--gpu", id.clone(), gpus.into_iter().find(is_it).ok_or(missing))
            }
        };
        let take = |gpu: HostGpu| {
            let candidate = open(&gpu)?;
            if !candidate.leases.take(MAX_LEASES, &self.vm) {
                return Err(format!("it has {MAX_LEASES} VMs"));
            }
            probe::try_gpu(&candidate.device, self.sandbox).map(|_| candidate)
        };
        let candidate =
            gpu.and_then(take).map_err(|problem| anyhow!("cannot render on {label}: {problem}"))?;
        Ok((candidate, format!("chosen with {flag}")))
    }

    fn least_loaded(&self) -> Result<(Candidate, String), Shortage> {
        let (gpus, limit) = (inventory::list(), self.preferences.vms_per_gpu);
        let (mut candidates, mut problems, mut is_fault) = (Vec::new(), Vec::new(), false);
        for gpu in &gpus {
            match open(gpu) {
                Ok(candidate) => candidates.push(candidate),
                Err(problem) => {
                    is_fault |= gpu.should_render(&gpus);
                    problems.push(format!("{}: {problem}", gpu.id));
                }
            }
        }
        // The lease comes before the slow probe, so that other starts count it.
        while let Some((index, load)) = lease_least_loaded(&candidates, limit, &self.vm) {
            let candidate = candidates.remove(index);
            let Err(problem) = probe::try_gpu(&candidate.device, self.sandbox) else {
                let reason = format!("the least loaded, with {} of {limit} VMs", load + 1);
                return Ok((candidate, reason));
            };
            is_fault |=
                gpus.iter().any(|it| it.id == candidate.device.id && it.should_render(&gpus));
            problems.push(format!("{}: {problem}", candidate.device.id));
        }
        problems.extend(
            candidates
                .iter()
                .map(|full| format!("{}: it is full, at --vms-per-gpu {limit}", full.device.id)),
        );
        let why = match problems.is_empty() {
            true => "the host has no GPU".into(),
            false => format!("no GPU is available ({})", problems.join("; and ")),
        };
        Err(Shortage { why, is_fault })
    }
}

/// Where KVM cannot map a GPU's memory safely, only a user who asks for Vulkan gets it.
fn vulkan_on_gpu(wanted: &VulkanChoice) -> VulkanChoice {
    match (wanted, GpuMemory::of_host().and_then(|memory| memory.problem(true))) {
        (VulkanChoice::IfAvailable, Some(problem)) => {
            VulkanChoice::Off(format!("{problem}; --vulkan offers it all the same"))
        }
        _ => wanted.clone(),
    }
}

fn open(gpu: &HostGpu) -> Result<Candidate, String> {
    gpu.open().map(|(device, file)| Candidate { leases: Leases::new(&device, file), device })
}

/// Returns the candidate's index, and how many other VMs it has.
fn lease_least_loaded(candidates: &[Candidate], limit: u32, vm: &str) -> Option<(usize, usize)> {
    candidates.first()?.leases.in_turn(|| {
        let mut loads: Vec<_> = candidates
            .iter()
            .map(|candidate| candidate.leases.holders().len())
            .enumerate()
            .collect();
        loads.sort_by_key(|&(_, load)| load);
        loads.into_iter().find(|&(index, load)| {
            load < limit as usize && candidates[index].leases.take(limit, vm)
        })
    })
}
