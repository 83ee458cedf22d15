//! A kernel of the user's own: finding its modules, and making the initrd that it needs.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::arch::ARCH;

/// A guest cannot boot without these.
const NEEDED: [&str; 8] = [
    "virtio_pci",
    "virtio_blk",
    "virtio_console",
    "squashfs",
    "overlay",
    "9p",
    "9pnet_virtio",
    "virtio_input",
];
const WANTED: [&str; 3] = ["virtio_gpu", "evdev", "virtiofs"];
/// Where the guest mounts the modules' folder.
const IN_GUEST: &str = "/run/modules";
/// depmod wants a version in the path, and does nothing else with it.
const INDEX: &str = "lib/modules/0.0";
const UNPACKERS: [(&str, &str); 3] = [("xz", "xz"), ("zst", "zstd"), ("gz", "gzip")];

pub struct Kernel {
    pub file: PathBuf,
    /// `None` if all its drivers are built in.
    pub modules: Option<PathBuf>,
    /// What depmod has made, for a folder without a `modules.dep`.
    index: Option<TempDir>,
    /// The lines of `modules.dep`: a module's file, then the files of all that it needs.
    dependencies: Vec<Vec<PathBuf>>,
    /// `None` if that is not known.
    built_in: Option<HashSet<String>>,
}

fn module_name(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.split('.').next().unwrap_or_default().replace('-', "_")
}

/// The build tree that `file` lies in, or the folder in which its package has put its modules.
fn modules_of(file: &Path) -> Option<PathBuf> {
    let name = file.file_name()?.to_str()?;
    let installed = name.split_once('-').into_iter().flat_map(|(_, version)| {
        ["../lib/modules", "../usr/lib/modules"].map(|all| file.with_file_name(all).join(version))
    });
    let trees = file.ancestors().skip(1).take(4).map(PathBuf::from);
    installed.chain(trees).find(|folder| folder.join("modules.builtin").exists())
}

impl Kernel {
    /// `path` is a kernel, or the tree in which one was built.
    pub fn open(path: &Path, modules: Option<&Path>) -> Result<Self> {
        let real = |path: &Path| {
            path.canonicalize().with_context(|| format!("cannot read {}", path.display()))
        };
        let file = real(&if path.is_dir() { path.join(ARCH.kernel_in_tree) } else { path.into() })?;
        check_format(&file)?;
        let modules = modules.map(PathBuf::from).or_else(|| modules_of(&file));
        let modules = modules.as_deref().map(real).transpose()?;
        let mut kernel =
            Self { file, modules, index: None, dependencies: Vec::new(), built_in: None };
        if let Some(folder) = kernel.modules.clone() {
            kernel.read_modules(&folder)?;
        }
        let missing: Vec<_> = NEEDED.into_iter().filter(|name| !kernel.has(name)).collect();
        if kernel.built_in.is_some() && !missing.is_empty() {
            bail!(
                "a guest needs drivers that this kernel was built without: {}",
                missing.join(", ")
            );
        }
        Ok(kernel)
    }

    fn read_modules(&mut self, folder: &Path) -> Result<()> {
        let built_in = fs::read_to_string(folder.join("modules.builtin")).ok();
        self.built_in =
            built_in.map(|list| list.lines().map(|it| module_name(it.as_ref())).collect());
        let mut index = folder.to_owned();
        if !folder.join("modules.dep").exists() {
            index = self.index.insert(make_index(folder)?).path().join(INDEX);
        }
        let text = fs::read_to_string(index.join("modules.dep"))?;
        let files = |line: &str| {
            line.split([':', ' ']).filter(|it| !it.is_empty()).map(|it| index.join(it)).collect()
        };
        self.dependencies = text.lines().map(files).collect();
        Ok(())
    }

    pub fn has(&self, driver: &str) -> bool {
        self.files_of(driver).is_some() || self.built_in.iter().any(|all| all.contains(driver))
    }

    fn files_of(&self, driver: &str) -> Option<&Vec<PathBuf>> {
        let is_it =
            |files: &&Vec<PathBuf>| files.first().is_some_and(|it| module_name(it) == driver);
        self.dependencies.iter().find(is_it)
    }

    /// Writes the image's initrd, followed by the modules that this kernel needs to boot.
    pub fn write_initrd(&self, image_initrd: &Path, to: &Path) -> Result<()> {
        let mut initrd = File::create(to)?;
        std::io::copy(&mut File::open(image_initrd)?, &mut initrd)?;
        cpio::NewcBuilder::new("own-modules").mode(0o040_755).write(&mut initrd, 0).finish()?;
        let drivers = NEEDED.iter().chain(&WANTED).filter_map(|name| self.files_of(name));
        let mut seen = HashSet::new();
        let files = drivers.flat_map(|files| files.iter().rev()).filter(|&file| seen.insert(file));
        // The guest loads them in the order of their names.
        for (place, file) in (100..).zip(files) {
            let (name, bytes) =
                (format!("own-modules/{place}-{}", module_name(file)), unpack(file)?);
            let entry = cpio::NewcBuilder::new(&name).mode(0o100_644);
            let mut entry = entry.write(&mut initrd, bytes.len().try_into()?);
            entry.write_all(&bytes)?;
            entry.finish()?;
        }
        Ok(cpio::newc::trailer(initrd).map(drop)?)
    }

    /// Makes `to` what the guest's `/lib/modules/VERSION` should be.
    pub fn write_index(&self, to: &Path) -> Result<()> {
        let Some(index) = &self.index else { return Ok(symlink(IN_GUEST, to)?) };
        fs::create_dir(to)?;
        for entry in fs::read_dir(index.path().join(INDEX))? {
            let (entry, from) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            match from.is_dir() {
                true => symlink(IN_GUEST, to.join(entry))?,
                false => drop(fs::copy(from, to.join(entry))?),
            }
        }
        Ok(())
    }
}

/// QEMU would boot any other file, and hang.
fn check_format(file: &Path) -> Result<()> {
    let mut start = Vec::new();
    let read = File::open(file).and_then(|file| file.take(1024).read_to_end(&mut start));
    read.with_context(|| format!("cannot read {}", file.display()))?;
    let marks: &[(usize, &[u8])] = match ARCH.is_pc {
        true => &[(0x202, b"HdrS"), (0, b"\x7fELF")],
        false => &[(0x38, b"ARMd"), (4, b"zimg"), (0, b"\x1f\x8b")],
    };
    ensure!(
        marks.iter().any(|(at, mark)| start.get(*at..at + mark.len()) == Some(mark)),
        "{} is not a Linux kernel for {}",
        file.display(),
        ARCH.debian
    );
    Ok(())
}

fn make_index(modules: &Path) -> Result<TempDir> {
    let base = tempfile::tempdir()?;
    let index = base.path().join(INDEX);
    fs::create_dir_all(&index)?;
    symlink(modules, index.join("tree"))?;
    for list in ["modules.builtin", "modules.builtin.modinfo", "modules.order"] {
        let _ = fs::copy(modules.join(list), index.join(list));
    }
    let mut depmod = Command::new("depmod");
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
    output_of(depmod.env("PATH", path).arg("--basedir").arg(base.path()).arg("0.0"), "kmod")?;
    Ok(base)
}

fn unpack(module: &Path) -> Result<Vec<u8>> {
    match UNPACKERS.iter().find(|(suffix, _)| module.extension().is_some_and(|it| it == *suffix)) {
        Some((_, program)) => output_of(Command::new(program).arg("-dc").arg(module), program),
        None => fs::read(module).with_context(|| format!("cannot read {}", module.display())),
    }
}

fn output_of(command: &mut Command, package: &str) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program} of {package}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {}", complaint.trim());
    Ok(output.stdout)
}
