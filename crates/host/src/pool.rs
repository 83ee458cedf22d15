//! Deciding where a VM renders.

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::{Result, bail};
use log::warn;
use virtgpud_ipc::renderer::{
    ApiOptions, BlobMemory, HostDevice, RenderOptions, Target, VulkanChoice,
};
use virtgpud_sandbox::Mode;

use crate::error::GpuError;
use crate::inventory::{self, HostGpu};
use crate::kvm::GpuMemory;
use crate::lease::Leases;
use crate::limits::MAX_LEASES;
use crate::probe;

/// The kind of renderer that the user asks for.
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
    // Software, but by the route that NVIDIA's GPUs take, so that tests can reach that route.
    #[value(hide = true)]
    SoftwareEglDevice,
}

/// How the user has named one GPU.
#[derive(Clone)]
pub enum GpuName {
    /// By the path of its render node.
    Node(PathBuf),
    /// By its id, as `virtgpud gpus` shows it.
    Id(String),
}

/// What the user has asked for about rendering.
#[derive(Clone)]
pub struct Preferences {
    pub choice: RendererChoice,
    /// The one GPU to use. It overrules `choice` and `vms_per_gpu`.
    pub gpu: Option<GpuName>,
    /// A GPU that has this many VMs is full.
    pub vms_per_gpu: u32,
    /// Whether a renderer that does not start is an error, rather than a reason to offer only 2D.
    pub need_3d: bool,
    pub apis: ApiOptions,
}

/// The host's GPUs, as one VM may get them.
#[derive(Clone)]
pub struct Pool {
    pub preferences: Preferences,
    /// The mode of the sandbox in which a GPU's driver must prove that it works.
    pub sandbox: Mode,
    /// The VM's name, which its lease shows to others.
    pub vm: String,
}

/// A GPU whose device file is open.
struct Candidate {
    device: HostDevice,
    leases: Leases,
    /// See [`HostGpu::should_render`].
    should_render: bool,
}

/// A GPU that works, on which the VM has a lease.
struct Placement {
    gpu: Candidate,
    /// Why it is this GPU, as `virtgpud status` shows it.
    reason: String,
}

/// Why the pool has no GPU for a VM.
#[derive(Default)]
struct Shortage {
    /// What is wrong with each of the host's GPUs.
    problems: Vec<String>,
    /// Whether a GPU that should work does not.
    is_fault: bool,
}

impl Pool {
    /// Decides where the VM renders. On a GPU, it also returns the VM's lease, which must be kept for as
    /// long as the VM renders there.
    pub fn place(&self) -> Result<(RenderOptions, Option<Leases>)> {
        if let Some(name) = &self.preferences.gpu {
            return Ok(self.on_gpu(self.lease_named(name)?));
        }
        let target = match self.preferences.choice {
            RendererChoice::Auto | RendererChoice::Gpu => return self.place_on_any_gpu(),
            RendererChoice::Software => Some(Target::Software),
            RendererChoice::SoftwareEglDevice => Some(Target::SoftwareEglDevice),
            RendererChoice::TwoD => None,
        };
        Ok((self.without_gpu(target, "chosen with --renderer".into()), None))
    }

    fn place_on_any_gpu(&self) -> Result<(RenderOptions, Option<Leases>)> {
        let shortage = match self.lease_least_loaded() {
            Ok(placement) => return Ok(self.on_gpu(placement)),
            Err(shortage) => shortage,
        };
        if self.preferences.choice == RendererChoice::Gpu {
            bail!("cannot render on a GPU, as {shortage}");
        }
        if shortage.is_fault {
            warn!("3D is rendered on the CPU, as {shortage}");
        }
        Ok((self.without_gpu(Some(Target::Software), format!("as {shortage}")), None))
    }

    fn on_gpu(&self, Placement { gpu, reason }: Placement) -> (RenderOptions, Option<Leases>) {
        let target = Some(Target::Gpu(gpu.device));
        let apis = apis_on_gpu(self.preferences.apis.clone());
        (RenderOptions { target, reason, is_optional: false, apis }, Some(gpu.leases))
    }

    fn without_gpu(&self, target: Option<Target>, reason: String) -> RenderOptions {
        let Preferences { choice, need_3d, apis, .. } = &self.preferences;
        let is_optional = *choice == RendererChoice::Auto && !need_3d;
        RenderOptions { target, reason, is_optional, apis: apis.clone() }
    }

    fn lease_named(&self, name: &GpuName) -> Result<Placement> {
        let gpus = inventory::list();
        let (flag, label, found) = match name {
            GpuName::Node(path) => {
                ("--render-node", path.display().to_string(), inventory::find_by_node(gpus, path))
            }
            GpuName::Id(id) => ("--gpu", id.clone(), inventory::find_by_id(gpus, id)),
        };
        let lease = |gpu: HostGpu| {
            let candidate = Candidate::open(&gpu, true)?;
            if !candidate.leases.take(MAX_LEASES, &self.vm) {
                return Err(GpuError::NoLeaseLeft);
            }
            probe::try_gpu(&candidate.device, self.sandbox)?;
            Ok(candidate)
        };
        match found.and_then(lease) {
            Ok(gpu) => Ok(Placement { gpu, reason: format!("chosen with {flag}") }),
            Err(problem) => bail!("cannot render on {label}: {problem}"),
        }
    }

    /// Leases the GPU with the fewest VMs, of those that work and have room.
    fn lease_least_loaded(&self) -> Result<Placement, Shortage> {
        let limit = self.preferences.vms_per_gpu;
        let gpus = inventory::list();
        let mut candidates = Vec::new();
        let mut shortage = Shortage::default();
        for gpu in &gpus {
            let should_render = gpu.should_render(&gpus);
            match Candidate::open(gpu, should_render) {
                Ok(candidate) => candidates.push(candidate),
                Err(problem) => shortage.add(&gpu.id, problem, should_render),
            }
        }
        // The lease comes before the slow probe, so that other backends that are starting count it.
        while let Some((index, other_vms)) = take_lease(&candidates, limit, &self.vm) {
            let gpu = candidates.remove(index);
            match probe::try_gpu(&gpu.device, self.sandbox) {
                Ok(_) => {
                    let reason = format!("the least loaded, with {} of {limit} VMs", other_vms + 1);
                    return Ok(Placement { gpu, reason });
                }
                Err(problem) => shortage.add(&gpu.device.id, problem, gpu.should_render),
            }
        }
        for full in &candidates {
            shortage.add(&full.device.id, format!("it is full, at --vms-per-gpu {limit}"), false);
        }
        Err(shortage)
    }
}

impl Candidate {
    fn open(gpu: &HostGpu, should_render: bool) -> Result<Self, GpuError> {
        let (device, file) = gpu.open()?;
        Ok(Self { leases: Leases::new(&device, file), device, should_render })
    }
}

impl Shortage {
    fn add(&mut self, gpu: &str, problem: impl Display, is_fault: bool) {
        self.problems.push(format!("{gpu}: {problem}"));
        self.is_fault |= is_fault;
    }
}

impl Display for Shortage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.problems.is_empty() {
            return write!(out, "the host has no GPU");
        }
        write!(out, "no GPU is available ({})", self.problems.join("; and "))
    }
}

/// Turns Vulkan off where KVM cannot map a GPU's memory safely, unless the user has asked for it.
/// Imported memory is ordinary memory, which is safe everywhere.
fn apis_on_gpu(mut apis: ApiOptions) -> ApiOptions {
    if apis.vulkan == VulkanChoice::IfAvailable
        && apis.vulkan_memory == BlobMemory::Exported
        && let Some(problem) = GpuMemory::of_host().and_then(|memory| memory.problem(true))
    {
        apis.vulkan = VulkanChoice::Off(format!("{problem}; --vulkan offers it all the same"));
    }
    apis
}

/// Takes a lease on the candidate with the fewest VMs, if any has fewer than `limit`. Returns that
/// candidate's index, and how many other VMs it has.
fn take_lease(candidates: &[Candidate], limit: u32, vm: &str) -> Option<(usize, usize)> {
    candidates.first()?.leases.exclusively(|| {
        let loads = candidates.iter().map(|candidate| candidate.leases.holders().len());
        let mut by_load: Vec<_> = loads.enumerate().collect();
        by_load.sort_by_key(|&(_, load)| load);
        by_load.into_iter().find(|&(index, load)| {
            load < limit as usize && candidates[index].leases.take(limit, vm)
        })
    })
}
