//! Deciding where a VM renders.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use log::warn;
use virtgpud_ipc::renderer::{ApiOptions, HostDevice, RenderOptions, Target};
use virtgpud_sandbox::Mode;

use crate::error::GpuError;
use crate::inventory::{self, HostGpu};
use crate::kvm::apis_on_gpu;
use crate::lease::Leases;
use crate::limits::MAX_LEASES;
use crate::{common, drain, probe};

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
    /// Whether the guest is offered only what all of the host's renderers have.
    pub common_features: bool,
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

/// Where a VM renders.
#[derive(Clone)]
pub struct Place {
    pub options: RenderOptions,
    /// On a GPU, the VM's lease. It must be kept for as long as the VM renders there.
    pub lease: Option<Arc<Leases>>,
    /// Whether the VM is on the CPU only until a GPU has room.
    pub awaits_gpu: bool,
}

impl Place {
    /// The id of the GPU, if it is one.
    pub fn gpu(&self) -> Option<&str> {
        Some(&self.options.target.as_ref()?.gpu()?.id)
    }

    pub fn is_drained(&self) -> bool {
        self.gpu().is_some_and(drain::is_drained)
    }

    /// Whether the GPU has been unplugged, or its driver unbound.
    pub fn is_gone(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.is_gone())
    }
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
    /// Whether a GPU is only full or drained.
    may_pass: bool,
}

impl Pool {
    /// Decides where the VM begins to render, and what its guest is offered from then on.
    pub fn place_first(&mut self) -> Result<Place> {
        let mut place = self.place(&[])?;
        // The CPU has features that a GPU lacks, and a guest that had them could never leave it.
        if place.options.target.is_some() && (self.preferences.common_features || place.awaits_gpu)
        {
            common::narrow(&mut place.options.apis, self.sandbox);
        }
        self.preferences.apis = place.options.apis.clone();
        Ok(place)
    }

    /// Decides where the VM renders. The GPUs whose ids are in `avoided` are not considered, unless the user
    /// has named one.
    pub fn place(&self, avoided: &[String]) -> Result<Place> {
        if let Some(name) = &self.preferences.gpu {
            return Ok(self.on_gpu(self.lease_named(name)?));
        }
        let target = match self.preferences.choice {
            RendererChoice::Auto | RendererChoice::Gpu => return self.place_on_any_gpu(avoided),
            RendererChoice::Software => Some(Target::Software),
            RendererChoice::SoftwareEglDevice => Some(Target::SoftwareEglDevice),
            RendererChoice::TwoD => None,
        };
        Ok(self.without_gpu(target, "chosen with --renderer".into()))
    }

    fn place_on_any_gpu(&self, avoided: &[String]) -> Result<Place> {
        let shortage = match self.lease_least_loaded(avoided) {
            Ok(placement) => return Ok(self.on_gpu(placement)),
            Err(shortage) => shortage,
        };
        if self.preferences.choice == RendererChoice::Gpu {
            bail!("cannot render on a GPU, as {shortage}");
        }
        if shortage.is_fault {
            warn!("3D is rendered on the CPU, as {shortage}");
        }
        let place = self.without_gpu(Some(Target::Software), format!("as {shortage}"));
        Ok(Place { awaits_gpu: shortage.may_pass, ..place })
    }

    fn on_gpu(&self, Placement { gpu, reason }: Placement) -> Place {
        let target = Some(Target::Gpu(gpu.device));
        let apis = apis_on_gpu(self.preferences.apis.clone());
        let options = RenderOptions { target, reason, is_optional: false, apis };
        Place { options, lease: Some(Arc::new(gpu.leases)), awaits_gpu: false }
    }

    fn without_gpu(&self, target: Option<Target>, reason: String) -> Place {
        let Preferences { choice, need_3d, apis, .. } = &self.preferences;
        let is_optional = *choice == RendererChoice::Auto && !need_3d;
        let options = RenderOptions { target, reason, is_optional, apis: apis.clone() };
        Place { options, lease: None, awaits_gpu: false }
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
    fn lease_least_loaded(&self, avoided: &[String]) -> Result<Placement, Shortage> {
        let limit = self.preferences.vms_per_gpu;
        let gpus = inventory::list();
        let mut candidates = Vec::new();
        let mut shortage = Shortage::default();
        for gpu in &gpus {
            let should_render = gpu.should_render(&gpus);
            match Candidate::open(gpu, should_render) {
                Ok(_) if avoided.contains(&gpu.id) => {
                    shortage.add(&gpu.id, "the VM could not move there", false)
                }
                Ok(candidate) => candidates.push(candidate),
                Err(problem @ GpuError::Drained) => shortage.add_passing(&gpu.id, problem),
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
            shortage.add_passing(&full.device.id, format!("it is full, at --vms-per-gpu {limit}"));
        }
        Err(shortage)
    }
}

impl Candidate {
    fn open(gpu: &HostGpu, should_render: bool) -> Result<Self, GpuError> {
        if drain::is_drained(&gpu.id) {
            return Err(GpuError::Drained);
        }
        let (device, file) = gpu.open()?;
        Ok(Self { leases: Leases::new(&device, file), device, should_render })
    }
}

impl Shortage {
    fn add(&mut self, gpu: &str, problem: impl Display, is_fault: bool) {
        self.problems.push(format!("{gpu}: {problem}"));
        self.is_fault |= is_fault;
    }

    fn add_passing(&mut self, gpu: &str, problem: impl Display) {
        self.add(gpu, problem, false);
        self.may_pass = true;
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
