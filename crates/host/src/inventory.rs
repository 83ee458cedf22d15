//! The GPUs that the kernel knows, and the route to each.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use virtgpud_ipc::renderer::{EglDevice, HostDevice, Route};

use super::probe;

const NVIDIA_CONTROL: &str = "/dev/nvidiactl";
const NVIDIA_CURE: &str = "install the graphics part of NVIDIA's driver (Debian: libegl-nvidia0; Ubuntu: libnvidia-gl-*), \
     and in a container set NVIDIA_DRIVER_CAPABILITIES=all";
pub const VFIO: &str = "vfio-pci";

#[derive(Clone)]
pub struct HostGpu {
    /// Its name on its bus, which is a PCI address for most. `egl:N` if only EGL knows it.
    pub id: String,
    /// Its folder in sysfs.
    pub folder: Option<PathBuf>,
    pub driver: Option<String>,
    pub node: Option<PathBuf>,
    /// Looked up only where there is an NVIDIA driver.
    egl_device: Option<usize>,
}

/// The last part of the path that a symbolic link leads to.
pub fn link_name(link: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into_owned())
}

/// A number in sysfs, decimal or with `0x`.
pub fn number(file: impl AsRef<Path>) -> Option<u32> {
    let text = fs::read_to_string(file).ok()?;
    text.trim()
        .strip_prefix("0x")
        .map_or(text.trim().parse(), |hex| u32::from_str_radix(hex, 16))
        .ok()
}

/// The entries of a folder, in order. One that cannot be read has none.
pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn has_prefix(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

pub fn has_render_node() -> bool {
    entries("/dev/dri").iter().any(|node| has_prefix(node, "renderD"))
}

pub fn list() -> Vec<HostGpu> {
    let mut gpus = list_in(Path::new("/sys"));
    // Listing EGL's devices loads every driver, so it is done only for the one that needs it.
    if Path::new(NVIDIA_CONTROL).exists() {
        let uuid_of = |id: &str| {
            let text =
                fs::read_to_string(format!("/proc/driver/nvidia/gpus/{id}/information")).ok()?;
            Some(text.lines().find_map(|line| line.split_once("GPU-"))?.1.trim().replace('-', ""))
        };
        add_egl_devices(&mut gpus, &probe::egl_devices().unwrap_or_default(), uuid_of);
    }
    gpus
}

/// PCI display controllers, and whatever else has a render node.
pub fn list_in(sysfs: &Path) -> Vec<HostGpu> {
    let is_display =
        |folder: &PathBuf| number(folder.join("class")).is_some_and(|class| class >> 16 == 3);
    let displays = entries(sysfs.join("bus/pci/devices")).into_iter().filter(is_display);
    let nodes =
        entries(sysfs.join("class/drm")).into_iter().filter(|node| has_prefix(node, "renderD"));
    let mut folders: Vec<_> =
        displays.chain(nodes.map(|node| node.join("device"))).flat_map(fs::canonicalize).collect();
    folders.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
    folders.dedup();
    let describe = |folder: PathBuf| {
        let node = entries(folder.join("drm")).into_iter().find(|node| has_prefix(node, "renderD"));
        Some(HostGpu {
            id: folder.file_name()?.to_string_lossy().into_owned(),
            driver: link_name(folder.join("driver")),
            node: node.and_then(|node| Some(Path::new("/dev/dri").join(node.file_name()?))),
            folder: Some(folder),
            egl_device: None,
        })
    };
    folders.into_iter().filter_map(describe).collect()
}

fn add_egl_devices(
    gpus: &mut Vec<HostGpu>,
    devices: &[EglDevice],
    uuid_of: impl Fn(&str) -> Option<String>,
) {
    for (index, device) in devices.iter().enumerate().filter(|(_, device)| !device.is_software) {
        let is_it = |gpu: &&mut HostGpu| {
            (device.render_node.is_some() && gpu.node == device.render_node)
                || (device.uuid.is_some() && uuid_of(&gpu.id) == device.uuid)
        };
        match gpus.iter_mut().find(is_it) {
            // Mesa lists NVIDIA's nodes too, after NVIDIA's own driver.
            Some(gpu) => gpu.egl_device = gpu.egl_device.or(Some(index)),
            None => gpus.push(HostGpu {
                id: format!("egl:{index}"),
                folder: None,
                driver: Some("nvidia".into()),
                node: None,
                egl_device: Some(index),
            }),
        }
    }
}

/// Where sysfs has a character device.
pub fn sysfs_entry(device: &fs::Metadata) -> PathBuf {
    let (major, minor) = (rustix::fs::major(device.rdev()), rustix::fs::minor(device.rdev()));
    format!("/sys/dev/char/{major}:{minor}").into()
}

/// The GPU behind a render node, by whatever path that is reached.
pub fn find_by_node(gpus: Vec<HostGpu>, path: &Path) -> Result<HostGpu, String> {
    const HINT: &str = "`virtgpud gpus` lists the render nodes";
    let metadata = path.metadata().map_err(|cause| format!("{cause}; {HINT}"))?;
    let entry = sysfs_entry(&metadata);
    let folder = fs::canonicalize(entry.join("device"))
        .ok()
        .filter(|_| metadata.file_type().is_char_device());
    let gpu = gpus.into_iter().find(|gpu| folder.is_some() && gpu.folder == folder);
    match gpu {
        Some(gpu) if link_name(&entry).is_some_and(|name| name.starts_with("renderD")) => Ok(gpu),
        Some(HostGpu { node: Some(node), .. }) => {
            Err(format!("it is not a render node; that GPU's is {}", node.display()))
        }
        _ => Err(format!("it is not a render node; {HINT}")),
    }
}

impl HostGpu {
    pub fn is_pci(&self) -> bool {
        self.folder.as_ref().and_then(|folder| link_name(folder.join("subsystem"))).as_deref()
            == Some("pci")
    }

    /// Whether a failure to render on this GPU is a fault. A container often gets only some of `all`.
    pub fn should_render(&self, all: &[Self]) -> bool {
        match self.driver.as_deref() {
            Some("nvidia") => {
                let knows_none = all.iter().all(|gpu| gpu.egl_device.is_none());
                self.egl_device.is_some() || (knows_none && Path::new(NVIDIA_CONTROL).exists())
            }
            Some(_) => self.node.as_ref().is_some_and(|node| node.exists()) && !self.is_2d_virtio(),
            None => false,
        }
    }

    /// Many cloud VMs have a virtio GPU without 3D. Its feature bit 0, which is virgl, is then off.
    fn is_2d_virtio(&self) -> bool {
        let parts = self.folder.iter().flat_map(entries).filter(|it| has_prefix(it, "virtio"));
        parts.flat_map(|it| fs::read(it.join("features"))).any(|bits| bits.starts_with(b"0"))
    }

    /// The PCI vendor and device.
    pub fn model(&self) -> Option<[u32; 2]> {
        let folder = self.folder.as_ref()?;
        Some([number(folder.join("vendor"))?, number(folder.join("device"))?])
    }

    /// How to render on it, and the device file that its leases are on. Or the cause and the cure.
    pub fn open(&self) -> Result<(HostDevice, File), String> {
        let (route, path) = match (self.driver.as_deref(), &self.node, self.egl_device) {
            (Some(VFIO), ..) => return Err("it is bound to vfio-pci, to be passed through".into()),
            (Some("nvidia"), _, Some(index)) => {
                (Route::EglDevice(index), Path::new(NVIDIA_CONTROL))
            }
            (Some("nvidia"), _, None) => {
                return Err(format!("EGL does not know it; {NVIDIA_CURE}"));
            }
            (_, Some(node), _) => (Route::Node(node.clone()), node.as_path()),
            (Some(driver), None, _) => {
                return Err(format!("its driver, {driver}, only displays and has no render node"));
            }
            (None, None, _) => return Err("no kernel driver is bound to it; load one".into()),
        };
        let file = File::options().read(true).write(true).open(path).map_err(
            |cause| match cause.kind() {
                ErrorKind::PermissionDenied => {
                    format!(
                        "user {} may not open {}; join the group that owns it, which is usually render",
                        rustix::process::geteuid().as_raw(),
                        path.display()
                    )
                }
                ErrorKind::NotFound => {
                    format!("{} is missing; pass it to this container", path.display())
                }
                _ => format!("{} does not open: {cause}", path.display()),
            },
        )?;
        Ok((HostDevice { id: self.id.clone(), route, model: self.model() }, file))
    }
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
        assert!(gpus[2].open().is_err_and(|problem| problem.contains("libegl-nvidia0")));
    }
}
