//! Config files. Each key is the name of a flag, and is turned into that flag, so the two can
//! never disagree about what exists or what is valid.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, Command};
use log::warn;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Mistake;

const SYSTEM_FILE: &str = "/etc/virtgpud/config.toml";
const NAME_PLACEHOLDER: &str = "{name}";
/// These say which file to read and which VM this is, or are not settings at all.
const FLAG_ONLY: [&str; 6] = ["config", "name", "fd", "print-capabilities", "help", "version"];

/// The arguments that each key stands for.
pub type Settings = BTreeMap<String, Vec<OsString>>;

/// Reads `file`, or else the system's and then the user's. Later files win, and in each file the
/// table `[vm.NAME]` wins over the keys at the top.
pub fn load(flags: &Command, file: Option<&Path>, name: Option<&str>) -> Result<Settings> {
    let user_file =
        virtgpud_base::paths::config_home().map(|home| home.join("virtgpud/config.toml"));
    let paths = file.map_or_else(
        || [Some(SYSTEM_FILE.into()), user_file].into_iter().flatten().collect(),
        |file| vec![file.to_owned()],
    );
    let mut settings = Settings::new();
    for path in &paths {
        let text = match virtgpud_base::files::read_text(path) {
            Ok(text) => text,
            // libvirt runs us as a user who may not look into the home folder that it names.
            Err(error)
                if file.is_none() && (error.kind() == ErrorKind::NotFound || !path.exists()) =>
            {
                continue;
            }
            Err(error) => bail!(Mistake(format!("cannot read {}: {error}", path.display()))),
        };
        settings.extend(File { path, text: &text, flags, name }.parse()?);
    }
    Ok(settings)
}

struct File<'a> {
    path: &'a Path,
    text: &'a str,
    flags: &'a Command,
    name: Option<&'a str>,
}

impl File<'_> {
    fn parse(&self) -> Result<Settings> {
        let mut top = DeTable::parse(self.text)
            .map_err(|error| self.fault(error.span().unwrap_or_default().start, error.message()))?
            .into_inner();
        let vms = top.remove("vm");
        let mut settings = self.table(&top, self.name)?;
        for (name, vm) in vms
            .iter()
            .map(|vms| self.as_table(vms))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
        {
            // The tables of other VMs are checked too, so that a mistake shows at once.
            let own = self.table(self.as_table(vm)?, Some(name.get_ref()))?;
            if Some(name.get_ref().as_ref()) == self.name {
                settings.extend(own);
            }
        }
        Ok(settings)
    }

    fn as_table<'v, 'i>(&self, value: &'v Spanned<DeValue<'i>>) -> Result<&'v DeTable<'i>> {
        value
            .get_ref()
            .as_table()
            .ok_or_else(|| self.fault(value.span().start, "expected a table, such as [vm.NAME]"))
    }

    fn table(&self, table: &DeTable, name: Option<&str>) -> Result<Settings> {
        let mut settings = Settings::new();
        for (key, value) in table {
            let (at, key) = (key.span().start, key.get_ref());
            let flag = self.flag(key).map_err(|complaint| self.fault(at, &complaint))?;
            let arguments = self.arguments(flag, key, value.get_ref(), name);
            settings.insert(
                flag.get_id().to_string(),
                arguments.map_err(|complaint| self.fault(at, &format!("`{key}`: {complaint}")))?,
            );
        }
        Ok(settings)
    }

    fn flag(&self, key: &str) -> Result<&Arg, String> {
        if FLAG_ONLY.contains(&key) {
            return Err(format!("`{key}` works only as the flag --{key}"));
        }
        self.flags.get_arguments().find(|flag| flag.get_long() == Some(key)).ok_or_else(|| {
            let tidied = key.to_lowercase().replace('_', "-");
            let error =
                self.flags.clone().try_get_matches_from(["virtgpud", &format!("--{tidied}")]).err();
            let similar = match error
                .as_ref()
                .and_then(|error| error.get(clap::error::ContextKind::SuggestedArg))
            {
                Some(flag) => Some(flag.to_string().trim_start_matches('-').to_owned()),
                None => self
                    .flags
                    .get_arguments()
                    .any(|flag| flag.get_long() == Some(&tidied))
                    .then_some(tidied),
            };
            let hint = similar
                .map_or("the keys are the flags of `virtgpud --help`".into(), |similar| {
                    format!("did you mean `{similar}`?")
                });
            format!("unknown key `{key}`; {hint}")
        })
    }

    fn arguments(
        &self,
        flag: &Arg,
        key: &str,
        value: &DeValue,
        name: Option<&str>,
    ) -> Result<Vec<OsString>, String> {
        let values = match (flag.get_action(), value) {
            (ArgAction::SetTrue, DeValue::Boolean(true)) => {
                return Ok(vec![format!("--{key}").into()]);
            }
            (ArgAction::SetTrue, DeValue::Boolean(false)) => return Ok(Vec::new()),
            (ArgAction::SetTrue, _) => return Err("expected true or false, without quotes".into()),
            (ArgAction::Append, DeValue::Array(items)) => {
                items.iter().map(Spanned::get_ref).collect()
            }
            (_, value) => vec![value],
        };
        let argument = |value: &DeValue| {
            let text = match value {
                DeValue::String(text) => text.to_string(),
                DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                    .map_err(|error| error.to_string())?
                    .to_string(),
                other => {
                    return Err(format!(
                        "expected text or a whole number, and found {}",
                        other.type_str()
                    ));
                }
            };
            let text = if key == "type-delay" { with_seconds(text) } else { text };
            let mut argument = OsString::from(format!("--{key}="));
            argument.push(self.expand(flag, &text, name)?);
            match self
                .flags
                .clone()
                .try_get_matches_from(["virtgpud".as_ref(), argument.as_os_str()])
            {
                Ok(_) => Ok(argument),
                Err(error) => Err(format!("`{text}` is not valid: {}", reason(flag, &error))),
            }
        };
        values.into_iter().map(argument).collect()
    }

    /// Fills in the VM's name, and makes a path relative to this file.
    fn expand(&self, flag: &Arg, text: &str, name: Option<&str>) -> Result<OsString, String> {
        let text = match name {
            Some(name) => text.replace(NAME_PLACEHOLDER, name),
            None if text.contains(NAME_PLACEHOLDER) => {
                return Err("this VM has no name to put for {name}; pass --name".into());
            }
            None => text.to_owned(),
        };
        let is_path = flag
            .get_value_names()
            .is_some_and(|names| matches!(names[0].as_str(), "PATH" | "FILE"));
        let (mut expanded, path) = match text.strip_prefix("unix:") {
            Some(path) => (OsString::from("unix:"), path),
            None if is_path && !text.is_empty() => (OsString::new(), text.as_str()),
            None => return Ok(text.into()),
        };
        expanded.push(path_in(self.path, path.as_ref()));
        Ok(expanded)
    }

    fn fault(&self, offset: usize, complaint: &str) -> anyhow::Error {
        fault(self.path, self.text, offset, complaint)
    }
}

/// The flag `--type-delay` refuses a bare number. In a config file that is seconds, and must go on
/// opening.
fn with_seconds(delay: String) -> String {
    let Ok(seconds) = delay.trim().parse::<f64>() else { return delay };
    if seconds >= 1.0 {
        warn!("type-delay is {seconds} seconds for each character; did you mean {seconds}ms?");
    }
    format!("{seconds}s")
}

/// What a path means that is written in the file `config`.
pub fn path_in(config: &Path, written: &Path) -> PathBuf {
    let at_home = written
        .strip_prefix("~")
        .ok()
        .zip(std::env::home_dir())
        .map(|(rest, home)| home.join(rest));
    at_home.unwrap_or_else(|| config.parent().map_or(written.into(), |folder| folder.join(written)))
}

/// A mistake at `offset` in `text`, which the file `path` holds.
pub fn fault(path: &Path, text: &str, offset: usize, complaint: &str) -> anyhow::Error {
    let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    // Word processors and web pages put these in, and they look like the right ones.
    let has_lookalike = text
        .lines()
        .nth(line - 1)
        .is_some_and(|text| text.contains(['\u{a0}', '“', '”', '‘', '’']));
    let hint = if has_lookalike {
        " (the line has a no-break space or a curly quote; retype it)"
    } else {
        ""
    };
    Mistake(format!("{}, line {line}: {complaint}{hint}", path.display())).into()
}

fn reason(flag: &Arg, error: &clap::Error) -> String {
    let choices: Vec<_> =
        flag.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
    match std::error::Error::source(error) {
        Some(cause) => cause.to_string(),
        None if choices.is_empty() => error.kind().to_string(),
        None => format!("expected one of {}", choices.join(", ")),
    }
}
