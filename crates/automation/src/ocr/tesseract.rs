//! Running Tesseract. The guest chooses the pixels that it reads, so it gets a sandbox of its own.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use rustix::fs::access;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use virtgpud_launch::{spawn, this_program};
use virtgpud_sandbox::{Access, Calls, Mode, Profile};

use crate::limits::{MAX_OCR_OUTPUT_BYTES, OCR_DEADLINE};

/// The hidden subcommand that calls [`run_confined`]. It takes the mode, and then Tesseract's arguments.
pub const SUBCOMMAND: &str = "confined-tesseract";
const PROGRAM: &str = "tesseract";
const SYSTEM_FILES: [&str; 5] = ["/usr", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache"];
/// What belongs to a Tesseract that is installed under a prefix of its own, as conda's is.
const FILES_IN_PREFIX: [&str; 4] = ["lib", "lib64", "share/tessdata", "share/tesseract-ocr"];
/// Lists of further folders that it reads.
const PATH_VARIABLES: [&str; 2] = ["TESSDATA_PREFIX", "LD_LIBRARY_PATH"];

pub struct Tesseract<'a> {
    pub language: &'a str,
    pub sandbox: Mode,
}

impl Tesseract<'_> {
    /// Returns its table of the words in a picture file. `layout` is its page segmentation mode.
    pub async fn read(&self, file: Vec<u8>, layout: &str) -> Result<String> {
        let mut command = this_program();
        command.args([SUBCOMMAND, self.sandbox.name(), "--"]);
        command.args(["stdin", "stdout", "--dpi", "200", "--psm", layout, "-l", self.language]);
        command.args(["-c", "tessedit_create_tsv=1", "-c", "tessedit_do_invert=0"]);
        // Its threads cost more than they give, and starve an emulated guest.
        command.env("OMP_THREAD_LIMIT", "1").kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = spawn(&mut command, "virtgpud")?;
        let mut input = child.stdin.take().context("tesseract has no input")?;
        // If it stops reading, its exit says why.
        tokio::spawn(async move { input.write_all(&file).await });
        let (table, complaint) = (read_text(child.stdout.take()), read_text(child.stderr.take()));
        let output =
            timeout(OCR_DEADLINE, async { tokio::try_join!(table, complaint, child.wait()) });
        let too_slow = |_| anyhow!("tesseract has not ended in {OCR_DEADLINE:?}");
        let (table, complaint, status) = output.await.map_err(too_slow)??;
        let last_line =
            virtgpud_base::logging::one_line(complaint.lines().last().unwrap_or_default());
        if let Some((_, rest)) = complaint.split_once("Failed loading language '") {
            let name =
                virtgpud_base::logging::one_line(rest.split('\'').next().unwrap_or_default());
            bail!(
                "tesseract does not have the language {name}; Debian's packages are tesseract-ocr-NAME"
            );
        } else if let Some(own_error) = last_line.strip_prefix("virtgpud: ") {
            bail!("{own_error}");
        } else if !status.success() {
            bail!("tesseract failed ({status}): {last_line}");
        }
        Ok(table)
    }
}

async fn read_text(stream: Option<impl AsyncRead + Unpin>) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        stream.take(MAX_OCR_OUTPUT_BYTES).read_to_end(&mut bytes).await?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Turns this process into a Tesseract that can read its own files, and do nothing else.
pub fn run_confined(mode: Mode, arguments: &[String]) -> Result<Infallible> {
    let missing = || format!("{PROGRAM} is missing; install the package tesseract-ocr");
    let program = find_program().with_context(missing)?.canonicalize()?;
    let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
    let lists: Vec<_> = PATH_VARIABLES.into_iter().filter_map(std::env::var_os).collect();
    let mut profile =
        Profile { calls: vec![Calls::Executing, Calls::Rendering], files: Vec::new() };
    profile.allow(Access::Run, [&program]);
    profile.allow(Access::Run, virtgpud_host::loader_folder());
    profile.allow(Access::Read, SYSTEM_FILES);
    profile.allow(Access::Read, FILES_IN_PREFIX.map(|name| prefix.join(name)));
    profile.allow(Access::Read, lists.iter().flat_map(std::env::split_paths));
    // Whoever started us may have left us descriptors, which Landlock does not look at.
    let mut command = Command::new(&program);
    virtgpud_base::sys::close_others_at_exec();
    profile.enter(mode)?;
    Err(command.args(arguments).exec()).with_context(|| {
        format!("cannot run {}; if it is a script, that takes --sandbox off", program.display())
    })
}

fn find_program() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or("/usr/bin".into());
    let mut candidates = std::env::split_paths(&path).map(|folder| folder.join(PROGRAM));
    candidates.find(|file| file.is_file() && access(file, rustix::fs::Access::EXEC_OK).is_ok())
}
