//! `virtgpud image`

use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use virtgpud_config::values;
use virtgpud_launch::{Cached, CachedKind, ImageCache, Recipe};

/// Manage the cached guest images and container images
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  virtgpud image build --package xterm,x11-apps\n  virtgpud image prune --unused-for 7d\n  virtgpud image remove --all"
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
    /// List the images, with their sizes and what they are made from
    List,
    /// Remove what is old: images of other versions of virtgpud, and images and templates that are not in use
    Prune {
        /// How long it has not been used
        #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = values::duration)]
        unused_for: Duration,
    },
    /// Remove images
    Remove {
        /// Names, as `list` shows them
        #[arg(required_unless_present = "all")]
        names: Vec<String>,
        /// Remove every image, and the templates
        #[arg(long, conflicts_with = "names")]
        all: bool,
    },
}

impl Image {
    pub async fn run(self) -> Result<()> {
        match self.action {
            Action::Build { flags, vulkan } => {
                let folder = ImageCache::open()?.get_or_build(&flags.recipe(vulkan)?).await?;
                super::print([folder.as_os_str().as_encoded_bytes(), b"\n"].concat())
            }
            Action::List => print_images(Cached::list()?),
            Action::Prune { unused_for } => print_images(Cached::prune(unused_for).await?),
            Action::Remove { all: true, .. } => Cached::remove_all().await,
            Action::Remove { names, .. } => Cached::remove(&names).await,
        }
    }
}

fn print_images(images: Vec<Cached>) -> Result<()> {
    let row = |Cached { name, bytes, kind, .. }| {
        let size = format!("{} MiB", bytes >> 20);
        match kind {
            CachedKind::Guest { suite, packages, is_current } => {
                let note = if is_current { "" } else { "(made by another version of virtgpud)" };
                [name, size, suite, packages.join(","), note.into()]
            }
            CachedKind::Container { source, .. } => {
                [name, size, String::new(), source.escape_debug().to_string(), String::new()]
            }
        }
    };
    super::print(super::table::align(images.into_iter().map(row)))
}
