//! `virtgpud find`

use anyhow::{Error, Result};
use clap::ArgGroup;

use super::look::{Look, Sought};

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
    sought: Sought,
    #[command(flatten)]
    look: Look,
}

impl Find {
    pub async fn run(self) -> Result<()> {
        let found = self.look.find(&self.sought).await?.map_err(Error::msg)?;
        super::print(format!("{} {}\n", found.x, found.y))
    }
}
