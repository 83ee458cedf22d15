//! What `virtgpud gpus` says of each GPU.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use virtgpud_sandbox::Mode;

use super::inventory::{self, HostGpu};
use super::lease::{Holder, Leases};
use super::passthrough::{self, Sriov};
use super::probe;

#[derive(Serialize)]
pub struct GpuReport {
    id: String,
    /// The OpenGL renderer's name, or else the PCI vendor and device.
    name: String,
    pci_address: Option<String>,
    driver: Option<String>,
    render_node: Option<PathBuf>,
    works: bool,
    problem: Option<String>,
    vms: Vec<Holder>,
    iommu_group: Option<u32>,
    sriov: Option<Sriov>,
    passthrough: Passthrough,
}

#[derive(Serialize)]
struct Passthrough {
    ready: bool,
    problems: Vec<String>,
}

pub fn report() -> Vec<GpuReport> {
    inventory::list().into_iter().map(describe).collect()
}

fn describe(gpu: HostGpu) -> GpuReport {
    let mut vms = Vec::new();
    let trial = gpu.open().and_then(|(device, file)| {
        vms = Leases::new(&device, file).holders();
        probe::try_gpu(&device, Mode::Enforce)
    });
    let pci = gpu.folder.as_deref().filter(|_| gpu.is_pci());
    let problems = pci.map_or(vec!["it is not known as a PCI device".into()], |folder| {
        passthrough::obstacles(folder, vms.len())
    });
    let model = gpu.model().map(|[vendor, device]| format!("PCI device {vendor:04x}:{device:04x}"));
    GpuReport {
        works: trial.is_ok(),
        problem: trial.clone().err(),
        name: trial.ok().or(model).unwrap_or("unknown".into()),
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
        let vm = |Holder { pid, name }: &Holder| {
            format!("{} (process {pid})", name.as_deref().unwrap_or("unnamed"))
        };
        let sriov = |sriov: &Sriov| match &sriov.parent {
            Some(parent) => format!("a virtual function of {parent}"),
            None => format!(
                "{} of {} functions: {}",
                sriov.functions.len(),
                sriov.capacity,
                sriov.functions.join(", ")
            ),
        };
        let passthrough = match self.passthrough.ready {
            true => "ready".into(),
            false => format!("not ready: {}", self.passthrough.problems.join("; and ")),
        };
        writeln!(out, "{}  {}", self.id, self.name)?;
        for (label, text) in [
            ("driver", self.driver.clone()),
            ("node", self.render_node.as_ref().map(|node| node.display().to_string())),
            (
                "rendering",
                Some(
                    self.problem
                        .as_ref()
                        .map_or("works".into(), |problem| format!("no: {problem}")),
                ),
            ),
            ("VMs", self.vms.iter().map(vm).reduce(|list, vm| format!("{list}, {vm}"))),
            ("IOMMU group", self.iommu_group.map(|group| group.to_string())),
            ("SR-IOV", self.sriov.as_ref().map(sriov)),
            ("passthrough", Some(passthrough)),
        ] {
            writeln!(out, "  {label:12} {}", text.as_deref().unwrap_or("none"))?;
        }
        Ok(())
    }
}
