//! `virtgpud image`

use anyhow::Result;
use clap::Subcommand;

use crate::launch::{ImageCache, Recipe};

/// Manage the cached Debian guest images
#[derive(clap::Args)]
pub struct Image {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Build an image unless it is cached, and print its folder
    Build {
        /// A Debian package to add; repeat it, or separate names with commas
        #[arg(long = "package", value_name = "NAME", value_delimiter = ',')]
        packages: Vec<String>,
    },
}

impl Image {
    pub async fn run(self) -> Result<()> {
        let cache = ImageCache::open()?;
        match self.action {
            Action::Build { packages } => {
                let image = cache.get_or_build(&Recipe::new(packages)?).await?;
                super::print(format!("{}\n", image.folder.display()))
            }
        }
    }
}
