//! The certificate, the password and the token: read at the start, and again at each SIGHUP.

use std::path::{Path, PathBuf};

use anyhow::Result;
use log::{info, warn};
use tokio::signal::unix::{Signal, SignalKind, signal};
use virtgpud_base::secret;
use virtgpud_base::secret::read_token;
use virtgpud_ipc::console;
use virtgpud_net::BoundSocket;
use virtgpud_net::tls::Identity;

/// VNC authentication uses the password as a DES key, which has this many bytes.
const VNC_PASSWORD_BYTES: usize = 8;

/// Where a backend's secrets are read from.
pub struct SecretFiles {
    /// The certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// The VNC password.
    pub password: Option<PathBuf>,
    /// Without a file, VNC gets a password that is new and random.
    pub makes_password: bool,
    /// The web viewer's token. Without a file, the token is new and random.
    pub token: Option<PathBuf>,
}

/// The secrets that hold now, and what is needed to read them again.
pub struct Secrets {
    files: SecretFiles,
    values: console::Secrets,
    /// Where a browser on this host finds the web viewer.
    site: Option<String>,
    hangup: Signal,
}

impl SecretFiles {
    /// Reads the files for the first time, and begins to listen for SIGHUP.
    pub(super) fn read(self) -> Result<Secrets> {
        let hangup = signal(SignalKind::hangup())?;
        let own_password = self.makes_password.then(secret::new_vnc_password).transpose()?;
        let values = self.load(&secret::new_token()?, own_password.as_ref())?;
        Ok(Secrets { files: self, values, site: None, hangup })
    }

    /// `own_token` and `own_password` stand in where there is no file.
    fn load(&self, own_token: &str, own_password: Option<&String>) -> Result<console::Secrets> {
        Ok(console::Secrets {
            identity: self
                .tls
                .as_ref()
                .map(|(chain, key)| Identity::load(chain, key))
                .transpose()?,
            password: match &self.password {
                Some(file) => Some(read_password(file)?),
                None => own_password.cloned(),
            },
            is_password_random: self.password.is_none(),
            token: self.token.as_deref().map_or(Ok(own_token.into()), read_token)?,
            is_token_random: self.token.is_none(),
            web_url: None,
        })
    }
}

impl Secrets {
    /// Records the web viewer's socket, from which its URL is made.
    pub fn serve_at(&mut self, web: Option<&BoundSocket>) {
        self.site = web.map(|socket| socket.site(self.files.tls.is_some()));
    }

    pub fn current(&self) -> console::Secrets {
        let web_url = self.site.as_ref().map(|site| format!("{site}/?token={}", self.values.token));
        console::Secrets { web_url, ..self.values.clone() }
    }

    /// Waits for a SIGHUP after which all of the files are good. Until then, the old values hold.
    pub async fn reloaded(&mut self) {
        loop {
            self.hangup.recv().await;
            match self.files.load(&self.values.token, self.values.password.as_ref()) {
                Ok(values) => {
                    self.values = values;
                    break;
                }
                Err(cause) => {
                    warn!("the old certificate, password and token still hold: {cause:#}")
                }
            }
        }
        info!("read the certificate, the password and the token again");
    }
}

fn read_password(path: &Path) -> Result<String> {
    let text = secret::read_password(path)?;
    if text.trim().len() > VNC_PASSWORD_BYTES {
        warn!(
            "VNC authentication uses only the first {VNC_PASSWORD_BYTES} characters of the password"
        );
    }
    Ok(text)
}
