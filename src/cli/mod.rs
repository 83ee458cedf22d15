//! The command line: one file a subcommand, and `serve` when there is none.

mod config;
mod image;
mod remote;
mod resize;
mod screenshot;
mod serve;
mod status;
mod values;
mod vm_name;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};

use crate::control::Client;

const EXAMPLES: &str = "\
Examples:
  virtgpud --socket-path gpu.sock --control control.sock
  virtgpud screenshot --control control.sock screen.png";

/// A GPU and a screen for a virtual machine, over vhost-user
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Serve,
}

#[derive(Subcommand)]
enum Command {
    Screenshot(screenshot::Screenshot),
    Status(status::Status),
    Resize(resize::Resize),
    Image(image::Image),
}

/// How a subcommand finds the running backend.
#[derive(Args)]
struct Target {
    /// The backend's control socket
    #[arg(long, env = "VIRTGPUD_CONTROL", value_name = "PATH")]
    control: PathBuf,
}

impl Target {
    fn client(self) -> Client {
        Client::new(self.control)
    }
}

/// A mistake in how the program was called, which exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Returns the exit status.
pub fn run() -> u8 {
    // QEMU's conventions: this option overrides all others, known or not.
    let outcome = if std::env::args_os()
        .take_while(|arg| arg != "--")
        .any(|arg| arg == "--print-capabilities")
    {
        serve::print_capabilities()
    } else {
        let cli = Cli::parse();
        crate::logging::init();
        match cli.command {
            None => cli.serve.with_config().and_then(serve::Serve::run),
            Some(Command::Screenshot(command)) => block_on(command.run()),
            Some(Command::Status(command)) => block_on(command.run()),
            Some(Command::Resize(command)) => block_on(command.run()),
            Some(Command::Image(command)) => block_on(command.run()),
        }
    };
    outcome.map_or_else(
        |error| {
            let _ = writeln!(std::io::stderr(), "virtgpud: {error:#}");
            if error.is::<Usage>() { 2 } else { 1 }
        },
        |()| 0,
    )
}

/// One thread serves all connections; heavy work goes to the runtime's blocking pool.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Writes a result to stdout. A reader that has left, such as `head`, is no failure.
fn print(output: impl AsRef<[u8]>) -> Result<()> {
    match std::io::stdout().write_all(output.as_ref()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to stdout"),
    }
}

/// Writes a file that the user named; `-` is stdout.
fn save(path: &Path, contents: &[u8]) -> Result<()> {
    if path == Path::new("-") {
        return print(contents);
    }
    std::fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}
