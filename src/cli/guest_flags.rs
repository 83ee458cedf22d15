//! The options that `run` and `start` share, and the guest that they describe.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::ArgMatches;
use virtgpud_control::requests::Format;
use virtgpud_host::kvm;
use virtgpud_launch::{
    Abilities, Artifacts, Desktop, Folders, GlDriver, GuestSpec, ImageCache, Kernel, Requirements,
    Session, ShareRequest, User, Virtiofsd, Wiring, guest_writable_folders, note,
};

use super::forward;
use super::image::RecipeFlags;
use super::qemu::QemuFlags;
use super::serve::DeviceFlags;
use super::values::{ByteSize, Variables};

#[derive(clap::Args)]
pub struct GuestFlags {
    /// Save the last picture that the guest showed, as a PNG
    #[arg(long, value_name = "FILE")]
    screenshot: Option<PathBuf>,
    /// Record the screen, as an MP4
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Save every frame that the guest flushes in this folder, as PNGs
    #[arg(long, value_name = "FOLDER")]
    frames: Option<PathBuf>,
    /// Draw the pointer into those
    #[arg(long)]
    cursor: bool,
    /// Where a guest that is cut short leaves virtgpud-console.log and virtgpud-screen.png; if given, so does the failed command of `run` [default: .]
    #[arg(long, value_name = "FOLDER")]
    failure_dir: Option<PathBuf>,
    #[command(flatten)]
    variables: Variables,
    /// Start a display server and a D-Bus session bus
    #[arg(long, ignore_case = true)]
    desktop: Option<Desktop>,
    /// The OpenGL driver that commands get
    #[arg(long, value_name = "DRIVER", default_value = "virgl", ignore_case = true)]
    gl: GlDriver,
    /// Run commands as this user and not as root; alone, as the owner of this folder
    #[arg(long, value_name = "NAME|ID", num_args = 0..=1, default_missing_value = "")]
    user: Option<User>,
    /// Run commands in this host's file system, read-only, instead of the image's
    #[arg(long)]
    host_root: bool,
    #[command(flatten)]
    image: RecipeFlags,
    /// Boot this kernel, or the one that was built in this tree, instead of the image's
    #[arg(long, value_name = "PATH")]
    kernel: Option<PathBuf>,
    /// That kernel's modules [default: those of its tree or of its package]
    #[arg(long, value_name = "FOLDER", requires = "kernel")]
    modules: Option<PathBuf>,
    /// Add to the kernel's command line
    #[arg(long, value_name = "OPTIONS")]
    append: Vec<String>,
    /// Share this folder too, at the same path; with :ro, the guest can only read it
    #[arg(long, value_name = "PATH[:ro]")]
    share: Vec<ShareRequest>,
    /// Do not share the working folder; with no --share, the guest then has no folder of this host
    #[arg(long)]
    no_share: bool,
    /// The program that shares folders; none is QEMU's 9p [default: the host's, if it has one]
    #[arg(long, value_name = "PROGRAM", env = "VIRTGPUD_VIRTIOFSD")]
    virtiofsd: Option<OsString>,
    /// Give the guest a network, through which it reaches whatever this host can
    #[arg(long)]
    network: bool,
    /// The guest's RAM, which also holds all that it writes outside the working folder
    #[arg(long, value_name = "SIZE", default_value = "2G")]
    memory: ByteSize,
    /// The guest's CPUs [default: up to 4 with KVM, else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=255))]
    cpus: Option<u32>,
    #[command(flatten)]
    qemu: QemuFlags,
    /// Do not say that KVM is missing
    #[arg(long)]
    quiet: bool,
    #[command(flatten)]
    pub device: DeviceFlags,
}

impl GuestFlags {
    /// Starts the backend and QEMU. `program` is what will run in the guest, if that is known.
    pub async fn launch(
        &self,
        matches: &ArgMatches,
        program: Option<&OsString>,
    ) -> Result<Session> {
        let files = [
            (Format::Last, &self.screenshot),
            (Format::Mp4, &self.record),
            (Format::Frames, &self.frames),
        ];
        let files = files.into_iter().filter_map(|(format, path)| Some((format, path.clone()?)));
        let folders = self.folders()?;
        let guest_folders = folders.writable().chain(guest_writable_folders()).collect();
        let (has_desktop, failure_folder) = (self.desktop.is_some(), self.failure_dir.clone());
        let capture =
            Artifacts::new(files, self.cursor, has_desktop, failure_folder, guest_folders)?;
        let job = self.job(folders).await?;

        let mut flags = forward::device_flags(matches);
        let head_layout = self.compositor(program).filter(|_| self.device.head_layout.is_none());
        flags.extend(head_layout.map(|name| format!("--head-layout={name}").into()));
        let implies_vulkan = self.needs_vulkan() && !self.device.rendering.vulkan;
        flags.extend(implies_vulkan.then(|| "--vulkan".into()));
        flags.extend((!self.device.no_window).then(|| "--no-window".into()));
        let needs_replug = self.desktop == Some(Desktop::Wayland) && !self.device.replug;
        flags.extend(needs_replug.then(|| "--replug".into()));
        Session::start(&job, &flags, self.device.control.clone(), capture).await
    }

    pub fn folders(&self) -> Result<Folders> {
        Folders::choose(&working_folder()?, !self.no_share, &self.share)
    }

    /// Builds the guest's image unless it is cached, and returns its folder.
    pub async fn image(&self) -> Result<PathBuf> {
        if self.gl == GlDriver::Zink && self.device.rendering.declines_vulkan() {
            bail!("--gl zink needs Vulkan, which the other options turn off");
        }
        ImageCache::open()?.get_or_build(&self.image.recipe(self.needs_vulkan())?).await
    }

    fn needs_vulkan(&self) -> bool {
        self.device.rendering.vulkan || self.gl == GlDriver::Zink
    }

    /// The Wayland compositor that will run, if it is one whose way with several heads we know.
    fn compositor(&self, program: Option<&OsString>) -> Option<&'static str> {
        let program = program.and_then(|program| Path::new(program).file_name());
        let own = ["weston", "sway"].into_iter().find(|&name| program.is_some_and(|it| it == name));
        self.desktop.map_or(own, |desktop| (desktop == Desktop::Wayland).then_some("weston"))
    }

    async fn job(&self, folders: Folders) -> Result<GuestSpec> {
        let kernel = self.kernel.as_ref().map(|path| Kernel::open(path, self.modules.as_deref()));
        let kernel = kernel.transpose()?;
        let (qemu, needs_vulkan) = (Abilities::of(&self.qemu.program), self.needs_vulkan());
        let requirements = Requirements { needs_vulkan, ..self.qemu.requirements(&self.device) };
        let gpu = qemu.choose_gpu(requirements).await?;
        let image = self.image().await?;
        let kvm = kvm::open();
        if let (Err(reason), false) = (&kvm, self.quiet) {
            note(format_args!("emulating the CPU, which is slow, since there is no KVM: {reason}"));
        }
        let cores =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4) as u32);
        Ok(GuestSpec {
            environment: self.variables.assignments().collect(),
            working_folder: working_folder()?,
            folders,
            virtiofsd: match &self.virtiofsd {
                None => Virtiofsd::IfInstalled,
                Some(name) if name.eq_ignore_ascii_case("none") => Virtiofsd::Never,
                Some(program) => Virtiofsd::Program(program.clone()),
            },
            desktop: self.desktop,
            gl: self.gl,
            needs_vulkan,
            has_vulkan_route: qemu.has_vulkan_on(gpu).await?,
            cursor: self.cursor,
            user: self.user.clone(),
            network: self.network,
            host_root: self.host_root,
            memory_bytes: self.memory.0,
            cpus: self.cpus.unwrap_or(if kvm.is_ok() { cores } else { 1 }),
            has_kvm: kvm.is_ok(),
            qemu: self.qemu.program.clone(),
            wiring: Wiring::plain(gpu),
            image,
            kernel,
            kernel_options: self.append.clone(),
        })
    }
}

pub fn working_folder() -> Result<PathBuf> {
    std::env::current_dir().context("cannot find the working folder")
}
