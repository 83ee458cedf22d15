//! The GPUs that the kernel knows, and the route to each.
//!
//! Mesa's drivers are reached through a render node in `/dev/dri`. NVIDIA's own driver may have none,
//! so it is reached through EGL's list of devices.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use virtgpud_ipc::renderer::{EglDevice, HostDevice, Route};

use crate::error::GpuError;
use crate::probe;
use crate::sysfs::{self, VFIO_DRIVER, entries, entries_with_prefix, link_name, number};

const NVIDIA_DRIVER: &str = "nvidia";
/// The device file that all of NVIDIA's GPUs share.
const NVIDIA_CONTROL: &str = "/dev/nvidiactl";
const NODE_FOLDER: &str = "/dev/dri";
const RENDER_NODE_PREFIX: &str = "renderD";

/// A GPU of the host, whether or not it can render.
#[derive(Clone, PartialEq, Eq)]
pub struct HostGpu {
    /// The GPU's name on its bus, which is a PCI address for most. `egl:N` if only EGL knows the GPU.
    pub id: String,
    /// The GPU's folder in sysfs.
    pub folder: Option<PathBuf>,
    /// The kernel driver that is bound to the GPU.
    pub driver: Option<String>,
    /// The GPU's render node. In a container, that file may not exist.
    pub node: Option<PathBuf>,
    /// The GPU's index among EGL's devices. It is looked up only on a host with NVIDIA's driver.
    egl_device: Option<usize>,
}

/// Whether the host has any render node.
pub fn has_render_node() -> bool {
    !entries_with_prefix(NODE_FOLDER, RENDER_NODE_PREFIX).is_empty()
}

/// Lists the host's GPUs. With NVIDIA's driver, this runs a child process.
pub fn list() -> Vec<HostGpu> {
    let mut gpus = list_in(Path::new("/sys"));
    // Listing EGL's devices loads every driver, so it is done only for the one that needs it.
    if Path::new(NVIDIA_CONTROL).exists() {
        add_egl_devices(&mut gpus, &probe::egl_devices().unwrap_or_default(), nvidia_uuid);
    }
    gpus
}

/// The UUID of the NVIDIA GPU at a PCI address, as 32 hexadecimal digits.
pub fn nvidia_uuid(address: &str) -> Option<String> {
    let text =
        fs::read_to_string(format!("/proc/driver/nvidia/gpus/{address}/information")).ok()?;
    let (_, uuid) = text.lines().find_map(|line| line.split_once("GPU-"))?;
    Some(uuid.trim().replace('-', ""))
}

/// Lists the PCI display controllers in the sysfs at `root`, and whatever else has a render node.
pub fn list_in(root: &Path) -> Vec<HostGpu> {
    let mut links = entries(root.join("bus/pci/devices"));
    links.retain(|device| sysfs::is_display_controller(device));
    for node in entries_with_prefix(root.join("class/drm"), RENDER_NODE_PREFIX) {
        links.push(node.join("device"));
    }
    let mut folders: Vec<_> = links.iter().flat_map(fs::canonicalize).collect();
    folders.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
    folders.dedup();
    folders.into_iter().filter_map(HostGpu::from_sysfs).collect()
}

/// Notes each GPU's index among EGL's `devices`, and adds the GPUs that only EGL knows.
fn add_egl_devices(
    gpus: &mut Vec<HostGpu>,
    devices: &[EglDevice],
    uuid_of: impl Fn(&str) -> Option<String>,
) {
    for (index, device) in devices.iter().enumerate() {
        if device.is_software {
            continue;
        }
        let is_same = |gpu: &HostGpu| {
            (device.render_node.is_some() && gpu.node == device.render_node)
                || (device.uuid.is_some() && uuid_of(&gpu.id) == device.uuid)
        };
        match gpus.iter_mut().find(|gpu| is_same(gpu)) {
            // The first index counts: Mesa lists NVIDIA's nodes too, after NVIDIA's own driver.
            Some(gpu) => gpu.egl_device = gpu.egl_device.or(Some(index)),
            None => gpus.push(HostGpu {
                id: format!("egl:{index}"),
                folder: None,
                driver: Some(NVIDIA_DRIVER.into()),
                node: None,
                egl_device: Some(index),
            }),
        }
    }
}

/// Finds the GPU with this id. A PCI address may leave out the domain `0000`.
pub fn find_by_id(gpus: Vec<HostGpu>, id: &str) -> Result<HostGpu, GpuError> {
    let with_domain = format!("0000:{id}");
    gpus.into_iter().find(|gpu| gpu.id == id || gpu.id == with_domain).ok_or(GpuError::UnknownId)
}

/// Finds the GPU behind a render node, by whatever path that is reached.
pub fn find_by_node(gpus: Vec<HostGpu>, path: &Path) -> Result<HostGpu, GpuError> {
    let metadata = path.metadata().map_err(GpuError::UnreadablePath)?;
    if !metadata.file_type().is_char_device() {
        return Err(GpuError::NotRenderNode);
    }
    let entry = sysfs::entry_of_device(&metadata);
    let folder = fs::canonicalize(entry.join("device")).map_err(|_| GpuError::NotRenderNode)?;
    let gpu = gpus.into_iter().find(|gpu| gpu.folder.as_ref() == Some(&folder));
    let is_render_node = link_name(&entry).is_some_and(|name| name.starts_with(RENDER_NODE_PREFIX));
    match gpu {
        Some(gpu) if is_render_node => Ok(gpu),
        Some(HostGpu { node: Some(node), .. }) => Err(GpuError::OtherNodeOfGpu(node)),
        _ => Err(GpuError::NotRenderNode),
    }
}

impl HostGpu {
    fn from_sysfs(folder: PathBuf) -> Option<Self> {
        let nodes = entries_with_prefix(folder.join("drm"), RENDER_NODE_PREFIX);
        let node_name = nodes.first().and_then(|node| node.file_name());
        Some(Self {
            id: folder.file_name()?.to_string_lossy().into_owned(),
            driver: link_name(folder.join("driver")),
            node: node_name.map(|name| Path::new(NODE_FOLDER).join(name)),
            folder: Some(folder),
            egl_device: None,
        })
    }

    /// The GPU's folder in sysfs, if it is a PCI device.
    pub(crate) fn pci_folder(&self) -> Option<&Path> {
        let folder = self.folder.as_deref()?;
        (link_name(folder.join("subsystem"))? == "pci").then_some(folder)
    }

    /// Whether a failure to render on this GPU is a fault that the user should hear of.
    ///
    /// A container sees `all` of the host's GPUs in sysfs, but is often given only some of them.
    pub fn should_render(&self, all: &[Self]) -> bool {
        match self.driver.as_deref() {
            Some(NVIDIA_DRIVER) => {
                let egl_knows_none = all.iter().all(|gpu| gpu.egl_device.is_none());
                self.egl_device.is_some() || (egl_knows_none && Path::new(NVIDIA_CONTROL).exists())
            }
            Some(_) => self.node.as_ref().is_some_and(|node| node.exists()) && !self.is_2d_virtio(),
            None => false,
        }
    }

    /// Whether this is a virtio GPU without 3D, as many cloud VMs have.
    fn is_2d_virtio(&self) -> bool {
        let Some(folder) = &self.folder else { return false };
        // The file has a digit for each feature bit, and bit 0 is VIRTIO_GPU_F_VIRGL.
        entries_with_prefix(folder, "virtio").iter().any(|device| {
            fs::read(device.join("features")).is_ok_and(|digits| digits.starts_with(b"0"))
        })
    }

    /// The GPU's PCI vendor id and device id.
    pub fn model(&self) -> Option<[u32; 2]> {
        let folder = self.folder.as_ref()?;
        Some([number(folder.join("vendor"))?, number(folder.join("device"))?])
    }

    /// Returns how a renderer reaches this GPU, and the open device file that its leases are on.
    pub fn open(&self) -> Result<(HostDevice, File), GpuError> {
        let (route, path) = self.route()?;
        let file = open_device_file(path)?;
        Ok((HostDevice { id: self.id.clone(), route, model: self.model() }, file))
    }

    /// Returns the route to this GPU, and the path of its device file.
    fn route(&self) -> Result<(Route, &Path), GpuError> {
        match (self.driver.as_deref(), &self.node) {
            (Some(VFIO_DRIVER), _) => Err(GpuError::BoundToVfio),
            (Some(NVIDIA_DRIVER), _) => {
                let index = self.egl_device.ok_or(GpuError::NoNvidiaEgl)?;
                Ok((Route::EglDevice(index), Path::new(NVIDIA_CONTROL)))
            }
            (_, Some(node)) => Ok((Route::Node(node.clone()), node)),
            (Some(driver), None) => Err(GpuError::DisplayOnly { driver: driver.into() }),
            (None, None) => Err(GpuError::NoKernelDriver),
        }
    }
}

fn open_device_file(path: &Path) -> Result<File, GpuError> {
    File::options().read(true).write(true).open(path).map_err(|cause| {
        let path = path.to_owned();
        match cause.kind() {
            ErrorKind::PermissionDenied => {
                GpuError::NodeForbidden { user: rustix::process::geteuid().as_raw(), path }
            }
            ErrorKind::NotFound => GpuError::NodeMissing(path),
            _ => GpuError::NodeDoesNotOpen { path, cause },
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvidia_gpus_are_matched_by_node_or_uuid_and_else_named_after_egl() {
        let gpu = |id: &str, node: Option<&str>| HostGpu {
            id: id.into(),
            folder: None,
            driver: Some("nvidia".into()),
            node: node.map(PathBuf::from),
            egl_device: None,
        };
        let device = |node: Option<&str>, uuid: Option<&str>, is_software| EglDevice {
            render_node: node.map(PathBuf::from),
            uuid: uuid.map(String::from),
            is_software,
        };
        let mut gpus = vec![gpu("a", None), gpu("b", Some("/node")), gpu("c", None)];
        let devices = [
            device(Some("/node"), Some("1"), false),
            device(None, Some("2"), false),
            device(None, Some("3"), false),
            device(Some("/node"), None, false),
            device(None, None, true),
        ];
        add_egl_devices(&mut gpus, &devices, |id| (id == "a").then(|| "2".into()));
        let found: Vec<_> = gpus.iter().map(|gpu| (gpu.id.as_str(), gpu.egl_device)).collect();
        assert_eq!(found, [("a", Some(1)), ("b", Some(0)), ("c", None), ("egl:2", Some(2))]);
        assert!(
            gpus[2].open().is_err_and(|problem| problem.to_string().contains("libegl-nvidia0"))
        );
    }
}
