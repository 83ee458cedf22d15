//! The command line. Each command has a file here, which parses its options, calls a crate, and prints.

mod clipboard;
mod config;
mod doctor;
mod drain;
mod exec;
mod find;
mod gateway;
mod gpus;
mod guest_flags;
mod help;
mod image;
mod input;
mod list;
mod log;
mod look;
mod manual;
mod plug;
mod pointer;
mod power;
mod qemu;
mod rebind;
mod record;
#[cfg(all(test, target_arch = "x86_64"))]
mod reference;
mod reset;
mod resize;
mod run;
mod save;
mod screenshot;
mod selftest;
mod send;
mod serve;
mod start;
mod status;
mod stop;
mod table;
mod target;
mod tesseract;
mod variables;
mod vm_name;
mod wait;

use std::ffi::OsString;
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

/// A GPU and a screen for virtual machines, also on hosts that have neither
#[derive(Parser)]
#[command(name = "virtgpud", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// The whole command line, with its help.
fn program() -> clap::Command {
    help::lay_out(Cli::command())
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Run(run::Run),
    Start(start::Start),
    Exec(exec::Exec),
    Shell(exec::Shell),
    Log(log::Log),
    Reset(reset::Reset),
    Stop(stop::Stop),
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
    Rebind(rebind::Rebind),
    Save(save::Save),
    Migrate(save::Migrate),
    Resume(save::Resume),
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
    /// Runs the command, which has been parsed from `matches`, and returns the exit status.
    fn run(self, matches: &ArgMatches) -> Result<u8> {
        match self {
            Self::Run(command) => return in_guest(command.run(matches)),
            Self::Start(command) => return in_guest(command.run(matches)),
            Self::Exec(command) => return in_guest(command.run()),
            Self::Shell(command) => return in_guest(command.run()),
            Self::Qemu(command) => return block_on(command.run(matches)),
            Self::Serve(command) => return command.run(matches),
            Self::Log(command) => block_on(command.run()),
            Self::Reset(command) => block_on(command.run()),
            Self::Stop(command) => block_on(command.run()),
            Self::List(command) => block_on(command.run()),
            Self::Gateway(command) => block_on(command.run()),
            Self::Status(command) => block_on(command.run()),
            Self::Screenshot(command) => block_on(command.run()),
            Self::Find(command) => block_on(command.run()),
            Self::Wait(command) => block_on(command.run()),
            Self::Record(command) => block_on(command.run()),
            Self::Key(command) => block_on(command.run()),
            Self::Type(command) => block_on(command.run()),
            Self::Hold(command) => block_on(command.run()),
            Self::Release(command) => block_on(command.run()),
            Self::Click(command) => block_on(command.run()),
            Self::Move(command) => block_on(command.run()),
            Self::Drag(command) => block_on(command.run()),
            Self::Scroll(command) => block_on(command.run()),
            Self::Resize(command) => block_on(command.run()),
            Self::Plug(command) => block_on(command.run()),
            Self::Unplug(command) => block_on(command.run()),
            Self::Clipboard(command) => block_on(command.run()),
            Self::Send(command) => block_on(command.run()),
            Self::Power(command) => block_on(command.run()),
            Self::Rebind(command) => block_on(command.run()),
            Self::Save(command) => block_on(command.run()),
            Self::Migrate(command) => block_on(command.run()),
            Self::Resume(command) => block_on(command.run()),
            Self::Image(command) => block_on(command.run()),
            Self::Doctor(command) => block_on(command.run()),
            Self::Selftest(command) => block_on(command.run()),
            Self::Gpus(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
            Self::Probe(command) => command.run(),
            Self::ConfinedTesseract(command) => command.run(),
        }?;
        Ok(0)
    }
}

/// Runs a command whose exit status is that of a command in a guest. Our own failures then have
/// statuses of their own, but a mistake in the options is still 2.
fn in_guest(command: impl Future<Output = Result<u8>>) -> Result<u8> {
    match block_on(command) {
        Err(error) if error.is::<Mistake>() => Err(error),
        outcome => Ok(EarlyExit::report(outcome)),
    }
}

/// Runs the program, and returns its exit status.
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
            Role::Vulkan => virtgpud_renderer::vulkan_main(),
            Role::Console => virtgpud_console::main(),
            Role::Gateway => virtgpud_gateway::main(),
            Role::Files => virtgpud_files::main(),
            Role::Encoder => unreachable!("the encoder is another program"),
        }
        .map(|()| 0);
    }
    // QEMU's conventions: this option overrides all others, known or not.
    if std::env::args_os().take_while(|arg| arg != "--").any(|arg| arg == "--print-capabilities") {
        return serve::print_capabilities().map(|()| 0);
    }
    // Where we have run ourselves as `THIS_PROGRAM`, the kernel has named the process `exe`.
    rustix::thread::set_name(c"virtgpud")?;
    virtgpud_base::logging::init();
    let matches = program().get_matches_from(with_implied_command(std::env::args_os().collect()));
    let (_, command_matches) = matches.subcommand().context("no command is given")?;
    Cli::from_arg_matches(&matches)?.command.run(command_matches)
}

/// Inserts `serve` where it is implied: before a backend's options, since libvirt knows no command,
/// and where there are no arguments at all.
fn with_implied_command(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let first = arguments.get(1).map(|first| first.to_string_lossy());
    let is_serve = first
        .is_none_or(|first| first.starts_with("--") && first != "--help" && first != "--version");
    if is_serve {
        arguments.insert(1, "serve".into());
    }
    arguments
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

/// A file that the user has named for us to write. No link that a guest may have made is followed.
fn destination(path: &Path) -> Destination {
    Destination::new(path, guest_writable_folders())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_choice_is_refused_for_its_letter_case() {
        let top = program();
        let flags = top.get_subcommands().chain([&top]).flat_map(clap::Command::get_arguments);
        let with_values = flags.filter(|flag| flag.get_action().takes_values());
        let choices = with_values.filter(|flag| !flag.get_possible_values().is_empty());
        let strict: Vec<_> =
            choices.filter(|flag| !flag.is_ignore_case_set()).map(|flag| flag.get_id()).collect();
        assert!(strict.is_empty(), "{strict:?}");
    }
}
