//! Templates: guests that were saved in the middle of their boot, so that later ones can begin there.
//!
//! A template has run nothing of the user's, and has no folder of the host mounted. It waits for its
//! [settings](crate::guest_setup), with which it gets the time and new random numbers.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use sha2::{Digest, Sha256};
use virtgpud_base::output::{Destination, NewFile};
use virtgpud_config::Config;
use virtgpud_control::{RendererInfo, Status};

use crate::arch::ARCH;
use crate::gpu_device::GpuDevice;
use crate::guest_setup::PROGRAMS;
use crate::guest_spec::{Devices, GuestSpec};
use crate::limits::MAX_TEMPLATES;

/// How far a template has booted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TemplateKind {
    /// Over vfio-user, it has all devices, and its desktop runs.
    Whole,
    /// QEMU cannot save a vhost-user device. So it has none of ours yet, and finds them by a rescan of the PCI bus.
    Bare,
}

impl TemplateKind {
    /// `None` if the guest must boot from the start.
    pub fn of(spec: &GuestSpec) -> Option<Self> {
        let tests_a_kernel = spec.kernel.is_some() || !spec.kernel_options.is_empty();
        match spec.wiring.gpu {
            _ if spec.cold_boot || tests_a_kernel || !ARCH.is_pc => None,
            GpuDevice::VfioUser => Some(Self::Whole),
            GpuDevice::VhostUserGpu => Some(Self::Bare),
            GpuDevice::Generic => None,
        }
    }
}

/// The place of one guest's template in the cache. It need not have been made yet.
pub struct Template {
    pub kind: TemplateKind,
    path: PathBuf,
    /// It is kept open, so that a reset still has it once it has left the cache.
    file: Option<Arc<File>>,
}

impl Template {
    /// The template for a guest with this backend. `qemu_version` is what QEMU says of itself.
    pub fn find(
        spec: &GuestSpec,
        config: &Config,
        backend: &Status,
        qemu_version: &str,
    ) -> Result<Option<Self>> {
        let Some((kind, folder)) = TemplateKind::of(spec).zip(folder()) else { return Ok(None) };
        let mut hash = Sha256::new();
        let mut add = |part: &[u8]| {
            hash.update(part.len().to_le_bytes());
            hash.update(part);
        };
        add(env!("CARGO_PKG_VERSION").as_bytes());
        PROGRAMS.iter().for_each(|(_, program)| add(program));
        add(qemu_version.as_bytes());
        // An image that has been removed is made again under the same name.
        let root_disk = spec.root.disk().filter(|_| kind == TemplateKind::Whole);
        for disk in [&*spec.image_disk()].into_iter().chain(root_disk) {
            add(format!("{:?}", disk.metadata()?.modified()?).as_bytes());
        }
        if spec.has_kvm {
            // The guest has seen the CPU's own features, which another host or another boot may lack.
            add(&fs::read("/proc/sys/kernel/random/boot_id")?);
        }
        let devices = if kind == TemplateKind::Bare { Devices::None } else { Devices::All };
        add(&spec.boot_settings(backend, devices)?);
        let mut words = spec.qemu_arguments(Path::new(""), backend, devices).words;
        if kind == TemplateKind::Whole {
            words.extend(gpu_options(config));
            words.extend(spec.exports().iter().map(|it| format!("{:?}", it.kind).into()));
            let RendererInfo { name, vulkan, buffer_storage_problem, .. } = &backend.renderer;
            add(format!("{name:?} {:?} {buffer_storage_problem:?}", vulkan.device).as_bytes());
        }
        words.iter().for_each(|word| add(word.as_encoded_bytes()));
        let path = folder.join(format!("{:.20x}.vm", hash.finalize()));
        Ok(Some(Self { kind, path, file: None }))
    }

    /// `None` if it has not been made.
    pub fn open(&mut self) -> Option<Arc<File>> {
        if self.file.is_none() {
            let file = File::open(&self.path).ok()?;
            // That time tells which templates are the least used.
            let _ = file.set_modified(SystemTime::now());
            self.file = Some(file.into());
        }
        self.file.clone()
    }

    /// Opens a file that becomes the template when it is published. It makes room in the cache first.
    pub fn create(&self) -> Result<(NewFile, Destination)> {
        let destination = Destination::new(&self.path, Vec::new());
        destination.make_parent()?;
        for (_, old) in all().into_iter().rev().skip(MAX_TEMPLATES - 1) {
            let _ = fs::remove_file(old);
        }
        Ok((destination.create_private()?, destination))
    }

    /// Removes a template from which a guest has failed to start.
    pub fn remove(&mut self) {
        self.file = None;
        let _ = fs::remove_file(&self.path);
    }
}

/// The backend's options that a guest can tell from its GPU.
fn gpu_options(config: &Config) -> Vec<OsString> {
    let mut seen = Config::default();
    seen.vm.display = config.vm.display.clone();
    seen.vm.rendering = config.vm.rendering.clone();
    seen.to_arguments()
}

fn folder() -> Option<PathBuf> {
    Some(crate::image::cache_folder().ok()?.join("templates"))
}

/// Removes the templates whose last use was before `limit`.
pub fn remove_unused_since(limit: SystemTime) {
    for (_, old) in all().into_iter().filter(|(last_use, _)| *last_use <= limit) {
        let _ = fs::remove_file(old);
    }
}

/// Each file among the templates, with the time of its last use, from the least recent on.
fn all() -> Vec<(SystemTime, PathBuf)> {
    let entries = folder().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten();
    let describe = |it: fs::DirEntry| Some((it.metadata().ok()?.modified().ok()?, it.path()));
    let mut files: Vec<_> = entries.flatten().filter_map(describe).collect();
    files.sort();
    files
}
