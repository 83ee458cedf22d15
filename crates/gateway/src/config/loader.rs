//! Finding and reading the config file, and merging it with the flags.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use log::warn;
use toml::de::DeTable;
use virtgpud_base::files::read_text;
use virtgpud_base::paths;
use virtgpud_base::secret::read_token;
use virtgpud_config::file::Mistake;
use virtgpud_ipc::gateway::{Machine, Rule, Settings, Sources};
use virtgpud_net::tls::{CertificateFiles, Identity};
use virtgpud_net::{Address, Site, SocketMode};
use virtgpud_sandbox::Mode;

use super::file::{File, Paths};
use super::flags::Flags;
use super::{certificate, logins, sources};
use crate::url;

const SYSTEM_FILE: &str = "/etc/virtgpud/gateway.toml";
const DEFAULT_PORT: u16 = 8443;
const DEFAULT_LOGIN_TIME: Duration = Duration::from_secs(12 * 3600);

/// A gateway's flags and its config file. A flag wins over the file's key of the same name.
pub struct Config {
    flags: Flags,
    file: File,
    paths: Paths,
}

/// The config file that was named, or else the user's or the system's if there is one.
fn find_file(named: Option<&Path>) -> Option<PathBuf> {
    if let Some(path) = named {
        return Some(path.into());
    }
    let users_file = paths::config_home().map(|home| home.join("virtgpud/gateway.toml"));
    users_file.into_iter().chain([SYSTEM_FILE.into()]).find(|path| path.exists())
}

impl Config {
    /// Reads the config file, but none of the files that it names. Without `named`, there need not be one.
    pub fn load(named: Option<&Path>, flags: &Flags) -> Result<Self, Mistake> {
        let Some(path) = find_file(named) else {
            return Ok(Self {
                flags: flags.clone(),
                file: File::default(),
                paths: Paths::default(),
            });
        };
        let text = read_text(&path)
            .map_err(|cause| Mistake(format!("cannot read {}: {cause}", path.display())))?;
        let file = toml::from_str(&text).map_err(|error| {
            Mistake::at(&path, &text, error.span().unwrap_or_default().start, error.message())
        })?;
        Ok(Self { flags: flags.clone(), file, paths: Paths::new(path) })
    }

    /// Stands in for a config file that does not load. Only its key `state` is kept, if that can be
    /// made out.
    pub fn salvage(named: Option<&Path>, flags: &Flags) -> Self {
        let path = find_file(named).unwrap_or_default();
        let text = read_text(&path).unwrap_or_default();
        let (table, _mistakes) = DeTable::parse_recoverable(&text);
        let state = table.get_ref().get("state").and_then(|value| value.get_ref().as_str());
        let file = File { state: state.map(PathBuf::from), ..File::default() };
        Self { flags: flags.clone(), file, paths: Paths::new(path) }
    }

    /// The gateway's folder, if the config file names one.
    pub fn state_folder(&self) -> Option<PathBuf> {
        self.file.state.as_ref().map(|path| self.paths.resolve(path))
    }

    /// The address to listen on.
    pub fn listen(&self) -> Address {
        match (&self.flags.listen, self.file.listen.as_deref()) {
            (Some(address), _) => address.clone(),
            (None, Some(Address::Unix(path))) => Address::Unix(self.paths.resolve(path)),
            (None, Some(address)) => address.clone(),
            (None, None) => Address::Tcp((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()),
        }
    }

    /// Who may connect, if the gateway listens on a Unix socket.
    pub fn socket_mode(&self) -> SocketMode {
        let in_file = self.file.socket_mode.as_ref().map(|choice| choice.0);
        self.flags.socket_mode.or(in_file).unwrap_or(SocketMode::User)
    }

    pub fn sandbox(&self) -> Mode {
        let in_file = self.file.sandbox.as_ref().map(|choice| choice.0);
        self.flags.sandbox.or(in_file).unwrap_or(Mode::Enforce)
    }

    fn site(&self) -> Option<&Site> {
        self.flags.site.as_ref().or(self.file.site.as_deref())
    }

    /// The URL that share links start with. This command's flags come first, then the gateway that is
    /// running in `folder`, and then the config file.
    pub fn link_url(&self, folder: &Path) -> String {
        let has_flags = self.flags.site.is_some() || self.flags.listen.is_some();
        if !has_flags && let Some(url) = url::of_running_gateway(folder) {
            return url;
        }
        url::public_url(self.site(), &self.listen(), !self.is_plain_http())
    }

    pub fn rules(&self) -> &[Rule] {
        &self.file.rule
    }

    fn is_plain_http(&self) -> bool {
        self.flags.plain_http || (self.file.plain_http && self.flags.tls_cert.is_none())
    }

    /// Whether people can log in through a provider or a proxy.
    pub fn has_external_logins(&self) -> bool {
        self.file.openid.is_some()
            || self.file.proxy.as_ref().is_some_and(|proxy| proxy.user_header.is_some())
    }

    /// The config file's machines and its cluster. It reads the files that they name.
    pub fn sources(&self) -> Result<Sources> {
        sources::read(&self.file, &self.paths)
    }

    /// Reads all files that the config names. If the gateway needs a certificate of its own, that is
    /// kept in `folder`.
    pub fn settings(&self, folder: &Path) -> Result<Settings> {
        let Self { file, paths, .. } = self;
        let certificate_files = self.certificate_files()?;
        let login_time = file.login_time.map_or(DEFAULT_LOGIN_TIME, Duration::from);
        let settings = Settings {
            site: self.site().cloned(),
            login_time,
            metrics_token: paths.read(&file.metrics_token_file, read_token)?,
            rules: file.rule.clone(),
            sources: self.sources()?,
            openid: match &file.openid {
                Some(table) => Some(logins::openid(table, paths, login_time)?),
                None => None,
            },
            proxy: match &file.proxy {
                Some(table) => Some(logins::proxy(table, &self.listen(), login_time)?),
                None => None,
            },
            identity: match certificate_files {
                Some(files) => Some(Identity::load(&files.chain, &files.key)?),
                None if self.is_plain_http() => None,
                None => Some(certificate::load_or_make(folder, self.site())?),
            },
        };
        warn_of_likely_mistakes(&settings);
        Ok(settings)
    }

    /// The files of the certificate, if the user has given any. Fails if the gateway would serve
    /// other hosts without TLS.
    pub fn certificate_files(&self) -> Result<Option<CertificateFiles>> {
        if self.is_plain_http() {
            let has_proxy = self.site().is_some_and(Site::is_https);
            if !self.listen().is_local() && !has_proxy {
                let hint = "other hosts could reach --plain-http, so it needs a proxy with TLS; \
                    name that with --site https://HOST";
                bail!(Mistake(hint.into()));
            }
            return Ok(None);
        }
        if let (Some(chain), Some(key)) = (&self.flags.tls_cert, &self.flags.tls_key) {
            return Ok(Some(CertificateFiles { chain: chain.clone(), key: key.clone() }));
        }
        match (&self.file.tls_cert, &self.file.tls_key) {
            (Some(chain), Some(key)) => Ok(Some(CertificateFiles {
                chain: self.paths.resolve(chain),
                key: self.paths.resolve(key),
            })),
            (None, None) => Ok(None),
            _ => bail!(Mistake("tls-cert and tls-key go together".into())),
        }
    }
}

/// Warns of mistakes that cost only one machine or one rule, and so do not keep the gateway from starting.
fn warn_of_likely_mistakes(settings: &Settings) {
    for (name, machine) in &settings.sources.machines {
        if let Machine::Vnc(server) = machine
            && let Err(reason) = server.check_encryption()
        {
            warn!("the machine {name} is not used: {reason}");
        }
    }
    let patterns = settings.rules.iter().flat_map(|rule| rule.watch.iter().chain(&rule.control));
    for pattern in patterns.filter(|pattern| pattern.contains(',')) {
        warn!("a rule's {pattern:?} is one pattern; for several, give each its own quotes");
    }
}
