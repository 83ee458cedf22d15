//! `virtgpud gpus`, and the hidden subcommand that it and the backend try drivers with.

use anyhow::Result;
use virtgpud_base::sync::block_on;
use virtgpud_host::GpuReport;

use super::drain::{Drain, Undrain};

/// List the host's GPUs, and the VMs on each
#[derive(clap::Args)]
#[command(
    after_help = "It also says whether each works, and whether it can be passed through.",
    args_conflicts_with_subcommands = true
)]
pub struct Gpus {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    Drain(Drain),
    Undrain(Undrain),
}

impl Gpus {
    pub fn run(self) -> Result<()> {
        match self.action {
            Some(Action::Drain(command)) => block_on(command.run()),
            Some(Action::Undrain(command)) => command.run(),
            None => self.list(),
        }
    }

    fn list(&self) -> Result<()> {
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
