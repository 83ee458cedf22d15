//! Deciding where a VM renders.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};

use super::inventory::{self, HostGpu};
use super::lease::Leases;
use super::probe;
use crate::ipc::renderer::{HostDevice, RenderOptions, Target, VulkanChoice};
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

pub enum GpuName {
    Node(PathBuf),
    Id(String),
}

/// What the user has asked for.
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

/// Also returns the lease on a GPU, which must be kept.
pub fn place(preferences: &Preferences, vm: &str) -> Result<(RenderOptions, Option<Leases>)> {
    let plain = |target, reason| {
        let is_optional = preferences.choice == RendererChoice::Auto && !preferences.need_3d;
        Ok((
            RenderOptions { target, reason, is_optional, vulkan: preferences.vulkan.clone() },
            None,
        ))
    };
    let chosen = || "chosen with --renderer".to_owned();
    let (Candidate { device, leases }, reason) = match (&preferences.gpu, preferences.choice) {
        (Some(name), _) => named(name, vm)?,
        (_, RendererChoice::TwoD) => return plain(None, chosen()),
        (_, RendererChoice::Software) => return plain(Some(Target::Software), chosen()),
        (_, RendererChoice::SoftwareEglDevice) => {
            return plain(Some(Target::SoftwareEglDevice), chosen());
        }
        (_, choice) => match from_pool(preferences.vms_per_gpu, vm) {
            Ok(placed) => placed,
            Err(why) if choice == RendererChoice::Gpu => bail!("cannot render on a GPU, as {why}"),
            Err(why) => return plain(Some(Target::Software), format!("as {why}")),
        },
    };
    let options = RenderOptions {
        target: Some(Target::Gpu(device)),
        reason,
        is_optional: false,
        vulkan: preferences.vulkan.clone(),
    };
    Ok((options, Some(leases)))
}

fn open(gpu: &HostGpu) -> Result<Candidate, String> {
    gpu.open().map(|(device, file)| Candidate { leases: Leases::new(&device, file), device })
}

fn named(name: &GpuName, vm: &str) -> Result<(Candidate, String)> {
    let gpus = inventory::list();
    let (flag, label, gpu) = match name {
        GpuName::Node(path) => {
            ("--render-node", path.display().to_string(), inventory::find_by_node(gpus, path))
        }
        GpuName::Id(id) => {
            let gpu = gpus.into_iter().find(|gpu| gpu.id == *id || gpu.id == format!("0000:{id}"));
            ("--gpu", id.clone(), gpu.ok_or("there is no such GPU; see `virtgpud gpus`".into()))
        }
    };
    let take = |gpu: HostGpu| {
        let candidate = open(&gpu)?;
        if !candidate.leases.take(MAX_LEASES, vm) {
            return Err(format!("it has {MAX_LEASES} VMs"));
        }
        probe::try_gpu(&candidate.device).map(|_| candidate)
    };
    let candidate =
        gpu.and_then(take).map_err(|problem| anyhow!("cannot render on {label}: {problem}"))?;
    Ok((candidate, format!("chosen with {flag}")))
}

/// Fails with what was wrong with each GPU.
fn from_pool(limit: u32, vm: &str) -> Result<(Candidate, String), String> {
    let (mut candidates, mut problems) = (Vec::new(), Vec::new());
    for gpu in inventory::list() {
        match open(&gpu) {
            Ok(candidate) => candidates.push(candidate),
            Err(problem) => problems.push(format!("{}: {problem}", gpu.id)),
        }
    }
    // The lease comes before the slow probe, so that other starts count it.
    while let Some((index, load)) = lease_least_loaded(&candidates, limit, vm) {
        let candidate = candidates.remove(index);
        match probe::try_gpu(&candidate.device) {
            Ok(_) => {
                return Ok((
                    candidate,
                    format!("the least loaded, with {} of {limit} VMs", load + 1),
                ));
            }
            Err(problem) => problems.push(format!("{}: {problem}", candidate.device.id)),
        }
    }
    problems.extend(
        candidates
            .iter()
            .map(|full| format!("{}: it is full, at --vms-per-gpu {limit}", full.device.id)),
    );
    match problems.is_empty() {
        true => Err("the host has no GPU".into()),
        false => Err(format!("no GPU is available ({})", problems.join("; and "))),
    }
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
