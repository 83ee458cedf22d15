//! `virtgpud image`

use anyhow::Result;
use clap::Subcommand;

use crate::launch::{ImageCache, Recipe};

/// Manage the cached Debian guest images
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  virtgpud image build --package xterm,x11-apps\n  virtgpud image remove --all"
)]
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
    /// List the images, with their sizes and extra packages
    List,
    /// Remove images
    Remove {
        /// Names, as `list` shows them
        #[arg(required_unless_present = "all")]
        names: Vec<String>,
        /// Remove every image
        #[arg(long, conflicts_with = "names")]
        all: bool,
    },
}

impl Image {
    pub async fn run(self) -> Result<()> {
        let cache = ImageCache::open()?;
        match self.action {
            Action::Build { packages } => {
                let folder = cache.get_or_build(&Recipe::new(packages)?).await?;
                super::print([folder.as_os_str().as_encoded_bytes(), b"\n"].concat())
            }
            Action::List => cache.list()?.iter().try_for_each(|image| {
                let note =
                    if image.is_current { "" } else { " (made by another version of virtgpud)" };
                let line = format!(
                    "{:32} {:5} MiB  {}{note}",
                    image.name,
                    image.bytes >> 20,
                    image.packages.join(",")
                );
                super::print(format!("{}\n", line.trim_end()))
            }),
            Action::Remove { names, all } => {
                let names = if all {
                    cache.list()?.into_iter().map(|image| image.name).collect()
                } else {
                    names
                };
                cache.remove(&names).await
            }
        }
    }
}
