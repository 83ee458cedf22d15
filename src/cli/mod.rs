//! The command line: one file a subcommand, and `serve` when there is none.

mod clipboard;
mod config;
mod doctor;
mod exec;
mod find;
mod forward;
mod gateway;
mod golden;
mod gpus;
mod guest_flags;
mod guests;
mod image;
mod input;
mod limits;
mod list;
mod look;
mod manual;
mod plug;
mod pointer;
mod power;
mod qemu;
mod record;
#[cfg(all(test, target_arch = "x86_64"))]
mod reference;
mod remote;
mod rendering;
mod resize;
mod run;
mod screenshot;
mod selftest;
mod send;
mod serve;
mod start;
mod status;
mod table;
mod target;
mod tesseract;
mod values;
mod vm_name;
mod wait;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use virtgpud_base::output::Destination;
use virtgpud_base::stdio::Blocking;
use virtgpud_base::sync::block_on;
use virtgpud_base::sys::Signals;
use virtgpud_config::file::Mistake;
use virtgpud_ipc::Role;
use virtgpud_launch::{EarlyExit, guest_writable_folders, note};

use self::target::{HeadTarget, Target};

const EXAMPLES: &str = "\
With no command, virtgpud serves one VM. Every option then also works as a key of the config file.

Examples:
  virtgpud run --screenshot cube.png -- kmscube -c 60
  virtgpud qemu --desktop --web 127.0.0.1:8080 -- -accel kvm -m 4G -drive file=disk.qcow2,if=virtio
  virtgpud --socket-path gpu.sock --control control.sock --vnc 127.0.0.1:5900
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
    Run(run::Run),
    Start(start::Start),
    Exec(exec::Exec),
    Shell(exec::Shell),
    Log(guests::Log),
    Stop(guests::Stop),
    Guests(guests::Guests),
    Qemu(qemu::Qemu),
    List(list::List),
    Gateway(gateway::Gateway),
    Status(status::Status),
    Screenshot(screenshot::Screenshot),
    Find(find::Find),
    Wait(wait::Wait),
    Record(record::Record),
    Key(input::Key),
    Type(input::Type),
    Hold(input::Hold),
    Release(input::Release),
    Click(pointer::Click),
    Move(pointer::Move),
    Drag(pointer::Drag),
    Scroll(pointer::Scroll),
    Resize(resize::Resize),
    Plug(plug::Plug),
    Unplug(plug::Unplug),
    Clipboard(clipboard::Clipboard),
    Send(send::Send),
    Power(power::Power),
    Image(image::Image),
    Gpus(gpus::Gpus),
    Doctor(doctor::Doctor),
    Selftest(selftest::Selftest),
    Completions(manual::Completions),
    Man(manual::Man),
    #[command(name = virtgpud_host::probe::SUBCOMMAND, hide = true)]
    Probe(gpus::Probe),
    #[command(name = virtgpud_automation::ocr::SUBCOMMAND, hide = true)]
    ConfinedTesseract(tesseract::ConfinedTesseract),
}

impl Command {
    /// Returns the exit status.
    async fn run(self, matches: &ArgMatches) -> Result<u8> {
        match self {
            Self::Run(command) => return Ok(EarlyExit::report(command.run(matches).await)),
            Self::Start(command) => return Ok(EarlyExit::report(command.run(matches).await)),
            Self::Exec(command) => return Ok(EarlyExit::report(command.run().await)),
            Self::Shell(command) => return Ok(EarlyExit::report(command.run().await)),
            Self::Qemu(command) => return command.run(matches).await,
            Self::List(command) => command.run().await,
            Self::Gateway(command) => command.run().await,
            Self::Status(command) => command.run().await,
            Self::Screenshot(command) => command.run().await,
            Self::Wait(command) => command.run().await,
            Self::Record(command) => command.run().await,
            Self::Key(command) => command.run().await,
            Self::Type(command) => command.run().await,
            Self::Click(command) => command.run().await,
            Self::Log(command) => command.run().await,
            Self::Stop(command) => command.run().await,
            Self::Guests(command) => command.run().await,
            Self::Find(command) => command.run().await,
            Self::Hold(command) => command.run().await,
            Self::Release(command) => command.run().await,
            Self::Move(command) => command.run().await,
            Self::Drag(command) => command.run().await,
            Self::Scroll(command) => command.run().await,
            Self::Plug(command) => command.run().await,
            Self::Unplug(command) => command.run().await,
            Self::Resize(command) => command.run().await,
            Self::Clipboard(command) => command.run().await,
            Self::Send(command) => command.run().await,
            Self::Power(command) => command.run().await,
            Self::Image(command) => command.run().await,
            Self::Doctor(command) => command.run().await,
            Self::Selftest(command) => command.run().await,
            Self::Completions(command) => command.run(),
            Self::Gpus(command) => command.run(),
            Self::Probe(command) => command.run(),
            Self::ConfinedTesseract(command) => command.run(),
            Self::Man(command) => command.run(),
        }
        .map(|()| 0)
    }
}

/// Returns the exit status.
pub fn run() -> u8 {
    dispatch().unwrap_or_else(|error| {
        note(format_args!("{error:#}"));
        if error.is::<Mistake>() { 2 } else { 1 }
    })
}

fn dispatch() -> Result<u8> {
    if let Some(status) = virtgpud_virgl_sys::render_server::run_if_server() {
        return Ok(status);
    }
    if let Some(role) = Role::of_this_process() {
        #[allow(unsafe_code)]
        // SAFETY: the process has only just started, and has opened nothing.
        unsafe {
            virtgpud_base::sys::close_inherited()
        };
        virtgpud_base::logging::init();
        return match role {
            Role::Device => virtgpud_device::main(),
            Role::Renderer => virtgpud_renderer::main(),
            Role::Console => virtgpud_console::main(),
            Role::Gateway => virtgpud_gateway::main(),
        }
        .map(|()| 0);
    }
    // QEMU's conventions: this option overrides all others, known or not.
    if std::env::args_os().take_while(|arg| arg != "--").any(|arg| arg == "--print-capabilities") {
        return serve::print_capabilities().map(|()| 0);
    }
    // Where we have run ourselves as `THIS_PROGRAM`, the kernel has named the process `exe`.
    rustix::thread::set_name(c"virtgpud")?;
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches)?;
    virtgpud_base::logging::init();
    match cli.command.zip(matches.subcommand()) {
        Some((command, (_, matches))) => block_on(command.run(matches)),
        None => cli.serve.with_config()?.run().map(|()| 0),
    }
}

/// Writes a result to stdout. A reader that has left, such as `head`, is no failure.
fn print(output: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = Blocking(std::io::stdout());
    match stdout.write_all(output.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to stdout"),
    }
}

/// Writes a file that the user named; `-` is stdout.
fn save(path: &Path, contents: &[u8]) -> Result<()> {
    if path == Path::new("-") {
        return print(contents);
    }
    destination(path).write(contents)
}

fn destination(path: &Path) -> Destination {
    Destination::new(path, guest_writable_folders())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_choice_is_refused_for_its_letter_case() {
        let top = Cli::command();
        let flags = top.get_subcommands().chain([&top]).flat_map(clap::Command::get_arguments);
        let with_values = flags.filter(|flag| flag.get_action().takes_values());
        let choices = with_values.filter(|flag| !flag.get_possible_values().is_empty());
        let strict: Vec<_> =
            choices.filter(|flag| !flag.is_ignore_case_set()).map(|flag| flag.get_id()).collect();
        assert!(strict.is_empty(), "{strict:?}");
    }
}
