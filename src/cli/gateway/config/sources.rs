//! The config file's machines and its cluster.

use anyhow::{Context, Result, bail, ensure};
use virtgpud_base::files::read_line;
use virtgpud_base::secret::{read_password, read_token};
use virtgpud_ipc::gateway::{Kubernetes, Machine, Sources, ViewerLogin, VncServer};
use virtgpud_net::tls::Trust;

use super::{Config, file};

const VNC_PORT: u16 = 5900;
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const POD_SELECTOR: &str = "app.kubernetes.io/name=virtgpud,app.kubernetes.io/component=vm";

impl Config {
    /// Reads the files that they name.
    pub fn sources(&self) -> Result<Sources> {
        let machines = self.file.machine.iter().map(|(name, machine)| {
            let wrong = || format!("[machine.{name}] is wrong");
            let name = virtgpud_control::list::parse_name(name)
                .map_err(anyhow::Error::msg)
                .with_context(wrong)?;
            Ok((name, self.machine(machine).with_context(wrong)?))
        });
        Ok(Sources {
            machines: machines.collect::<Result<_>>()?,
            kubernetes: self.file.kubernetes.as_ref().map(|it| self.kubernetes(it)).transpose()?,
        })
    }

    fn machine(&self, machine: &file::Machine) -> Result<Machine> {
        let file::Machine {
            url,
            token_file,
            vnc,
            user,
            password_file,
            thumbnail,
            unencrypted,
            ca_file,
        } = machine;
        let trust = self.optional(ca_file, Trust::load)?;
        match (url, vnc) {
            (Some(url), None) => {
                let is_mixed = user.is_some()
                    || password_file.is_some()
                    || thumbnail.or(*unencrypted).is_some();
                ensure!(
                    !is_mixed,
                    "user, password-file, thumbnail and unencrypted go with vnc, and not with url"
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
                Ok(Machine::Vnc(VncServer {
                    address: self.vnc_address(address.trim())?,
                    user: user.clone(),
                    password: self.optional(password_file, read_password)?,
                    trust,
                    has_thumbnail: thumbnail.unwrap_or(false),
                    allows_unencrypted: unencrypted.unwrap_or(false),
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

    fn kubernetes(&self, cluster: &file::Kubernetes) -> Result<Kubernetes> {
        let account = cluster.account.as_ref().map_or(SERVICE_ACCOUNT.into(), |it| self.path(it));
        let token = self.optional(&cluster.token_file, read_token)?;
        let shared_login = match (token, self.optional(&cluster.ca_file, Trust::load)?) {
            (Some(token), Some(trust)) => Some(ViewerLogin { token, trust }),
            (None, None) => None,
            _ => bail!("under [kubernetes], token-file and ca-file go together"),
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
            shared_login,
            account,
        })
    }
}

/// The API server, as Kubernetes names it to a Pod: by an address or by a host name.
fn own_api() -> Option<String> {
    let host = std::env::var("KUBERNETES_SERVICE_HOST").ok()?;
    let port = std::env::var("KUBERNETES_SERVICE_PORT").ok()?;
    let is_ipv6 = host.contains(':');
    Some(if is_ipv6 {
        format!("https://[{host}]:{port}")
    } else {
        format!("https://{host}:{port}")
    })
}
