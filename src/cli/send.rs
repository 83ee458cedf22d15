//! `virtgpud send`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::control::requests::FileQuery;

const BAR: &str = "{msg:30!} {wide_bar} {bytes:>10} of {total_bytes:10} {bytes_per_sec:>12}";

/// Deliver files to the guest's desktop or downloads, through its agent
#[derive(clap::Args)]
#[command(after_help = "Example:\n  virtgpud send report.pdf photos/*.jpg")]
pub struct Send {
    #[command(flatten)]
    target: super::Target,
    /// The files; where the guest has one of the same name, it numbers the new one
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Send {
    pub async fn run(self) -> Result<()> {
        let failed = |path: &Path| format!("cannot send {}", path.display());
        // A mistake in any name shows before the first file has gone.
        let names = self.files.iter().map(|path| name_of(path).with_context(|| failed(path)));
        let (names, client) = (names.collect::<Result<Vec<_>>>()?, self.target.client());
        for (path, name) in self.files.iter().zip(names) {
            let sent = async {
                let file = tokio::fs::File::open(path).await?;
                let size = file.metadata().await?.len();
                let bar = ProgressBar::new(size).with_style(ProgressStyle::with_template(BAR)?);
                let bar = bar
                    .with_message(name.escape_debug().to_string())
                    .with_finish(ProgressFinish::Abandon);
                let route =
                    format!("/v1/files?{}", serde_urlencoded::to_string(FileQuery { name })?);
                client.upload(&route, file, size, move |bytes| bar.inc(bytes)).await
            };
            sent.await.with_context(|| failed(path))?;
        }
        Ok(())
    }
}

fn name_of(path: &Path) -> Result<String> {
    let kind = path.metadata()?.file_type();
    ensure!(!kind.is_dir(), "it is a folder; pack it into an archive first");
    ensure!(kind.is_file(), "it is no plain file, so its size is not known");
    Ok(path.file_name().unwrap_or_default().to_string_lossy().into_owned())
}
