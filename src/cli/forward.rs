//! Passing the backend's flags on, from a subcommand to the backend that it starts.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command};

use super::serve::DeviceFlags;

/// The [`DeviceFlags`] that were given in `matches`, apart from `--control`.
pub fn device_flags(matches: &ArgMatches) -> Vec<OsString> {
    let mut flags = Vec::new();
    for flag in DeviceFlags::augment_args(Command::new("")).get_arguments() {
        let (id, long) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
        if matches.value_source(id) != Some(ValueSource::CommandLine) || id == "control" {
            continue;
        }
        for value in matches.get_raw(id).into_iter().flatten() {
            let mut word = OsString::from(format!("--{long}"));
            if flag.get_action().takes_values() {
                word.extend(["=".as_ref(), value]);
            }
            flags.push(word);
        }
    }
    // The default files describe long-lived VMs, whose ports and sockets are taken.
    if !matches.contains_id("config") {
        flags.push("--config=/dev/null".into());
    }
    flags
}
