//! `virtgpud image`

use anyhow::Result;
use clap::Subcommand;
use virtgpud_launch::{ImageCache, Recipe};

/// Manage the cached Debian guest images
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  virtgpud image build --package xterm,x11-apps\n  virtgpud image remove --all"
)]
pub struct Image {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Args)]
pub struct RecipeFlags {
    /// A Debian package to add to the image; repeat it, or separate names with commas
    #[arg(long = "package", value_name = "NAME", value_delimiter = ',')]
    packages: Vec<String>,
    /// The Debian release [default: trixie, or trixie-backports for Vulkan]
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,
}

impl RecipeFlags {
    pub fn recipe(&self, needs_vulkan: bool) -> Result<Recipe> {
        let (suite, extra) = match needs_vulkan {
            true => ("trixie-backports", &["mesa-vulkan-drivers", "vulkan-tools"][..]),
            false => ("trixie", &[][..]),
        };
        let packages = self.packages.iter().cloned().chain(extra.iter().map(|&name| name.into()));
        Recipe::new(packages, self.suite.as_deref().unwrap_or(suite))
    }
}

#[derive(Subcommand)]
enum Action {
    /// Build an image unless it is cached, and print its folder
    Build {
        #[command(flatten)]
        flags: RecipeFlags,
        /// Build the image of `run --vulkan`
        #[arg(long)]
        vulkan: bool,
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
            Action::Build { flags, vulkan } => {
                let folder = cache.get_or_build(&flags.recipe(vulkan)?).await?;
                super::print([folder.as_os_str().as_encoded_bytes(), b"\n"].concat())
            }
            Action::List => {
                let rows = cache.list()?.into_iter().map(|image| {
                    let note =
                        if image.is_current { "" } else { "(made by another version of virtgpud)" };
                    let size = format!("{} MiB", image.bytes >> 20);
                    [image.name, size, image.suite, image.packages.join(","), note.into()]
                });
                super::print(super::table::align(rows))
            }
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
