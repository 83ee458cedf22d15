//! From a command's flags to the checked config of its backend.

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgMatches;
use virtgpud_config::file::Mistake;
use virtgpud_config::{Config, VmOptions};

/// Adds the file of `--config`, or else `default_files`, and checks the result. `config` must have
/// been parsed from `matches`.
pub fn complete(
    mut config: Config,
    matches: &ArgMatches,
    default_files: Vec<PathBuf>,
) -> Result<Config> {
    let files = config.vm.general.config.clone().map_or(default_files, |file| vec![file]);
    config.add_files(&files, matches)?;
    config.check()?;
    let layout = &config.vm.input.keyboard_layout;
    virtgpud_console::check_layout(layout)
        .map_err(|cause| Mistake(format!("keyboard-layout {layout} is not valid: {cause}")))?;
    Ok(config)
}

/// The config of the backend that `run`, `start` or `qemu` starts. These read no default file, since
/// those describe long-lived VMs, whose ports and sockets are taken.
pub fn of_launcher(options: &VmOptions, matches: &ArgMatches) -> Result<Config> {
    complete(options.clone().into(), matches, Vec::new())
}
