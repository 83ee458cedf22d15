//! The gateway's flags and config file, and the settings that they come to.

mod file;
mod sources;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use log::warn;
use toml::de::DeTable;
use virtgpud_base::files::read_text;
use virtgpud_base::secret::{read_password, read_token};
use virtgpud_config::file::path_in;
use virtgpud_gateway::url;
use virtgpud_ipc::gateway::{Machine, OpenId, Proxy, Rule, Settings};
use virtgpud_net::tls::{Identity, Trust};
use virtgpud_net::{Address, Site, SocketMode};
use virtgpud_supervisor::GatewaySettings;

use self::file::{File, Parsed, Time};
use super::certificate;
use crate::cli::Mistake;

const SYSTEM_FILE: &str = "/etc/virtgpud/gateway.toml";
const PORT: u16 = 8443;
const LOGIN_TIME: Duration = Duration::from_secs(12 * 3600);

#[derive(Clone, clap::Args)]
pub struct Flags {
    /// Listen on HOST:PORT or unix:PATH [default: 127.0.0.1:8443]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<Address>,
    /// Who may connect to a Unix socket [default: 600]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    socket_mode: Option<SocketMode>,
    /// Where browsers find the gateway, such as https://vms.example.org; needed behind a proxy
    #[arg(long, value_name = "URL")]
    site: Option<Site>,
    /// A PEM certificate chain [default: one that the gateway makes]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve without TLS, to a proxy that has it
    #[arg(long, conflicts_with = "tls_cert")]
    plain_http: bool,
    /// Confine the process with Landlock and seccomp [default: enforce]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    sandbox: Option<virtgpud_sandbox::Mode>,
}

/// A flag wins over the file's key of the same name.
pub struct Config {
    flags: Flags,
    file: File,
    path: PathBuf,
}

fn find(named: Option<&Path>) -> Option<PathBuf> {
    let own = virtgpud_base::paths::config_home().map(|home| home.join("virtgpud/gateway.toml"));
    let usual = || own.into_iter().chain([SYSTEM_FILE.into()]).find(|path| path.exists());
    named.map(PathBuf::from).or_else(usual)
}

impl Config {
    pub fn load(named: Option<&Path>, flags: &Flags) -> Result<Self> {
        let Some(path) = find(named) else {
            return Ok(Self { flags: flags.clone(), file: File::default(), path: PathBuf::new() });
        };
        let text = read_text(&path)
            .map_err(|cause| Mistake(format!("cannot read {}: {cause}", path.display())))?;
        let file = toml::from_str(&text).map_err(|error| {
            Mistake::at(&path, &text, error.span().unwrap_or_default().start, error.message())
        })?;
        Ok(Self { flags: flags.clone(), file, path })
    }

    /// For a file that does not load. Only its key `state` is kept, if that can be made out.
    pub fn salvage(named: Option<&Path>, flags: &Flags) -> Self {
        let path = find(named).unwrap_or_default();
        let text = read_text(&path).unwrap_or_default();
        let (table, _mistakes) = DeTable::parse_recoverable(&text);
        let state = table.get_ref().get("state").and_then(|value| value.get_ref().as_str());
        let file = File { state: state.map(PathBuf::from), ..File::default() };
        Self { flags: flags.clone(), file, path }
    }

    fn path(&self, written: &Path) -> PathBuf {
        path_in(&self.path, written)
    }

    fn optional<T>(
        &self,
        written: &Option<PathBuf>,
        read: impl Fn(&Path) -> Result<T>,
    ) -> Result<Option<T>> {
        written.as_ref().map(|path| read(&self.path(path))).transpose()
    }

    pub fn state(&self) -> Option<PathBuf> {
        self.file.state.as_ref().map(|path| self.path(path))
    }

    pub fn listen(&self) -> Address {
        let written = self.file.listen.as_ref().map(|Parsed(address)| match address {
            Address::Unix(path) => Address::Unix(self.path(path)),
            address => address.clone(),
        });
        self.flags
            .listen
            .clone()
            .or(written)
            .unwrap_or(Address::Tcp((Ipv4Addr::LOCALHOST, PORT).into()))
    }

    pub fn socket_mode(&self) -> SocketMode {
        let written = self.file.socket_mode.as_ref().map(|choice| choice.0);
        self.flags.socket_mode.or(written).unwrap_or(SocketMode::User)
    }

    pub fn sandbox(&self) -> virtgpud_sandbox::Mode {
        let written = self.file.sandbox.as_ref().map(|choice| choice.0);
        self.flags.sandbox.or(written).unwrap_or(virtgpud_sandbox::Mode::Enforce)
    }

    fn site(&self) -> Option<Site> {
        self.flags.site.clone().or(self.file.site.as_ref().map(|site| site.0.clone()))
    }

    /// What a link starts with. Flags of this command come first, and then the gateway that is running.
    pub fn url(&self, state: &Path) -> String {
        let has_flags = self.flags.site.is_some() || self.flags.listen.is_some();
        let running = url::read(state).filter(|_| !has_flags);
        running.unwrap_or_else(|| url::of(self.site().as_ref(), &self.listen(), !self.is_plain()))
    }

    pub fn rules(&self) -> &[Rule] {
        &self.file.rule
    }

    fn login_time(&self) -> Duration {
        self.file.login_time.as_ref().map_or(LOGIN_TIME, |Parsed(Time(time))| *time)
    }

    fn link_time(&self, written: &Option<Parsed<Time>>) -> Duration {
        written.as_ref().map_or(self.login_time(), |Parsed(Time(time))| *time)
    }

    fn is_plain(&self) -> bool {
        self.flags.plain_http || (self.file.plain_http && self.flags.tls_cert.is_none())
    }

    pub fn has_other_logins(&self) -> bool {
        self.file.openid.is_some()
            || self.file.proxy.as_ref().is_some_and(|it| it.user_header.is_some())
    }

    /// Reads the files that the config file names.
    pub fn settings(&self, state: &Path) -> Result<GatewaySettings> {
        let file = &self.file;
        let certificate = self.certificate()?;
        let settings = Settings {
            site: self.site(),
            login_time: self.login_time(),
            metrics_token: self.optional(&file.metrics_token_file, read_token)?,
            rules: file.rule.clone(),
            sources: self.sources()?,
            openid: file.openid.as_ref().map(|it| self.openid(it)).transpose()?,
            proxy: file.proxy.as_ref().map(|it| self.proxy(it)).transpose()?,
            identity: match &certificate {
                Some([chain, key]) => Some(Identity::load(chain, key)?),
                None if self.is_plain() => None,
                None => Some(certificate::own(state, self.site().as_ref())?),
            },
        };
        warn_of_likely_mistakes(&settings);
        Ok(GatewaySettings { settings, certificate })
    }

    /// The files of the certificate chain and of its key, if the user has given any.
    fn certificate(&self) -> Result<Option<[PathBuf; 2]>> {
        if self.is_plain() {
            let has_proxy = self.site().is_some_and(|site| site.is_https());
            let advice = "other hosts could reach --plain-http, so it needs a proxy with TLS; name that with --site https://HOST";
            ensure!(self.listen().is_local() || has_proxy, Mistake(advice.into()));
            return Ok(None);
        }
        let written =
            [&self.file.tls_cert, &self.file.tls_key].map(|it| it.as_ref().map(|it| self.path(it)));
        let given = [&self.flags.tls_cert, &self.flags.tls_key].map(Option::clone);
        match if given[0].is_some() { given } else { written } {
            [Some(chain), Some(key)] => Ok(Some([chain, key])),
            [None, None] => Ok(None),
            _ => bail!(Mistake("tls-cert and tls-key go together".into())),
        }
    }

    fn openid(&self, openid: &file::OpenId) -> Result<OpenId> {
        let or = |text: &Option<String>, usual: &str| text.clone().unwrap_or(usual.into());
        Ok(OpenId {
            label: or(&openid.label, "OpenID"),
            issuer: openid.issuer.trim().into(),
            client_id: openid.client_id.clone(),
            client_secret: self
                .optional(&openid.client_secret_file, read_password)?
                .map(|it| it.trim().into()),
            scopes: openid.scopes.clone().unwrap_or(vec!["email".into(), "profile".into()]),
            user_claim: or(&openid.user_claim, "email"),
            groups_claim: or(&openid.groups_claim, "groups"),
            link_time: self.link_time(&openid.link_time),
            trust: self.optional(&openid.ca_file, Trust::load)?.unwrap_or_default(),
        })
    }

    fn proxy(&self, proxy: &file::Proxy) -> Result<Proxy> {
        let is_unix = matches!(self.listen(), Address::Unix(_));
        ensure!(
            is_unix || !proxy.from.is_empty(),
            "[proxy] needs `from`, with the proxy's addresses"
        );
        let [user_header, groups_header] = [&proxy.user_header, &proxy.groups_header]
            .map(|it| it.as_ref().map(|it| it.0.to_string()));
        Ok(Proxy {
            networks: proxy.from.iter().map(|it| it.0.0).collect(),
            user_header,
            groups_header,
            link_time: self.link_time(&proxy.link_time),
        })
    }
}

/// Each of these costs one machine or one rule, and so does not keep the gateway from starting.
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
