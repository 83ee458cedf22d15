//! What `virtgpud gpus` says of each GPU.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use virtgpud_sandbox::Mode;

use crate::inventory::{self, HostGpu};
use crate::lease::{Holder, Leases};
use crate::passthrough::{self, Sriov};
use crate::{drain, probe};

/// All that we know of one GPU. It prints as text, and serializes as the JSON of `gpus --json`.
#[derive(Serialize)]
pub struct GpuReport {
    id: String,
    /// The OpenGL renderer's name, or else the PCI vendor and device.
    name: String,
    pci_address: Option<String>,
    driver: Option<String>,
    render_node: Option<PathBuf>,
    /// Whether OpenGL starts on the GPU, in the sandbox.
    works: bool,
    problem: Option<String>,
    /// Whether `virtgpud gpus drain` keeps VMs off the GPU.
    drained: bool,
    /// The VMs that render on the GPU.
    vms: Vec<Holder>,
    iommu_group: Option<u32>,
    sriov: Option<Sriov>,
    passthrough: Passthrough,
}

/// Whether the GPU could be handed to a VM whole.
#[derive(Serialize)]
struct Passthrough {
    ready: bool,
    problems: Vec<String>,
}

/// Describes each of the host's GPUs. This tries their drivers, which can take seconds.
pub fn report() -> Vec<GpuReport> {
    inventory::list().into_iter().map(describe).collect()
}

fn describe(gpu: HostGpu) -> GpuReport {
    let mut vms = Vec::new();
    let trial = gpu.open().and_then(|(device, file)| {
        vms = Leases::new(&device, file).holders();
        probe::try_gpu(&device, Mode::Enforce)
    });
    let pci = gpu.pci_folder();
    let problems = match pci {
        Some(folder) => passthrough::obstacles(folder, vms.len()),
        None => vec!["it is not known as a PCI device".into()],
    };
    let name = match (&trial, gpu.model()) {
        (Ok(renderer), _) => renderer.clone(),
        (Err(_), Some([vendor, device])) => format!("PCI device {vendor:04x}:{device:04x}"),
        (Err(_), None) => "unknown".into(),
    };
    GpuReport {
        name,
        works: trial.is_ok(),
        problem: trial.err().map(|problem| problem.to_string()),
        drained: drain::is_drained(&gpu.id),
        pci_address: pci.map(|_| gpu.id.clone()),
        vms,
        iommu_group: pci.and_then(passthrough::iommu_group),
        sriov: pci.and_then(passthrough::sriov),
        passthrough: Passthrough { ready: problems.is_empty(), problems },
        id: gpu.id,
        driver: gpu.driver,
        render_node: gpu.node,
    }
}

impl fmt::Display for GpuReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let rendering = match &self.problem {
            None if self.drained => "works, but it is drained".into(),
            None => "works".into(),
            Some(problem) => format!("no: {problem}"),
        };
        let vms: Vec<_> = self.vms.iter().map(Holder::to_string).collect();
        let passthrough = if self.passthrough.ready {
            "ready".into()
        } else {
            format!("not ready: {}", self.passthrough.problems.join("; and "))
        };
        let rows = [
            ("driver", self.driver.clone()),
            ("node", self.render_node.as_ref().map(|node| node.display().to_string())),
            ("rendering", Some(rendering)),
            ("VMs", (!vms.is_empty()).then(|| vms.join(", "))),
            ("IOMMU group", self.iommu_group.map(|group| group.to_string())),
            ("SR-IOV", self.sriov.as_ref().map(sriov_text)),
            ("passthrough", Some(passthrough)),
        ];
        writeln!(out, "{}  {}", self.id, self.name)?;
        for (label, text) in rows {
            writeln!(out, "  {label:12} {}", text.as_deref().unwrap_or("none"))?;
        }
        Ok(())
    }
}

fn sriov_text(Sriov { capacity, functions, parent }: &Sriov) -> String {
    match parent {
        Some(parent) => format!("a virtual function of {parent}"),
        None => format!("{} of {capacity} functions: {}", functions.len(), functions.join(", ")),
    }
}
