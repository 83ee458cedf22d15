//! `--env`, the variables that commands get in a guest.

use std::ffi::OsString;

#[derive(clap::Args)]
pub struct Variables {
    /// Set a variable in the guest; NAME alone passes ours on
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, Option<OsString>)>,
}

impl Variables {
    /// The variables that have a value, each as `NAME=VALUE`.
    pub fn assignments(&self) -> impl Iterator<Item = OsString> {
        self.env.iter().filter_map(|(name, value)| {
            let mut assignment = OsString::from(format!("{name}="));
            assignment.push(value.as_ref()?);
            Some(assignment)
        })
    }
}

/// Parses `NAME=VALUE`, or a `NAME` whose value is taken from our own environment.
fn variable(text: &str) -> Result<(String, Option<OsString>), String> {
    let (name, value) = match text.split_once('=') {
        Some((name, value)) => (name, Some(value.into())),
        None => (text, None),
    };
    if name.is_empty()
        || name.starts_with(|c: char| c.is_ascii_digit())
        || name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_')
    {
        return Err("a name has letters, digits and underscores, and starts with no digit".into());
    }
    Ok((name.to_owned(), value.or_else(|| std::env::var_os(name))))
}
