//! Whether a GPU is ready to be handed to a VM whole. We only look, and never rebind a driver.

use std::path::Path;

use serde::Serialize;

use crate::sysfs::{self, VFIO_DRIVER, entries, entries_with_prefix, link_name, number};

/// The drivers that hold a device without using it, and so let VFIO have the rest of its IOMMU group.
const HARMLESS_DRIVERS: [&str; 2] = [VFIO_DRIVER, "pci-stub"];

/// A PCI function's part in SR-IOV, by which one GPU appears as several.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Sriov {
    /// How many virtual functions this physical function can have.
    pub capacity: u32,
    /// The addresses of the virtual functions that it has now.
    pub functions: Vec<String>,
    /// The address of the physical function, if this is a virtual one.
    pub parent: Option<String>,
}

/// The IOMMU group of the PCI function whose folder in sysfs is `folder`.
pub fn iommu_group(folder: &Path) -> Option<u32> {
    link_name(folder.join("iommu_group"))?.parse().ok()
}

/// Describes the SR-IOV of the PCI function in `folder`, if it has any.
pub fn sriov(folder: &Path) -> Option<Sriov> {
    let capacity = number(folder.join("sriov_totalvfs"));
    let parent = link_name(folder.join("physfn"));
    if capacity.is_none() && parent.is_none() {
        return None;
    }
    let links = entries_with_prefix(folder, "virtfn");
    let mut functions: Vec<_> = links.iter().filter_map(link_name).collect();
    functions.sort();
    Some(Sriov { capacity: capacity.unwrap_or(0), functions, parent })
}

/// Lists all that keeps the PCI function in `folder` from being passed through, in words for the user.
/// `vms` is the number of our VMs that render on it.
pub fn obstacles(folder: &Path, vms: usize) -> Vec<String> {
    let mut found = Vec::new();
    if vms > 0 {
        found.push(format!("it is in use by {vms} of virtgpud's VMs"));
    }
    let driver = link_name(folder.join("driver")).unwrap_or("no driver".into());
    if driver != VFIO_DRIVER {
        found.push(format!("it is not bound to vfio-pci, but to {driver}"));
    } else if number(folder.join("enable")).is_some_and(|users| users > 0) {
        // vfio-pci enables a function while someone has it open.
        found.push("it is in use by a VM, which has it whole".into());
    }
    let Some(group) = iommu_group(folder) else {
        found.push(
            "it has no IOMMU group; turn the IOMMU on in the firmware, and with intel_iommu=on"
                .into(),
        );
        return found;
    };
    for member in entries(folder.join("iommu_group/devices")) {
        if member.file_name() == folder.file_name() || sysfs::is_bridge(&member) {
            continue;
        }
        if let Some(driver) = link_name(member.join("driver"))
            && !HARMLESS_DRIVERS.contains(&driver.as_str())
        {
            let address = member.file_name().unwrap_or_default().display();
            found.push(format!(
                "it shares IOMMU group {group} with {address}, which {driver} drives"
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
            ("01:00.0", "0x030000", VFIO_DRIVER, 1),
            ("01:00.1", "0x040300", "snd_hda_intel", 1),
            ("02:00.0", "0x030000", "xe", 2),
            ("02:00.1", "0x030000", VFIO_DRIVER, 3),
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
