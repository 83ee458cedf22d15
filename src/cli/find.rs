//! `virtgpud find`

use anyhow::{Context, Result, anyhow};
use clap::ArgGroup;

use super::HeadTarget;
use super::look::LookFlags;

const EXAMPLES: &str = "\
Exits with 1 if it is not there. A text that stands alone goes before one among other words.
Of matches that are equally good, it gives the first from the top.

Examples:
  virtgpud find --text 'Save as'
  virtgpud find --image knob.png --tolerance 8 --region 0,400,1280,400";

/// Print the centre of a text or a picture on the screen, as X Y
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("what").args(["image", "text"]).required(true))]
pub struct Find {
    #[command(flatten)]
    target: HeadTarget,
    #[command(flatten)]
    look: LookFlags,
}

impl Find {
    pub async fn run(self) -> Result<()> {
        let sought = self.look.sought()?.context("there is nothing to look for")?;
        let view = self.look.view(self.target.vm.client_to_look().await?, self.target.head);
        let found = view.find(&sought).await?.map_err(|miss| anyhow!(miss.reason))?;
        super::print(format!("{} {}\n", found.x, found.y))
    }
}
