//! The help of `virtgpud` itself. clap would put all commands in one list, so this lays them out.

use std::fmt::Write;

use clap::Command;
use clap::builder::styling::Style;

/// Every command that users see, under its heading. `docs/commands.md` has the same order.
pub const GROUPS: [(&str, &[&str]); 7] = [
    (
        "Run a VM",
        &[
            "qemu", "serve", "list", "status", "power", "save", "migrate", "resume", "rebind",
            "gateway",
        ],
    ),
    (
        "Test in a throw-away guest",
        &["run", "start", "exec", "shell", "log", "reset", "stop", "image"],
    ),
    ("Look at the screen", &["screenshot", "record", "find", "wait"]),
    (
        "Use the keyboard and the pointer",
        &["type", "key", "hold", "release", "click", "move", "drag", "scroll"],
    ),
    ("Work with the desktop", &["resize", "plug", "unplug", "clipboard", "send"]),
    ("Check this host", &["doctor", "gpus", "selftest"]),
    ("Learn more", &["man", "completions"]),
];

const EXAMPLES: [(&str, &str); 3] = [
    (
        "Work in your own VM from a browser",
        "virtgpud qemu --desktop --web 127.0.0.1:8080 -- -accel kvm -m 4G disk.qcow2",
    ),
    ("Run a program in a throw-away guest", "virtgpud run --screenshot cube.png -- kmscube -c 60"),
    ("Save the screen of the VM that is running", "virtgpud screenshot screen.png"),
];

/// Gives the program its help: what it is, the examples, and the commands under their headings.
pub fn lay_out(program: Command) -> Command {
    let heading = Style::new().bold().underline();
    let mut text =
        format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{heading}Examples:{heading:#}\n");
    for (purpose, command_line) in EXAMPLES {
        let _ = writeln!(text, "  # {purpose}\n  {command_line}");
    }
    for (title, names) in GROUPS {
        let _ = writeln!(text, "\n{heading}{title}:{heading:#}");
        for command in names.iter().filter_map(|name| program.find_subcommand(name)) {
            let about = command.get_about().cloned().unwrap_or_default();
            let _ = writeln!(text, "  {:12} {about}", command.get_name());
        }
    }
    text += "\n`virtgpud COMMAND --help` shows a command's options and examples.\n";
    program.help_template(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::program;

    #[test]
    fn every_command_is_under_one_heading() {
        let program = program();
        let visible = program.get_subcommands().filter(|command| !command.is_hide_set());
        let mut commands: Vec<_> = visible.map(Command::get_name).collect();
        let mut grouped = GROUPS.map(|(_, names)| names).concat();
        commands.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, commands, "add the command to GROUPS in src/cli/help.rs");
    }

    #[test]
    fn the_help_fits_on_two_screens_of_80_columns() {
        let help = program().render_long_help().to_string();
        assert!(help.lines().count() <= 70, "{help}");
        let too_long: Vec<_> = help.lines().filter(|line| line.len() > 80).collect();
        assert_eq!(too_long, [""; 0]);
    }

    #[test]
    fn the_examples_parse() {
        for (_, command_line) in EXAMPLES {
            program().try_get_matches_from(command_line.split(' ')).unwrap();
        }
    }
}
