//! `virtgpud gateway`

mod shares;
mod users;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use log::warn;
use virtgpud_gateway::config::{Config, Flags};
use virtgpud_gateway::folder;
use virtgpud_gateway::records::Records;
use virtgpud_gateway::url::{UrlFile, public_url};
use virtgpud_ipc::gateway::Settings;
use virtgpud_net::Address;
use virtgpud_supervisor::{GatewayPlan, GatewaySettings, run_gateway};

const EXAMPLES: &str = "\
With no command, it serves. SIGHUP has it read its files again. Users and links change at once.

Examples:
  virtgpud gateway user add alice --may-control '*'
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
    /// Whether the command fails if the config file does not load. A mistake there must not keep
    /// anyone from taking access away.
    fn needs_config(&self) -> bool {
        matches!(self, Self::User(users::Users::Add(_)) | Self::Share(shares::Shares::Add { .. }))
    }
}

impl Gateway {
    pub async fn run(self) -> Result<()> {
        let config = match (self.load_config(), &self.command) {
            (Err(cause), Some(command)) if !command.needs_config() => {
                warn!("going on without the config file's rules: {cause:#}");
                Config::salvage(self.config.as_deref(), &self.flags)
            }
            (config, _) => config?,
        };
        let state = match self.state.clone().or_else(|| config.state_folder()) {
            Some(named) => named,
            None => folder::default_path()?,
        };
        folder::make(&state)?;
        let records = Records::open(&state)?;
        match self.command {
            Some(Command::User(command)) => command.run(&records, config.rules()),
            Some(Command::Share(command)) => command.run(&records, &config, &state).await,
            None => {
                if records.store.current().users.is_empty() && !config.has_external_logins() {
                    warn!(
                        "nobody can log in yet; run `virtgpud gateway user add NAME --may-control '*'`"
                    );
                }
                self.serve(&config, &state).await
            }
        }
    }

    fn load_config(&self) -> Result<Config> {
        Ok(Config::load(self.config.as_deref(), &self.flags)?)
    }

    /// Hands the gateway's config to its supervisor, and returns at a signal.
    async fn serve(&self, first_config: &Config, state: &Path) -> Result<()> {
        let plan = GatewayPlan {
            listen: first_config.listen(),
            socket_mode: first_config.socket_mode(),
            state: state.into(),
            sandbox: first_config.sandbox(),
        };
        let load = || {
            let config = self.load_config()?;
            // What is safe to serve depends on the address.
            ensure!(config.listen() == first_config.listen(), "a new `listen` needs a restart");
            Ok(GatewaySettings {
                settings: config.settings(state)?,
                certificate: config.certificate_files()?,
            })
        };
        let url_file = UrlFile { folder: state.into() };
        let publish = |settings: &Settings, address: &Address| {
            let has_tls = settings.identity.is_some();
            url_file.write(&public_url(settings.site.as_ref(), address, has_tls));
        };
        run_gateway(plan, load, publish).await
    }
}
