//! `virtgpud` with no subcommand: flags to validated settings.

use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::Args;

use super::Usage;
use super::values::ByteSize;
use crate::daemon::{self, Settings, VmmSocket};
use crate::display::{Monitors, Size};
use crate::gpu::GpuOptions;
use crate::limits::MAX_HEADS;
use crate::render::{self, RendererChoice};

#[derive(Args)]
pub struct Serve {
    /// Listen for the VMM on this Unix socket, again after each disconnect
    #[arg(long, value_name = "PATH", conflicts_with = "fd")]
    socket_path: Option<PathBuf>,
    /// Serve the VMM on this connected socket, and exit when it leaves
    #[arg(long, value_name = "N")]
    fd: Option<RawFd>,
    /// Print what this backend can do as JSON, for libvirt, and exit
    #[arg(long)]
    print_capabilities: bool,
    /// How to render 3D
    #[arg(long, default_value = "auto")]
    renderer: RendererChoice,
    /// Exit with an error rather than run without 3D
    #[arg(long)]
    virgl: bool,
    /// A head's preferred mode, once for each head [default: the size of QEMU's window, or 1280x800]
    #[arg(long, value_name = "WxH")]
    resolution: Vec<Size>,
    /// Offer the guest no mode but the preferred one
    #[arg(long)]
    exact_mode: bool,
    /// The monitors' refresh rate, and so the most frames captured in a second
    #[arg(long, value_name = "HZ", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..=240))]
    refresh_rate: u32,
    /// Host memory that the guest's resources may hold
    #[arg(long, value_name = "SIZE", default_value = "2G")]
    max_memory: ByteSize,
    /// Send no frames to QEMU's window, which saves work when nobody looks at it
    #[arg(long)]
    no_window: bool,
    /// Serve the control API on this Unix socket
    #[arg(long, env = "VIRTGPUD_CONTROL", value_name = "PATH")]
    control: Option<PathBuf>,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let settings = self.settings()?;
        render::prepare_environment();
        super::block_on(daemon::run(settings))
    }

    fn settings(self) -> Result<Settings> {
        let vmm = match (self.socket_path, self.fd) {
            (_, Some(fd)) => VmmSocket::Connected(connected_socket(fd)?),
            (Some(path), None) => VmmSocket::Path(path),
            (None, None) => bail!(Usage("say where the VMM is, with --socket-path or --fd".into())),
        };
        if self.virgl && self.renderer == RendererChoice::TwoD {
            bail!(Usage("--virgl asks for 3D, but --renderer 2d turns it off".into()));
        }
        if self.resolution.len() > MAX_HEADS {
            bail!(Usage(format!(
                "--resolution makes a head each time, and {MAX_HEADS} are the most"
            )));
        }
        let gpu = GpuOptions {
            renderer: self.renderer,
            need_3d: self.virgl,
            max_memory: self.max_memory.0,
            monitors: Monitors::new(&self.resolution, self.exact_mode, self.refresh_rate),
        };
        Ok(Settings { vmm, gpu, feed_window: !self.no_window, control: self.control })
    }
}

fn connected_socket(fd: RawFd) -> Result<UnixStream> {
    let socket = crate::sys::inherit_fd(fd).map(UnixStream::from);
    socket.and_then(|socket| socket.peer_addr().map(|_| socket)).map_err(|cause| {
        anyhow!("--fd {fd} is not a connected Unix socket ({cause}); to listen, use --socket-path")
    })
}

pub fn print_capabilities() -> Result<()> {
    // With "render-node" in this list, libvirt would refuse to start on a host that has none.
    let features: &[&str] = if cfg!(feature = "virgl") { &["virgl"] } else { &[] };
    super::print(format!("{:#}\n", serde_json::json!({ "type": "gpu", "features": features })))
}
