//! `virtgpud gateway`

mod certificate;
mod config;
mod shares;
mod users;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use log::warn;
use rustix::fs::{Access, access};
use virtgpud_gateway::audit::Entry;
use virtgpud_gateway::records::Records;
use virtgpud_gateway::store::make_folder;
use virtgpud_gateway::url::{self, UrlFile};
use virtgpud_ipc::gateway::Settings;
use virtgpud_net::Address;
use virtgpud_supervisor::{GatewayPlan, run_gateway};

use self::config::{Config, Flags};

/// Root's, and that of the package's service.
const HOST_STATE: &str = "/var/lib/virtgpud-gateway";

const EXAMPLES: &str = "\
With no command, it serves. SIGHUP has it read its files again. Users and links change at once.

Examples:
  virtgpud gateway user add alice --control '*'
  virtgpud gateway --listen 0.0.0.0:8443
  virtgpud gateway share add build-1 --for 2h";

/// Serve many machines' consoles on one HTTPS port, behind a login
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Gateway {
    #[command(subcommand)]
    command: Option<Command>,
    /// Read this TOML file [default: ~/.config/virtgpud/gateway.toml, or else /etc/virtgpud/gateway.toml]
    #[arg(long, global = true, env = "VIRTGPUD_GATEWAY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Keep users, links and the audit log here [default: /var/lib/virtgpud-gateway for root, else ~/.local/state/virtgpud/gateway]
    #[arg(long, global = true, value_name = "FOLDER")]
    state: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Manage the users who log in with a password
    #[command(subcommand)]
    User(users::Users),
    /// Manage the links that open one machine without a login
    #[command(subcommand)]
    Share(shares::Shares),
}

impl Command {
    /// A mistake in the config file must not keep anyone from taking access away.
    fn needs_config(&self) -> bool {
        matches!(self, Self::User(users::Users::Add(_)) | Self::Share(shares::Shares::Add { .. }))
    }
}

impl Gateway {
    pub async fn run(self) -> Result<()> {
        let load = || Config::load(self.config.as_deref(), &self.flags);
        let config = match (load(), &self.command) {
            (Err(cause), Some(command)) if !command.needs_config() => {
                warn!("going on without the config file's rules: {cause:#}");
                Config::salvage(self.config.as_deref(), &self.flags)
            }
            (config, _) => config?,
        };
        let state = self.state.clone().or_else(|| config.state()).map_or_else(usual_state, Ok)?;
        make_folder(&state)?;
        let records = Records::open(&state)?;
        match self.command {
            Some(Command::User(command)) => command.run(&records, config.rules()),
            Some(Command::Share(command)) => command.run(&records, &config, &state).await,
            None => {
                if records.store.current().users.is_empty() && !config.has_other_logins() {
                    warn!(
                        "nobody can log in yet; run `virtgpud gateway user add NAME --control '*'`"
                    );
                }
                let plan = GatewayPlan {
                    listen: config.listen(),
                    socket_mode: config.socket_mode(),
                    state: state.clone(),
                    sandbox: config.sandbox(),
                };
                let reload = || {
                    let new = load()?;
                    // What is safe to serve depends on it.
                    ensure!(new.listen() == config.listen(), "a new `listen` needs a restart");
                    new.settings(&state)
                };
                let url_file = UrlFile { folder: state.clone() };
                let publish = |settings: &Settings, address: &Address| {
                    let has_tls = settings.identity.is_some();
                    url_file.write(&url::of(settings.site.as_ref(), address, has_tls));
                };
                run_gateway(plan, reload, publish).await
            }
        }
    }
}

fn usual_state() -> Result<PathBuf> {
    if rustix::process::geteuid().is_root() || access(HOST_STATE, Access::WRITE_OK).is_ok() {
        return Ok(Path::new(HOST_STATE).into());
    }
    Ok(virtgpud_base::paths::state_home()
        .context("there is no home folder; give --state")?
        .join("virtgpud/gateway"))
}

/// A line for the audit log, in the name of whoever runs this command.
fn entry(event: &'static str) -> Entry {
    let account =
        std::env::var("SUDO_UID").unwrap_or(rustix::process::getuid().as_raw().to_string());
    Entry { who: Some(format!("uid:{account}")), ..Entry::new(event) }
}
