//! Whether a GPU is ready to be handed to a VM whole. We only look, and never rebind a driver.

use std::path::Path;

use serde::Serialize;

use super::inventory::{VFIO, entries, has_prefix, link_name, number};

const PCI_BRIDGE: u32 = 0x0604;

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Sriov {
    /// How many virtual functions it can have.
    pub capacity: u32,
    /// The addresses of those that it has.
    pub functions: Vec<String>,
    /// Of a virtual function, the physical one.
    pub parent: Option<String>,
}

pub fn iommu_group(folder: &Path) -> Option<u32> {
    link_name(folder.join("iommu_group"))?.parse().ok()
}

pub fn sriov(folder: &Path) -> Option<Sriov> {
    let links = entries(folder).into_iter().filter(|entry| has_prefix(entry, "virtfn"));
    let mut functions: Vec<_> = links.filter_map(link_name).collect();
    functions.sort();
    let (capacity, parent) =
        (number(folder.join("sriov_totalvfs")), link_name(folder.join("physfn")));
    (capacity.is_some() || parent.is_some()).then(|| Sriov {
        capacity: capacity.unwrap_or(0),
        functions,
        parent,
    })
}

/// All that stands in the way, for a PCI function on which `vms` of ours render.
pub fn obstacles(folder: &Path, vms: usize) -> Vec<String> {
    let mut found = Vec::new();
    let driver = link_name(folder.join("driver"));
    if vms > 0 {
        found.push(format!("it is in use by {vms} of virtgpud's VMs"));
    }
    if driver.as_deref() != Some(VFIO) {
        found.push(format!(
            "it is not bound to vfio-pci, but to {}",
            driver.as_deref().unwrap_or("no driver")
        ));
    // vfio-pci enables a function while someone has it open.
    } else if number(folder.join("enable")).is_some_and(|users| users > 0) {
        found.push("it is in use by a VM, which has it whole".into());
    }
    let Some(group) = iommu_group(folder) else {
        found.push(
            "it has no IOMMU group; turn the IOMMU on in the firmware, and with intel_iommu=on"
                .into(),
        );
        return found;
    };
    for other in entries(folder.join("iommu_group/devices")) {
        let is_bridge = number(other.join("class")).is_some_and(|class| class >> 8 == PCI_BRIDGE);
        let driver = link_name(other.join("driver"))
            .filter(|name| ![VFIO, "pci-stub"].contains(&name.as_str()));
        if let Some((driver, name)) = driver.zip(other.file_name())
            && !is_bridge
            && Some(name) != folder.file_name()
        {
            found.push(format!(
                "it shares IOMMU group {group} with {}, which {driver} drives",
                name.display()
            ));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::inventory::list_in;

    #[test]
    fn groups_and_virtual_functions_are_read_from_sysfs() {
        let sysfs = tempfile::tempdir().unwrap();
        let folder = |address: &str| sysfs.path().join("bus/pci/devices").join(address);
        for (address, class, driver, group) in [
            ("00:01.0", "0x060400", "pcieport", 1),
            ("01:00.0", "0x030000", VFIO, 1),
            ("01:00.1", "0x040300", "snd_hda_intel", 1),
            ("02:00.0", "0x030000", "xe", 2),
            ("02:00.1", "0x030000", VFIO, 3),
        ] {
            let (device, group) = (folder(address), sysfs.path().join(format!("groups/{group}")));
            fs::create_dir_all(&device).and(fs::create_dir_all(group.join("devices"))).unwrap();
            fs::write(device.join("class"), class).unwrap();
            symlink(driver, device.join("driver"))
                .and(symlink(&group, device.join("iommu_group")))
                .unwrap();
            symlink(&device, group.join("devices").join(address)).unwrap();
        }
        fs::write(folder("02:00.0/sriov_totalvfs"), "7\n").unwrap();
        symlink("../02:00.1", folder("02:00.0/virtfn0"))
            .and(symlink("../02:00.0", folder("02:00.1/physfn")))
            .unwrap();

        let ids: Vec<_> = list_in(sysfs.path()).into_iter().map(|gpu| gpu.id).collect();
        assert_eq!(ids, ["01:00.0", "02:00.0", "02:00.1"]);
        assert_eq!(
            obstacles(&folder("01:00.0"), 0),
            ["it shares IOMMU group 1 with 01:00.1, which snd_hda_intel drives"]
        );
        assert_eq!(obstacles(&folder("02:00.0"), 0), ["it is not bound to vfio-pci, but to xe"]);
        assert_eq!(obstacles(&folder("02:00.1"), 0), [""; 0]);
        assert_eq!(sriov(&folder("01:00.0")), None);
        assert_eq!(
            sriov(&folder("02:00.0")),
            Some(Sriov { capacity: 7, functions: vec!["02:00.1".into()], parent: None })
        );
        assert_eq!(sriov(&folder("02:00.1")).unwrap().parent.unwrap(), "02:00.0");
    }
}
