//! The flags that say where and how to render.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use virtgpud_host::limits::MAX_LEASES;
use virtgpud_host::{GpuName, Preferences, RendererChoice};
use virtgpud_ipc::device::VmmSocket;
use virtgpud_ipc::renderer::VulkanChoice;

use super::Mistake;

#[derive(clap::Args)]
#[command(next_help_heading = "Rendering")]
pub struct RenderFlags {
    /// How to render 3D
    #[arg(long, default_value = "auto", ignore_case = true)]
    renderer: RendererChoice,
    /// Render on the GPU with this node, or exit with an error
    #[arg(long, value_name = "PATH")]
    render_node: Option<PathBuf>,
    /// The same, by the name that `virtgpud gpus` gives it
    #[arg(long, value_name = "ID", conflicts_with = "render_node")]
    gpu: Option<String>,
    /// Disregard --render-node, which libvirt always passes, so that --renderer decides
    #[arg(long)]
    ignore_render_node: bool,
    /// The most VMs that `auto` and `gpu` place on one GPU
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_LEASES)))]
    vms_per_gpu: u32,
    /// Exit with an error rather than run without 3D
    #[arg(long)]
    virgl: bool,
    /// Exit with an error rather than run without Vulkan
    #[arg(long)]
    pub vulkan: bool,
    /// Offer no Vulkan, and so start no render server
    #[arg(long, conflicts_with = "vulkan")]
    pub no_vulkan: bool,
    /// Replace a renderer that has made no progress for this long; the guest sees a GPU reset
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = timeout)]
    pub renderer_timeout: Duration,
}

fn timeout(text: &str) -> Result<Duration, String> {
    let time = super::values::duration(text)?;
    Some(time)
        .filter(|time| time.as_secs() > 0)
        .ok_or("expected 1s or more; for no limit, write 365d".into())
}

impl RenderFlags {
    pub fn declines_vulkan(&self) -> bool {
        self.no_vulkan || self.renderer == RendererChoice::TwoD
    }

    /// Whether these flags leave the guest a chance of Vulkan on a GPU that nobody has asked for.
    pub fn may_offer_gpu_vulkan_unasked(&self) -> bool {
        let gpus = virtgpud_host::gpus();
        !self.vulkan
            && !self.no_vulkan
            && matches!(self.renderer, RendererChoice::Auto | RendererChoice::Gpu)
            && gpus.iter().any(|gpu| gpu.should_render(&gpus))
    }

    pub fn preferences(&self, vmm: &VmmSocket<PathBuf>) -> Result<Preferences> {
        let need_3d = self.virgl || self.vulkan;
        if need_3d && self.renderer == RendererChoice::TwoD {
            let flag = if self.virgl { "virgl" } else { "vulkan" };
            bail!(Mistake(format!("--{flag} asks for 3D, but --renderer 2d turns it off")));
        }
        let node = self.render_node.clone().filter(|_| !self.ignore_render_node);
        let gpu = node.map(GpuName::Node).or(self.gpu.clone().map(GpuName::Id));
        if gpu.is_some() && !matches!(self.renderer, RendererChoice::Auto | RendererChoice::Gpu) {
            bail!(Mistake("a GPU is named, but --renderer asks for none; under libvirt, set ignore-render-node".into()));
        }
        let vulkan = match vmm {
            VmmSocket::VfioUser(_) if self.vulkan => {
                bail!(Mistake(
                    "--vulkan needs host-visible memory, which vfio-user lacks; use --socket-path"
                        .into()
                ))
            }
            _ if self.vulkan => VulkanChoice::Needed,
            _ if self.no_vulkan => VulkanChoice::Off("turned off with --no-vulkan".into()),
            VmmSocket::VfioUser(_) => {
                VulkanChoice::Off("vfio-user has no host-visible memory".into())
            }
            VmmSocket::Connected(_) => {
                VulkanChoice::Off("libvirt's device has no host-visible memory".into())
            }
            VmmSocket::VhostUser(_) => VulkanChoice::IfAvailable,
        };
        Ok(Preferences {
            choice: self.renderer,
            gpu,
            vms_per_gpu: self.vms_per_gpu,
            need_3d,
            vulkan,
        })
    }
}
