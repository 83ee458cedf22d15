//! Keeps `docs/commands.md` the same as `--help`. With `UPDATE_DOCS=1`, its test rewrites that page.

use std::collections::HashSet;

use clap::{Arg, Command, CommandFactory};

use super::Cli;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
/// What stands above this line is written by hand.
const MARK: &str = "<!-- The rest is generated from --help; see CONTRIBUTING.md. -->\n";

/// Markdown would take these for a table's edge and a tag.
fn escape(text: impl ToString) -> String {
    text.to_string().replace('|', "\\|").replace('<', "&lt;").replace('\n', " ")
}

fn name(option: &Arg) -> String {
    let values = option.get_value_names().filter(|_| option.get_action().takes_values());
    let words = option.get_long().map(|long| format!("--{long}")).into_iter();
    words.chain(values.into_iter().flatten().map(ToString::to_string)).collect::<Vec<_>>().join(" ")
}

fn meaning(option: &Arg) -> String {
    let mut sentences = Vec::from_iter(option.get_help().map(escape));
    if option.get_action().takes_values() {
        let choices = option.get_possible_values();
        let (explained, bare): (Vec<_>, Vec<_>) =
            choices.iter().partition(|it| it.get_help().is_some());
        sentences.extend(
            explained
                .iter()
                .flat_map(|it| Some(format!("`{}`: {}", it.get_name(), escape(it.get_help()?)))),
        );
        let bare: Vec<_> = bare.iter().map(|choice| format!("`{}`", choice.get_name())).collect();
        sentences.extend((!bare.is_empty()).then(|| bare.join(", ")));
        let default = option.get_default_values().first();
        sentences.extend(default.map(|value| format!("Default: `{}`", value.display())));
    }
    sentences.extend(option.get_env().map(|variable| format!("Or set `{}`", variable.display())));
    sentences.join(". ") + "."
}

/// An option that an earlier command has too is only named.
fn describe(command: &Command, seen: &mut HashSet<String>, page: &mut String) {
    let title = command.get_bin_name().unwrap_or(command.get_name());
    *page += &format!("\n## {title}\n\n{}.\n", command.get_about().map(escape).unwrap_or_default());
    let (mut heading, mut shared) = (None, Vec::new());
    let is_listed =
        |it: &&Arg| !it.is_hide_set() && !matches!(it.get_id().as_str(), "help" | "version");
    let mut options: Vec<_> = command.get_arguments().filter(is_listed).collect();
    options.sort_by_key(|option| option.get_help_heading());
    for option in options {
        let row = format!("| `{}` | {} |\n", escape(name(option)), meaning(option));
        if let (false, Some(long)) = (seen.insert(row.clone()), option.get_long()) {
            shared.push(format!("`--{long}`"));
            continue;
        }
        let group = option.get_help_heading().unwrap_or("Option");
        if heading.replace(group) != Some(group) {
            *page += &format!("\n| {group} | Meaning |\n|---|---|\n");
        }
        *page += &row;
    }
    if !shared.is_empty() {
        *page += &format!("\nAs described above: {}.\n", shared.join(", "));
    }
    let subcommands =
        command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
    subcommands.for_each(|subcommand| describe(subcommand, seen, page));
}

#[test]
fn the_reference_has_every_option() {
    let (old, mut command) = (std::fs::read_to_string(PAGE).unwrap(), Cli::command());
    let mut page = old.split_once(MARK).unwrap().0.to_owned() + MARK;
    command.build();
    describe(&command, &mut HashSet::new(), &mut page);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(PAGE).unwrap() == page,
        "run `UPDATE_DOCS=1 cargo test --bins reference`"
    );
}
