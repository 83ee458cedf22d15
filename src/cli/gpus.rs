//! `virtgpud gpus`, and the hidden subcommand that it and the backend try drivers with.

use anyhow::Result;
use virtgpud_host::GpuReport;

/// List the host's GPUs, and the VMs on each
#[derive(clap::Args)]
#[command(after_help = "It also says whether each works, and whether it can be passed through.")]
pub struct Gpus {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Gpus {
    pub fn run(self) -> Result<()> {
        let gpus = virtgpud_host::report();
        super::print(if self.json {
            format!("{:#}\n", serde_json::json!({ "gpus": gpus }))
        } else if gpus.is_empty() {
            "This host has no GPU, so 3D is rendered on the CPU.\n".into()
        } else {
            gpus.iter().map(GpuReport::to_string).collect::<Vec<_>>().join("\n")
        })
    }
}

#[derive(clap::Args)]
pub struct Probe {
    question: String,
}

impl Probe {
    pub fn run(self) -> Result<()> {
        super::print(format!("\n{}\n", virtgpud_renderer::probe(&self.question)?))
    }
}
