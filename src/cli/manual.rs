//! `virtgpud completions` and `virtgpud man`

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::program;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  virtgpud completions bash >~/.local/share/bash-completion/completions/virtgpud"
)]
pub struct Completions {
    /// Which shell
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program(), "virtgpud", &mut script);
        super::print(script)
    }
}

/// Print the man page, or write the pages of all commands
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  virtgpud man | man -l -\n  virtgpud man ~/.local/share/man/man1"
)]
pub struct Man {
    /// Where to write virtgpud.1, virtgpud-run.1 and the others
    folder: Option<PathBuf>,
}

impl Man {
    pub fn run(self) -> Result<()> {
        let Some(folder) = self.folder else {
            let mut page = Vec::new();
            clap_mangen::Man::new(program()).render(&mut page)?;
            return super::print(page);
        };
        std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(program(), &folder))
            .with_context(|| format!("cannot write into {}", folder.display()))
    }
}
