//! `virtgpud send`

use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::pin::Pin;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::io::AsyncRead;
use virtgpud_control::Client;
use virtgpud_control::requests::FileQuery;

/// A file that claims no more than this is read whole, since those in /proc and /sys claim a wrong size.
const SMALL_FILE_BYTES: u64 = 64 << 10;
/// What such a file may really hold.
const MAX_UNSIZED_FILE_BYTES: usize = 64 << 20;
const BAR: &str = "{msg:30!} {wide_bar} {bytes:>10} of {total_bytes:10} {bytes_per_sec:>12}";

/// Deliver files to the guest's desktop, through its agent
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
        let names = names.collect::<Result<Vec<_>>>()?;
        let client = self.target.client()?;
        for (path, name) in self.files.iter().zip(names) {
            send(&client, path, name).await.with_context(|| failed(path))?;
        }
        Ok(())
    }
}

/// The guest is told the size before the first byte.
async fn send(client: &Client, path: &Path, name: String) -> Result<()> {
    let claimed_size = path.metadata()?.len();
    let is_small = claimed_size <= SMALL_FILE_BYTES;
    let (size, contents): (u64, Pin<Box<dyn AsyncRead + std::marker::Send>>) = if is_small {
        let bytes = virtgpud_base::files::read_bytes(path, MAX_UNSIZED_FILE_BYTES)?;
        (bytes.len() as u64, Box::pin(Cursor::new(bytes)))
    } else {
        (claimed_size, Box::pin(tokio::fs::File::open(path).await?))
    };
    let bar = ProgressBar::new(size)
        .with_style(ProgressStyle::with_template(BAR)?)
        .with_message(name.escape_debug().to_string())
        .with_finish(ProgressFinish::Abandon);
    let route = format!("/v1/files?{}", serde_urlencoded::to_string(FileQuery { name })?);
    let outcome = client.upload(&route, contents, size, move |bytes| bar.inc(bytes)).await;
    let has_changed = !is_small && path.metadata().is_ok_and(|now| now.len() != size);
    ensure!(!has_changed, "its size has changed meanwhile, so the guest does not have all of it");
    outcome
}

fn name_of(path: &Path) -> Result<String> {
    let kind = path.metadata()?.file_type();
    ensure!(!kind.is_dir(), "it is a folder; pack it into an archive first");
    ensure!(kind.is_file(), "it is no plain file, so its size is not known");
    Ok(path.file_name().unwrap_or_default().to_string_lossy().into_owned())
}
