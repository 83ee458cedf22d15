//! Keeps `docs/commands.md` the same as `--help`. With `UPDATE_DOCS=1`, its test rewrites that page.
//!
//! Options under a heading are shared by several commands. The page has each such group once, at its
//! end, and the commands link to it.

use clap::{Arg, Command};

use super::help::GROUPS;
use super::program;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
/// What stands above this line is written by hand.
const MARK: &str = "<!-- The rest is generated from --help; see CONTRIBUTING.md. -->\n";
const TABLE_HEAD: &str = "\n| Option | Meaning |\n|---|---|\n";

/// Escapes the characters that Markdown would take for a table's edge or a tag.
fn escape(text: impl ToString) -> String {
    text.to_string().replace('|', "\\|").replace('<', "&lt;").replace('\n', " ")
}

/// An option as users write it, such as `--heads N`.
fn synopsis(option: &Arg) -> String {
    let mut words = Vec::from_iter(option.get_long().map(|long| format!("--{long}")));
    if option.get_action().takes_values() {
        let is_optional = option.get_num_args().is_some_and(|count| count.min_values() == 0);
        for name in option.get_value_names().unwrap_or_default() {
            words.push(if is_optional { format!("[{name}]") } else { name.to_string() });
        }
    }
    words.join(" ")
}

/// An option's help, its choices, its default and its variable.
fn meaning(option: &Arg) -> String {
    let help = option.get_help().unwrap_or_else(|| panic!("{} has no help", synopsis(option)));
    let mut sentences = vec![escape(help)];
    if option.get_action().takes_values() {
        let mut unexplained = Vec::new();
        for choice in option.get_possible_values().iter().filter(|choice| !choice.is_hide_set()) {
            match choice.get_help() {
                Some(help) => sentences.push(format!("`{}`: {}", choice.get_name(), escape(help))),
                None => unexplained.push(format!("`{}`", choice.get_name())),
            }
        }
        if !unexplained.is_empty() {
            sentences.push(unexplained.join(", "));
        }
        if let Some(default) = option.get_default_values().first() {
            sentences.push(format!("Default: `{}`", default.display()));
        }
    }
    for alias in option.get_visible_aliases().unwrap_or_default() {
        sentences.push(format!("Also `--{alias}`"));
    }
    if let Some(variable) = option.get_env() {
        sentences.push(format!("Or set `{}`", variable.display()));
    }
    sentences.join(". ") + "."
}

fn row(option: &Arg) -> String {
    format!("| `{}` | {} |\n", escape(synopsis(option)), meaning(option))
}

fn listed_options(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|option| !option.is_hide_set() && option.get_id() != "help")
}

/// The page, as it grows.
#[derive(Default)]
struct Reference {
    commands: String,
    /// Each group of shared options: its heading, and its rows as the first command has them.
    groups: Vec<(String, String)>,
}

impl Reference {
    /// Adds the groups of options that `command` is the first to have.
    fn add_groups_of(&mut self, command: &Command) {
        let known = self.groups.len();
        for option in listed_options(command) {
            let Some(heading) = option.get_help_heading() else { continue };
            match self.groups.iter().position(|(title, _)| title == heading) {
                Some(index) if index >= known => self.groups[index].1 += &row(option),
                Some(_) => {}
                None => self.groups.push((heading.into(), row(option))),
            }
        }
    }

    fn add_command(&mut self, command: &Command) {
        self.add_groups_of(command);
        let title = command.get_bin_name().unwrap();
        self.commands += &format!("\n### {title}\n\n{}.", escape(command.get_about().unwrap()));
        let mut own_rows = String::new();
        let mut links = Vec::new();
        for option in listed_options(command) {
            let is_shared = |(title, rows): &&(String, String)| {
                option.get_help_heading() == Some(title) && rows.contains(&row(option))
            };
            match self.groups.iter().find(is_shared) {
                Some((title, _)) => {
                    let link = format!("[{title}](#{})", title.to_lowercase().replace(' ', "-"));
                    if !links.contains(&link) {
                        links.push(link);
                    }
                }
                None => own_rows += &row(option),
            }
        }
        if !links.is_empty() {
            self.commands += &format!(" Shared options: {}.", links.join(", "));
        }
        self.commands += "\n";
        if !own_rows.is_empty() {
            self.commands += &format!("{TABLE_HEAD}{own_rows}");
        }
        for subcommand in command.get_subcommands().filter(|it| it.get_name() != "help") {
            self.add_command(subcommand);
        }
    }
}

#[test]
fn the_reference_has_every_option() {
    let mut program = program();
    program.build();
    let mut reference = Reference::default();
    // The backend's options are described as the backend has them.
    reference.add_groups_of(program.find_subcommand("serve").unwrap());
    for (title, names) in GROUPS {
        reference.commands += &format!("\n## {title}\n");
        for name in names {
            reference.add_command(program.find_subcommand(name).unwrap());
        }
    }

    let old_page = std::fs::read_to_string(PAGE).unwrap();
    let introduction = old_page.split_once(MARK).unwrap().0;
    let mut page = format!("{introduction}{MARK}{}\n## Shared options\n", reference.commands);
    for (title, rows) in reference.groups {
        page += &format!("\n### {title}\n{TABLE_HEAD}{rows}");
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    } else {
        assert!(old_page == page, "run `UPDATE_DOCS=1 cargo test --bins reference`");
    }
}
