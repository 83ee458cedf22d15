//! `virtgpud rebind`

use anyhow::Result;
use virtgpud_control::requests::{self, RebindAnswer, RebindChoice};

/// Move a running VM to another GPU, or to the CPU
#[derive(clap::Args)]
#[command(after_help = "\
With neither option, the VM gets a new renderer where it is. Its OpenGL programs
go on after a pause. If the move fails, they go on where they were.

Example:
  virtgpud rebind --name work --renderer software")]
pub struct Rebind {
    #[command(flatten)]
    target: super::Target,
    /// Render on the GPU that `virtgpud gpus` gives this name
    #[arg(long, value_name = "ID", conflicts_with = "renderer")]
    gpu: Option<String>,
    /// Render on this kind of renderer
    #[arg(long, ignore_case = true)]
    renderer: Option<RebindChoice>,
}

impl Rebind {
    pub async fn run(self) -> Result<()> {
        let request = requests::Rebind { gpu: self.gpu, renderer: self.renderer };
        let answer = self.target.client()?.rebind(&request).await?;
        super::print(format!("{}\n", describe(&answer)))
    }
}

/// Says where a VM is now, and what the move has cost.
pub fn describe(RebindAnswer { renderer, pause_seconds }: &RebindAnswer) -> String {
    format!("now {renderer}; 3D has paused for {:.0} ms", pause_seconds * 1e3)
}
