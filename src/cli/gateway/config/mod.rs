//! The gateway's flags and config file, and the settings that they come to.

mod file;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use self::file::{File, Parsed};
use super::certificate;
use crate::cli::Usage;
use crate::cli::config::{fault, path_in};
use crate::files::{read_line, read_text};
use crate::ipc::gateway::{Kubernetes, Machine, OpenId, Proxy, Settings, VncServer};
use crate::net::tls::{Identity, Trust};
use crate::net::{Address, Origin, SocketMode};
use crate::sandbox;
use crate::secret::{read_password, read_token};

const SYSTEM_FILE: &str = "/etc/virtgpud/gateway.toml";
const PORT: u16 = 8443;
const VNC_PORT: u16 = 5900;
const LOGIN_TIME: Duration = Duration::from_secs(12 * 3600);
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const POD_SELECTOR: &str = "app.kubernetes.io/name=virtgpud,app.kubernetes.io/component=vm";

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
    site: Option<Origin>,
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
    sandbox: Option<sandbox::Mode>,
}

/// A flag wins over the file's key of the same name.
pub struct Config {
    flags: Flags,
    file: File,
    path: PathBuf,
}

impl Config {
    pub fn load(named: Option<&Path>, flags: &Flags) -> Result<Self> {
        let own = crate::paths::config_home().map(|home| home.join("virtgpud/gateway.toml"));
        let usual = || own.into_iter().chain([SYSTEM_FILE.into()]).find(|path| path.exists());
        let Some(path) = named.map(PathBuf::from).or_else(usual) else {
            return Ok(Self { flags: flags.clone(), file: File::default(), path: PathBuf::new() });
        };
        let text = read_text(&path)
            .map_err(|cause| Usage(format!("cannot read {}: {cause}", path.display())))?;
        let file = toml::from_str(&text).map_err(|error| {
            fault(&path, &text, error.span().unwrap_or_default().start, error.message())
        })?;
        Ok(Self { flags: flags.clone(), file, path })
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

    pub fn sandbox(&self) -> sandbox::Mode {
        let written = self.file.sandbox.as_ref().map(|choice| choice.0);
        self.flags.sandbox.or(written).unwrap_or(sandbox::Mode::Enforce)
    }

    fn named_site(&self) -> Option<Origin> {
        self.flags.site.clone().or(self.file.site.as_ref().map(|site| site.0.clone()))
    }

    /// For links.
    pub fn site(&self) -> String {
        let scheme = if self.is_plain() { "http" } else { "https" };
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        self.named_site().map(|site| site.text).unwrap_or(match self.listen() {
            Address::Tcp(address) if address.ip().is_unspecified() => {
                format!("{scheme}://{host}:{}", address.port())
            }
            Address::Tcp(address) => format!("{scheme}://{address}"),
            Address::Unix(_) => format!("{scheme}://{host}"),
        })
    }

    fn is_plain(&self) -> bool {
        self.flags.plain_http || (self.file.plain_http && self.flags.tls_cert.is_none())
    }

    pub fn has_other_logins(&self) -> bool {
        self.file.openid.is_some()
            || self.file.proxy.as_ref().is_some_and(|it| it.user_header.is_some())
    }

    /// Reads the files that the config file names.
    pub fn settings(&self, state: &Path) -> Result<Settings> {
        let (file, sites) = (&self.file, Vec::from_iter(self.named_site()));
        let machine = |(name, machine): (&String, _)| {
            let name = crate::list::parse_name(name).map_err(anyhow::Error::msg);
            name.and_then(|name| Ok((name, self.machine(machine)?)))
        };
        let machines = file
            .machine
            .iter()
            .map(|it| machine(it).with_context(|| format!("[machine.{}] is wrong", it.0)));
        Ok(Settings {
            login_time: file.login_time.as_ref().map_or(LOGIN_TIME, |time| time.0.0),
            metrics_token: self.optional(&file.metrics_token_file, read_token)?,
            rules: file.rule.clone(),
            machines: machines.collect::<Result<_>>()?,
            openid: file.openid.as_ref().map(|it| self.openid(it)).transpose()?,
            proxy: file.proxy.as_ref().map(|it| self.proxy(it)).transpose()?,
            kubernetes: file.kubernetes.as_ref().map(|it| self.kubernetes(it)).transpose()?,
            identity: self.identity(state, &sites)?,
            sites,
        })
    }

    fn identity(&self, state: &Path, sites: &[Origin]) -> Result<Option<Identity>> {
        if self.is_plain() {
            let has_proxy = sites.iter().any(|site| site.text.starts_with("https:"));
            let advice = "other hosts could reach --plain-http, so it needs a proxy with TLS; name that with --site https://HOST";
            ensure!(self.listen().is_local() || has_proxy, Usage(advice.into()));
            return Ok(None);
        }
        let written =
            [&self.file.tls_cert, &self.file.tls_key].map(|it| it.as_ref().map(|it| self.path(it)));
        let given = [&self.flags.tls_cert, &self.flags.tls_key].map(Option::clone);
        match if given[0].is_some() { given } else { written } {
            [Some(chain), Some(key)] => Identity::load(&chain, &key).map(Some),
            [None, None] => certificate::own(state, sites).map(Some),
            _ => bail!(Usage("tls-cert and tls-key go together".into())),
        }
    }

    fn machine(&self, machine: &file::Machine) -> Result<Machine> {
        let file::Machine { url, token_file, vnc, user, password_file, thumbnail, ca_file } =
            machine;
        let trust = self.optional(ca_file, Trust::load)?;
        match (url, vnc) {
            (Some(url), None) => {
                let is_mixed = user.is_some() || password_file.is_some() || thumbnail.is_some();
                ensure!(
                    !is_mixed,
                    "user, password-file and thumbnail go with vnc, and not with url"
                );
                let token = self
                    .optional(token_file, read_token)?
                    .context("it needs a token-file, with the backend's --web-token-file")?;
                Ok(Machine::Backend { url: url.clone(), token, trust: trust.unwrap_or_default() })
            }
            (None, Some(address)) => {
                ensure!(
                    token_file.is_none(),
                    "token-file goes with url; a VNC server takes a password-file"
                );
                ensure!(
                    user.is_none() || (trust.is_some() && password_file.is_some()),
                    "a user needs a password-file and a ca-file"
                );
                let password = self.optional(password_file, read_password)?;
                let (address, has_thumbnail) =
                    (self.vnc_address(address.trim())?, thumbnail.unwrap_or(true));
                Ok(Machine::Vnc(VncServer {
                    address,
                    user: user.clone(),
                    password,
                    trust,
                    has_thumbnail,
                }))
            }
            _ => bail!("it needs either a url, for a backend, or vnc, for a VNC server"),
        }
    }

    /// Takes the forms that viewers take: `HOST`, `HOST:DISPLAY`, `HOST:PORT` and `HOST::PORT`.
    fn vnc_address(&self, text: &str) -> Result<String> {
        const FORMS: &str = "vnc takes HOST, HOST:PORT, [ADDRESS]:PORT or unix:PATH";
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(format!("unix:{}", self.path(path.as_ref()).display()));
        }
        let end =
            text.rfind(']').map_or(text.find(':').unwrap_or(text.len()), |bracket| bracket + 1);
        let (host, rest) = text.split_at(end);
        let port = match (rest.strip_prefix("::"), rest.strip_prefix(':')) {
            (Some(port), _) => port.parse::<u16>().ok(),
            (_, Some(number)) => {
                number.parse().ok().map(|it| if it < 100 { VNC_PORT + it } else { it })
            }
            _ => rest.is_empty().then_some(VNC_PORT),
        };
        Ok(format!("{host}:{}", port.filter(|_| !host.is_empty()).context(FORMS)?))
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
        })
    }

    fn kubernetes(&self, cluster: &file::Kubernetes) -> Result<Kubernetes> {
        let account = cluster.account.as_ref().map_or(SERVICE_ACCOUNT.into(), |it| self.path(it));
        let own_api = || {
            let [host, port] =
                ["HOST", "PORT"].map(|it| std::env::var(format!("KUBERNETES_SERVICE_{it}")).ok());
            Some(format!(
                "https://{}",
                std::net::SocketAddr::new(host?.parse().ok()?, port?.parse().ok()?)
            ))
        };
        let own_namespace =
            || read_line(&account.join("namespace")).context("[kubernetes] needs a namespace");
        Ok(Kubernetes {
            api: cluster
                .api
                .clone()
                .or_else(own_api)
                .context("outside a Pod, [kubernetes] needs an api and an account")?,
            api_trust: Trust::load(&account.join("ca.crt"))?,
            namespace: cluster.namespace.clone().map_or_else(own_namespace, Ok)?,
            selector: cluster.selector.clone().unwrap_or(POD_SELECTOR.into()),
            token: read_token(&self.path(&cluster.token_file))?,
            trust: Trust::load(&self.path(&cluster.ca_file))?,
            account,
        })
    }
}
