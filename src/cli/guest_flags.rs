//! The options that `run` and `start` share, and the guest that they describe.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::ArgMatches;
use virtgpud_config::values::ByteSize;
use virtgpud_config::{Config, RenderOptions, VmOptions};
use virtgpud_control::requests::Format;
use virtgpud_host::kvm;
use virtgpud_launch::{
    Artifacts, CachedTag, Desktop, Folders, GlDriver, GuestSpec, ImageCache, Kernel, PublishedPort,
    QemuProgram, Root, Session, ShareRequest, User, Wiring, guest_writable_folders, note,
};
use virtgpud_screen::HeadLayout;

use super::config;
use super::image::RecipeFlags;
use super::qemu::QemuFlags;
use super::variables::Variables;

const VULKAN_HELP: &str = "Give the guest Vulkan, or exit with an error. This takes QEMU 10.1, and \
    boots an image that has Mesa's Vulkan drivers";

#[derive(clap::Args)]
#[command(next_help_heading = "The guest", mut_arg("vulkan", |flag| flag.help(VULKAN_HELP)))]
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
    /// Draw the pointer into screenshots, recordings and frames
    #[arg(long)]
    cursor: bool,
    /// Where a guest that is cut short leaves virtgpud-console.log and virtgpud-screen.png; if given, so does the failed command of `run` [default: .]
    #[arg(long, value_name = "FOLDER")]
    failure_dir: Option<PathBuf>,
    #[command(flatten)]
    variables: Variables,
    /// The guest runs a desktop: start this display server, by default Wayland, with a D-Bus session bus, the clipboard and sound
    #[arg(long, value_name = "KIND", num_args = 0..=1, default_missing_value = "wayland", ignore_case = true)]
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
    /// Run commands in a container image: a folder, an OCI or Docker archive, or a registry's reference
    #[arg(long, value_name = "SOURCE", conflicts_with = "host_root")]
    root_image: Option<OsString>,
    #[command(flatten)]
    image: RecipeFlags,
    /// Boot this kernel, or the one that was built in this tree, instead of the image's
    #[arg(long, value_name = "PATH")]
    kernel: Option<PathBuf>,
    /// The modules of --kernel [default: those of its tree or of its package]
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
    /// Give the guest a network, through which it reaches whatever this host can
    #[arg(long)]
    network: bool,
    /// Forward a TCP port of this host, by default on 127.0.0.1, to a port on the guest's loopback
    #[arg(long, value_name = "[[ADDRESS:]HOST_PORT:]PORT")]
    publish: Vec<PublishedPort>,
    /// Boot from the start, and neither use nor save a template
    #[arg(long)]
    cold_boot: bool,
    /// The guest's RAM, which also holds all that it writes outside the working folder
    #[arg(long, value_name = "SIZE", default_value = "2G")]
    memory: ByteSize,
    /// The guest's CPUs [default: up to 4 with KVM, else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=255))]
    cpus: Option<u32>,
    /// Do not say that KVM is missing
    #[arg(long)]
    quiet: bool,
    #[command(flatten)]
    qemu: QemuFlags,
    #[command(flatten)]
    backend: VmOptions,
}

impl GuestFlags {
    /// The backend's config: its flags, its file, and what the guest's options imply.
    pub fn config(&self, matches: &ArgMatches) -> Result<Config> {
        let mut config = config::of_launcher(&self.backend, matches)?;
        let VmOptions { display, rendering, input, .. } = &mut config.vm;
        if self.gl == GlDriver::Zink {
            if rendering.declines_vulkan() {
                bail!("--gl zink needs Vulkan, which the other options turn off");
            }
            rendering.vulkan = true;
        }
        display.no_window = true;
        if self.desktop == Some(Desktop::Wayland) {
            display.replug = true;
            // The built-in weston's pointer is invisible, so its layout cannot be learnt.
            input.head_layout.get_or_insert_with(HeadLayout::weston);
        }
        Ok(config)
    }

    /// Starts the backend. With `saved`, the guest is the one in that file.
    pub async fn launch(
        &self,
        config: Config,
        saved: Option<PathBuf>,
        tag: CachedTag,
    ) -> Result<Session> {
        let files = [
            (Format::Last, &self.screenshot),
            (Format::Mp4, &self.record),
            (Format::Frames, &self.frames),
        ];
        let files = files.into_iter().filter_map(|(format, path)| Some((format, path.clone()?)));
        let folders = self.folders()?;
        let guest_folders = folders.writable().chain(guest_writable_folders()).collect();
        let has_desktop = self.desktop.is_some();
        let failure_folder = self.failure_dir.clone();
        let artifacts =
            Artifacts::new(files, self.cursor, has_desktop, failure_folder, guest_folders)?;
        let spec = self.guest_spec(folders, &config, tag).await?;
        Session::start(spec, config, artifacts, saved).await
    }

    /// The folders that the guest shares with this host.
    pub fn folders(&self) -> Result<Folders> {
        Folders::choose(&working_folder()?, !self.no_share, &self.share)
    }

    /// Builds the guest's image unless it is cached, and returns its folder.
    pub async fn image(&self, rendering: &RenderOptions) -> Result<PathBuf> {
        ImageCache::open()?.get_or_build(&self.image.recipe(rendering.vulkan)?).await
    }

    /// The root for commands. A container image is fetched unless it is cached.
    pub async fn root(&self, tag: CachedTag) -> Result<Root> {
        match &self.root_image {
            Some(source) => Root::open(source, tag).await,
            None if self.host_root => Ok(Root::Host),
            None => Ok(Root::GuestImage),
        }
    }

    async fn guest_spec(
        &self,
        folders: Folders,
        config: &Config,
        tag: CachedTag,
    ) -> Result<GuestSpec> {
        let rendering = &config.vm.rendering;
        let kernel = self.kernel.as_ref().map(|path| Kernel::open(path, self.modules.as_deref()));
        let kernel = kernel.transpose()?;
        let qemu = QemuProgram::new(&self.qemu.program.path);
        let gpu = self.qemu.requirements(rendering).choose(&qemu, config).await?;
        let root = self.root(tag).await?;
        root.warn();
        let user = match &self.user {
            Some(user) => Some(user.clone()),
            None => root.user()?,
        };
        let image = self.image(rendering).await?;
        let kvm = kvm::open();
        if let Err(reason) = &kvm
            && !self.quiet
        {
            note(format_args!("emulating the CPU, which is slow, since there is no KVM: {reason}"));
        }
        let cores =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4) as u32);
        let mut wiring = Wiring::savable(gpu);
        if self.desktop.is_some() {
            wiring.desktop = Some(qemu.desktop_devices().await?);
            // Each would slow every start and reset of a guest in CI, where nobody can work them.
            wiring.has_page_inputs = config.vm.remote.web.is_some();
        }
        Ok(GuestSpec {
            environment: self.variables.assignments().collect(),
            working_folder: working_folder()?,
            folders,
            sandbox: config.vm.general.sandbox,
            desktop: self.desktop,
            gl: self.gl,
            needs_vulkan: rendering.vulkan,
            has_vulkan_route: qemu.has_vulkan_on(gpu).await?,
            cursor: self.cursor,
            user,
            network: self.network,
            ports: self.publish.clone(),
            cold_boot: self.cold_boot,
            root,
            memory_bytes: self.memory.0,
            cpus: self.cpus.unwrap_or(if kvm.is_ok() { cores } else { 1 }),
            has_kvm: kvm.is_ok(),
            qemu: self.qemu.program.path.clone(),
            wiring,
            image,
            kernel,
            kernel_options: self.append.clone(),
        })
    }
}

pub fn working_folder() -> Result<PathBuf> {
    std::env::current_dir().context("cannot find the working folder")
}
